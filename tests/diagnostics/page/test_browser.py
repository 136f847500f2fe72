"""The page in a real browser, opened from its file. Every test also fails on a console error or a network request."""

import io
import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import pfp
from pfp.data.numbering import EpisodeChoice
from tests import datasets
from tests.commands import BIN, TYPED_TINY, command, train
from tests.diagnostics.page.recordings import COLOR, JOINTS, MARKUP, STEPS, joint_path, number_in, record

CHROMIUM = shutil.which("chromium")
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-gpu", "--enable-unsafe-swiftshader"]
CAMERAS = {"front": (240, 320), "wrist": (31, 49)}  # A video that can be linked, and an array.
ROWS = "#table-rows [role=row]"
ARE_SETTLED = """() => [...document.querySelectorAll("video")].every((video) =>
    video.paused && !video.seeking && video.readyState >= 2 && video.style.visibility === "")"""

pytestmark = [pytest.mark.long, pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def inspect(browser, capsys, tmp_path):
    """Runs `pfp inspect`, and opens its page."""
    context = browser.new_context(viewport={"width": 1300, "height": 900}, offline=True)
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    context.set_default_timeout(120_000)
    faults = []
    context.on("console", lambda message: message.type == "error" and faults.append(message.text))
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

    def run(*words):
        out = tmp_path / "page #1 ?%41"
        outcome = command(capsys, "inspect", *words, f"out={out}")
        assert outcome.code == 0, outcome.err
        page = context.new_page()
        page.goto((out / "index.html").as_uri())
        page.wait_for_selector(".panel .main-svg")
        return page

    yield run
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return record(tmp_path_factory.mktemp("data") / "<b>arm", cameras=CAMERAS, failed=[1])


def column(page, title):
    place = page.locator("[role=columnheader]").all_text_contents().index(title) + 1
    return page.locator(f"{ROWS} > :nth-child({place})").all_text_contents()


def open_row(page, place, name):
    page.locator(ROWS).nth(place).click()
    page.locator("#episode-name", has_text=name).wait_for()


def screenshot(locator):
    return np.array(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"))


def frames_on_screen(page):
    """Return each camera's picture as it is painted, without the margin beside it."""
    page.wait_for_function(ARE_SETTLED)
    frames = []
    for video in page.locator("video").all():
        pixels = screenshot(video)
        aspect = video.evaluate("video => video.videoWidth / video.videoHeight")
        height = min(len(pixels), round(pixels.shape[1] / aspect))
        margin = max(0, pixels.shape[1] - round(height * aspect)) // 2
        frames.append(pixels[:height, margin : pixels.shape[1] - margin])
    return frames


def assert_shows(page, episode, step):
    wanted = [STEPS * episode + step] * len(CAMERAS)
    for _ in range(5):  # A busy machine paints a frame some time after the seek to it has ended.
        shown = [number_in(frame) for frame in frames_on_screen(page)]
        if shown == wanted:
            break
    assert shown == wanted
    assert page.text_content("#clock") == f"step {step} / {STEPS - 1} · {step / 20:.2f} s"
    action, state = map(float, page.locator(".panel").first.locator(".recorded, .followed").all_text_contents())
    assert [state, action] == pytest.approx(joint_path(episode)[step : step + 2, 0], abs=1e-3)


@pytest.mark.parametrize(("stored_as", "links"), [("recording", 5), ("copies", 0), ("lerobot", 1)])
def test_the_frames_are_those_of_the_step_after_seeking_and_playing(
    inspect, recording, capsys, tmp_path, stored_as, links
):
    if stored_as == "lerobot":  # Its episodes share a video.
        assert command(capsys, "convert", f"data_path={recording}", "format=lerobot", f"out={tmp_path}/a").code == 0
    path = tmp_path / "a" if stored_as == "lerobot" else recording
    page = inspect(f"data_path={path}", f"page.link_videos={stored_as != 'copies'}")
    assert len(list(tmp_path.glob("*/page/link-*"))) == links
    assert_shows(page, 0, 0)
    for frame in frames_on_screen(page):  # A dataset's own video does not state its colour space.
        assert frame[len(frame) * 3 // 4, frame.shape[1] // 2].tolist() == pytest.approx(COLOR, abs=12 if links else 4)

    open_row(page, 1, "Episode 1")  # A failure, which training does not read.
    for step in (0, 39, 21, 20):
        page.fill("#seek", str(step))
        assert_shows(page, 1, step)
    page.keyboard.press("ArrowLeft")
    assert_shows(page, 1, 19)
    plot = page.locator(".overlay").first
    plot.click(position={"x": plot.bounding_box()["width"] * 7 / 39, "y": 20})
    assert_shows(page, 1, 7)

    page.select_option("#speed", "0.25")
    page.click("#play")
    while_playing = page.wait_for_function(
        """() => Number(seek.value) >= 15 && [Number(seek.value), ...[...document.querySelectorAll("video")].map(
            (video) => [video.paused, video.currentTime])]"""
    ).json_value()
    page.keyboard.press("Space")
    step, *videos = while_playing
    steps_a_second = [25 if stored_as == "copies" else 20, 25]
    first_frames = [STEPS * (stored_as == "lerobot"), 0]
    for (_, seconds), rate, first in zip(videos, steps_a_second, first_frames, strict=True):
        assert seconds * rate - first == pytest.approx(step + 0.5, abs=3)
    assert not videos[0][0]
    assert_shows(page, 1, int(page.input_value("#seek")))

    page.select_option("#speed", "4")
    page.click("#play")
    page.locator("#clock", has_text="step 39").wait_for()
    assert_shows(page, 1, 39)  # And not the next episode's first frame.


def test_text_that_looks_like_html_stays_text(inspect, recording, tmp_path):
    camera = MARKUP.replace("/", "")
    path = shutil.copytree(recording, tmp_path / recording.name)
    (path / "data/wrist").rename(path / "data" / camera)
    page = inspect(f"data_path={path}")
    assert page.locator(".panel b").all_text_contents() == JOINTS and page.title() == "<b>arm · pfp inspect"
    assert page.text_content("#instruction") == f"lift {MARKUP}"
    assert sorted(page.locator(".tile figcaption").all_text_contents()) == [camera, "front"]
    page.click("#show-overview")
    assert f"action[{MARKUP}]" in page.locator("#overview td").all_text_contents()
    page.wait_for_function("document.querySelector('#overview img').naturalWidth > 0")
    assert page.locator("img[onerror], b b, h1 b, td b, code b").count() == 0


def test_ticks_in_a_mix_make_a_line_that_trains_without_those_episodes(inspect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["it's ${HOME}, [a]", 'é "b" $(touch ran) \\']
    record(tmp_path / names[0], count=6, failed=[4])
    record(tmp_path / names[1], count=4, joints=JOINTS[::-1], first=6)
    data_path = """data_path=["it's ${HOME}, [a]",'é "b" $(touch ran) \\\\']"""
    page = inspect(data_path, "dataset.exclude_episodes=[[1],null]", "dataset.train_fraction=1")
    assert column(page, "Episode") == [*"02345", *"0123"]

    page.click("text=Outcome")
    assert (column(page, "Outcome")[0], column(page, "Episode")[0]) == ("failure", "4")
    page.click("[role=columnheader] >> text=Episode")
    page.click("[role=columnheader] >> text=Episode")
    assert column(page, "Episode") == [*"543322100"]
    page.fill("#filter", "2 -touch")
    page.click("#tick-shown")
    page.fill("#filter", "touch")
    page.locator(f"{ROWS} input").nth(0).click()
    page.locator(f"{ROWS} input").nth(1).click(modifiers=["Shift"])
    page.reload()
    page.click("#copy-key")
    after_first = EpisodeChoice.for_each(2, None, [["1-2"], None])[1]
    assert shlex.split(page.evaluate("navigator.clipboard.readText()")) == [after_first.word_to_exclude([2, 3])]

    page.click("#copy-command")
    line = page.evaluate("navigator.clipboard.readText()")
    (tmp_path / "elsewhere").mkdir()
    done = subprocess.run(
        ["sh", "-c", f"{line} max_duration=2ba dataloader.batch_size=8 lr_scheduler.num_warmup_steps=1 run_name=run"],
        cwd=tmp_path / "elsewhere",
        env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "5 episodes (200 steps) to train on" in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "elsewhere/ckpt/run/final").exists() and not list(tmp_path.rglob("ran"))

    page.locator(f"{ROWS} input").nth(5).click()
    open_row(page, 6, "Episode 1")
    page.keyboard.press("x")
    assert "would be left" in page.text_content("#command-warning")


def test_a_cloud_follows_the_step_and_stays_as_it_was_turned(inspect, tmp_path):
    episodes = datasets.robot_episodes(count=3)
    path = datasets.write(tmp_path / "a", episodes)
    page = inspect(
        f"data_path={path}", "dataset.state_layout=[position,euler,gripper]", "dataset.crop_box=[0,-1,0,1,1,1]"
    )
    cloud = page.locator(".cloud")
    page.fill("#seek", "5")
    x = float(episodes[0]["point_cloud"][5, 0, 0])
    page.wait_for_function("x => Math.abs(document.querySelector('.cloud').data[0].x[0] - x) < 1e-5", arg=x)
    points, _, robot, _ = cloud.evaluate("plot => plot.data")
    assert np.allclose([points[axis] for axis in "xyz"], episodes[0]["point_cloud"][5, :, :3].T, atol=1e-5)
    assert np.allclose([robot[axis][0] for axis in "xyz"], episodes[0]["state"][5, :3])

    def azimuth():
        eye = cloud.evaluate("plot => plot._fullLayout.scene._scene.getCamera().eye")
        return np.degrees(np.arctan2(eye["y"], eye["x"]))

    before = screenshot(cloud)
    first_azimuth = azimuth()
    box = cloud.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 150)
    page.mouse.down()
    page.wait_for_timeout(600)  # Plotly ignores a drag for half a second after it has drawn.
    for shift in (320, 340, 360, 380):
        page.keyboard.press("ArrowRight")  # In the middle of the drag, as when it plays.
        page.keyboard.press("ArrowLeft")
        page.mouse.move(box["x"] + shift, box["y"] + 150)
    page.mouse.up()
    assert not np.array_equal(screenshot(cloud), before) and abs(azimuth() - first_azimuth) > 10
    turned = azimuth()
    open_row(page, 1, "Episode 1")
    assert azimuth() == pytest.approx(turned, abs=5)


def test_a_run_s_chunks_are_those_of_its_controller_also_in_data_with_other_joint_order(inspect, tmp_path):
    words = ["task=real", "model=act", "max_duration=4ba", "n_obs_steps=1", "dataset.exclude_episodes=[0]"]
    run = train(tmp_path / "run", f"data_path={record(tmp_path / 'a')}", *words)
    other = record(tmp_path / "b", count=3, joints=JOINTS[::-1], first=7)
    page = inspect(f"checkpoint={run}", f"data_path={other}")
    assert page.locator(".panel b").all_text_contents() == JOINTS[::-1] and column(page, "Episode") == [*"012"]
    assert "new to the policy" in page.text_content("#episode-facts") and all(column(page, "Error"))

    model = pfp.load(run, "cpu")
    controller = pfp.Controller(model, guard=False, clamp=False, ensemble=False)
    controller.reset()
    executed = np.array([controller.act({"state": state}) for state in joint_path(7)[:STEPS]])
    panel = page.locator(".panel").first  # The model's last joint.
    drawn = panel.locator(".plot").evaluate("plot => plot.data.at(-1)")
    assert [x for x in drawn["x"] if x is not None] == list(range(STEPS))
    assert [y for y in drawn["y"] if y is not None] == pytest.approx(executed[:, 2], abs=1e-4)

    step = model.n_action_steps
    page.fill("#seek", str(step))
    low, high = panel.locator(".plot").evaluate("plot => plot.layout.yaxis.range")
    x, y = map(float, panel.locator("polyline").get_attribute("points").split()[0].split(","))
    assert (x * (STEPS - 1), high - y * (high - low)) == pytest.approx((step, executed[step, 2]), abs=1e-4)


def test_a_run_alone_shows_its_own_data_and_the_line_trains_it_anew(inspect, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "a", count=6)
    words = ["data_path=a", "dataset.exclude_episodes=[0]", "max_duration=2ba", *TYPED_TINY]
    assert command(capsys, "train", *words, "run_name=first").code == 0
    page = inspect("run_name=first", "page.predicted_episodes=1")
    assert column(page, "Episode") == [*"12345"] and sum(map(bool, column(page, "Error"))) == 2
    open_row(page, column(page, "Use").index("held out"), "Episode")
    page.locator("#episode-facts", has_text="new to the policy").wait_for()
    page.locator(f"{ROWS} input").nth(2).click()
    outcome = command(capsys, *shlex.split(page.text_content("#command"))[1:])
    assert outcome.code == 0 and "3 episodes (120 steps) to train on and 1 to validate" in outcome.out
    assert len(list(tmp_path.glob("ckpt/*/final"))) == 2


def test_of_a_thousand_episodes_only_the_open_one_is_loaded(inspect, tmp_path):
    paths = [joint_path(episode, steps=12 + episode * 7 % 13) for episode in range(1000)]
    path = datasets.write(tmp_path / "a", [{"state": path[:-1], "action": path[1:]} for path in paths])
    page = inspect(f"data_path={path}", "page.seconds=null")
    requested = []
    page.on("request", lambda request: requested.append(request.url.rpartition("/")[2]))
    page.click("text=Steps")
    page.locator("#table-scroll").evaluate("table => table.scrollTop = table.scrollHeight")
    page.locator(ROWS, has_text="999").wait_for()
    assert page.locator(ROWS).count() < 50 and column(page, "Steps")[-1] == "24"
    open_row(page, page.locator(ROWS).count() - 1, "Episode 999")
    assert requested == ["plots-999.js"]


def test_real_video_with_b_frames_shows_the_step_s_frame(inspect, real_data):
    page = inspect(f"data_path={real_data / 'gr00t_picknplace'}")
    recorded = pfp.open_episodes(real_data / "gr00t_picknplace").read("observation.images.ego_view", 0)
    for step in (251, 100, 249, 101):
        page.fill("#seek", str(step))
        shown = np.array(Image.fromarray(frames_on_screen(page)[0]).resize((256, 256)), np.float32)
        errors = np.square(recorded[step - 3 : step + 4] - shown).mean(axis=(1, 2, 3))
        assert errors.argmin() == 3, errors

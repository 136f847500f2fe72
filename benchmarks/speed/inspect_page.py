"""What the page of `pfp inspect` costs with 1,000 episodes: to write, on the disk, and in Chromium.

python -m benchmarks.speed.inspect_page FOLDER   # the datasets stay there, and are used again
"""

import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.scores.long_chunks import smooth_episodes
from benchmarks.timing import children_cpu_seconds, publish
from pfp.data.writing.writer import write_zarr

EPISODES = 1000
STEPS = 60
SIDE = 96
POINTS = 512
DATASETS = {
    "videos": "LeRobot v3, a linked camera",
    "arrays": "Zarr, a copied camera",
    "clouds": f"Zarr, clouds of {POINTS} points",
}
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-gpu", "--enable-unsafe-swiftshader"]


def with_camera(episodes):
    """The camera pans over a smooth random scene, as the first two joints move."""
    waves = np.random.default_rng(0).uniform(-0.2, 0.2, (2, 3, 4))
    scene = (127 + 30 * np.sin(np.einsum("phw,pcn->hwcn", np.indices((2 * SIDE, 2 * SIDE)), waves)).sum(-1)).astype(
        "u1"
    )
    for episode in episodes:
        corners = (SIDE / 2 * (1 + episode["state"][:, :2])).astype(int)
        yield {**episode, "camera": np.array([scene[y : y + SIDE, x : x + SIDE] for y, x in corners])}


def with_cloud(episodes):
    blob = np.random.default_rng(0).normal(0, 0.2, (POINTS, 3))
    for episode in episodes:
        yield {**episode, "point_cloud": (blob + episode["state"][:, None, :3]).astype(np.float32)}


def cpu_seconds(folder, *words):
    before = children_cpu_seconds()
    variables = {**os.environ, "PFP_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "pfp", *words], cwd=folder, env=variables, check=True, capture_output=True)
    return children_cpu_seconds() - before


def encode_as_lerobot_does(file):
    """pfp keeps all the colours of frames this small, in a form that not every browser plays."""
    source = file.rename(file.with_suffix(".old"))
    with av.open(str(source)) as reader, av.open(str(file), "w") as writer:
        options = {"g": "2", "crf": "30", "preset": "ultrafast"}
        stream = writer.add_stream("libx264", 30, options, width=SIDE, height=SIDE, pix_fmt="yuv420p")
        for frame in reader.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            writer.mux(stream.encode(frame))
        writer.mux(stream.encode())
    source.unlink()


def prepare(folder):
    episodes = smooth_episodes(EPISODES, STEPS, seed=0)
    for name, add_sensor in {"arrays": with_camera, "clouds": with_cloud}.items():
        if not (folder / name).exists():
            write_zarr(folder / name, add_sensor(episodes), {"control_hz": 30})
    if not (folder / "videos").exists():
        cpu_seconds(folder, "convert", "data_path=arrays", "format=lerobot", "out=videos")
        for file in (folder / "videos").rglob("*.mp4"):
            encode_as_lerobot_does(file)


def browser_seconds(browser, out):
    """Return the processor time of the page's main thread: to open it, to sort it, and to go to another episode."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(120_000)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent():
        return next(
            m["value"] for m in session.send("Performance.getMetrics")["metrics"] if m["name"] == "TaskDuration"
        )

    def cost_of(action):
        before = spent()
        action()
        page.wait_for_function("() => document.querySelectorAll('.plot.js-plotly-plot').length >= 6", polling=500)
        return spent() - before

    def next_episode():
        name = page.text_content("#episode-name")
        page.keyboard.press("ArrowDown")
        page.wait_for_function("name => document.getElementById('episode-name').textContent !== name", arg=name)

    opening = cost_of(lambda: page.goto((out / "index.html").as_uri()))
    switching = statistics.median(cost_of(next_episode) for _ in range(3))
    sorting = statistics.median(cost_of(lambda: page.click("text=Jerk")) for _ in range(3))
    page.close()
    return opening, sorting, switching


def measure(folder, name, browser):
    out = folder / "out"
    seconds = []
    for key in ("page.enabled=false", "page.enabled=false", "page.seconds=null"):  # The first fills the cache.
        shutil.rmtree(out, ignore_errors=True)
        seconds.append(cpu_seconds(folder, "inspect", f"data_path={name}", f"out={out}", key))
    megabytes = sum(file.lstat().st_size for file in (out / "page").iterdir()) / 1e6
    in_browser = ", ".join(f"{figure:.2f}" for figure in browser_seconds(browser, out))
    return [DATASETS[name], f"{seconds[1]:.1f}, {seconds[2]:.1f}", f"{megabytes:.0f}", in_browser]


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    prepare(folder)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        rows = [measure(folder, name, browser) for name in DATASETS]
    header = ["Data", "Seconds without and with the page", "MB", "Seconds to open, to sort, and to change episode"]
    publish("inspect_page", header, *rows)

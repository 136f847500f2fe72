"""A trial's turns on a fake clock, with made-up policies and an operator who can tell them apart."""

import json
import shutil
import warnings
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import pfp
from pfp.cli.config.compose import compose
from pfp.core.errors import Interrupted
from pfp.core.spec import Observation
from pfp.deploy.trial.entrants import Entrant
from pfp.deploy.trial.run import conduct
from pfp.deploy.trial.settings import TrialSettings
from tests.deploy.robot.world import PICTURE, World

NAMES = ["weak", "strong"]
STEPS = 3


@cache
def default_settings():
    return compose("trial", ["run_names=[weak,strong]", "out_name=t", "seed=0", "seconds=0.15"]).settings(TrialSettings)


class Bench:
    """Only `strong` succeeds, unless `answers` says otherwise.

    Attributes:
        on_step: Called with the number of the episode in each of its steps after the first.
        answers: By the number of the question, in place of the true judgement.
    """

    def __init__(self, ckpt_dir, names=NAMES, on_step=lambda episode: None, answers=None, **world):
        self.world = World(**world)
        self.ckpt_dir = ckpt_dir
        self.on_step = on_step
        self.answers = answers or {}
        self.questions = []
        self.played = []
        self.seeds = []
        self.waits = []
        self.start_poses = []
        self.entrants = [self.entrant(name, thinks=0.01 + 0.3 * index) for index, name in enumerate(names)]

    def entrant(self, name, thinks):
        world = self.world
        facts = world.facts()
        episode = {}

        def act(observation):
            episode["steps"] += 1
            warnings.warn(f"Outside the range of {name}", pfp.RangeWarning, stacklevel=1)
            if episode["steps"] == 1:
                self._first_move = (world.clock.now() + thinks, observation["state"])
            if episode["steps"] == 2:
                self.played.append(name)
                self.seeds.append(episode["seed"])
                self.waits.append(self._first_move[0] - self._entered_at)
                self.start_poses.append(self._first_move[1])
            if episode["steps"] > 1:
                self.on_step(len(self.played) - 1)
            return world.clock.after(thinks * (episode["steps"] == 1), np.full, 2, 99, np.float32)

        def reset(seed, **told):
            episode.update(seed=seed, steps=0)

        self._entered_at = 0.0
        return Entrant(name, SimpleNamespace(spec=facts.spec, late_steps=0, act=act, reset=reset), facts, f"#{name}")

    def change_the_second(self, **facts):
        self.entrants[1] = replace(self.entrants[1], facts=replace(self.entrants[1].facts, **facts))

    def answer(self, question):
        self.questions.append(question)
        self.world.clock.sleep(1.0)
        self._entered_at = self.world.clock.now()
        answer = self.answers.get(len(self.questions) - 1)
        if isinstance(answer, type):
            raise answer
        return answer or ("ny"[self.played[-1] == "strong"] if "succeed" in question else "")

    def play(self, **keys):
        names = [entrant.name for entrant in self.entrants]
        settings = replace(default_settings(), ckpt_dir=str(self.ckpt_dir), run_names=names, **keys)
        with mock.patch("builtins.input", self.answer):
            return conduct(self.world, self.entrants, settings, self.world.clock)

    def stored(self, key):
        return [episode[key] for episode in json.loads((self.ckpt_dir / "t/trial.json").read_text())["episodes"]]


def test_each_policy_plays_each_start_until_one_has_won(tmp_path):
    bench = Bench(tmp_path)
    result = bench.play()
    assert (result["winner"], result["starts"]) == ("strong", 8)
    assert bench.stored("policy") == bench.played
    assert bench.stored("outcome") == [{"weak": "failure", "strong": "success"}[name] for name in bench.played]
    assert bench.seeds == [100000 + start for start in range(8) for _ in NAMES]
    assert {tuple(order) for order in np.reshape(bench.played, (8, 2))} == {("weak", "strong"), ("strong", "weak")}
    assert bench.world.events == ["connect", "limp"] and bench.world.is_at_home

    again = Bench(tmp_path)
    assert again.play() == result and again.world.events == []
    assert again.play(stop_early=False, starts=9)["starts"] == 9 and len(again.played) == 2


def test_the_order_follows_from_the_seed_which_is_new_unless_it_is_typed(tmp_path):
    orders = []
    for folder, seed in enumerate([1, 1, 2]):
        bench = Bench(tmp_path / str(folder), names=["a", "b", "c"])
        assert bench.play(starts=3, seed=seed)["winner"] is None
        orders.append(bench.played)
    assert orders[0] == orders[1] != orders[2]
    for name in "xy":
        Bench(tmp_path).play(starts=1, seed=None, out_name=name)
    assert len({json.loads((tmp_path / name / "trial.json").read_text())["seed"] for name in "xy"}) == 2


def test_nothing_but_a_policys_own_steps_tells_it_from_another(tmp_path, caplog):
    bench = Bench(tmp_path, rest=0.9, answers={16: KeyboardInterrupt})
    bench.change_the_second(starts={key: rows + 20 for key, rows in bench.entrants[0].facts.starts.items()})
    with warnings.catch_warnings(record=True) as warned, pytest.raises(pfp.Interrupted):
        warnings.simplefilter("always")
        bench.play()
    shown = "".join([caplog.text, *bench.questions, *(str(warning.message) for warning in warned)])
    assert "Complete starts: 4." in shown and not any(word in shown for word in [*NAMES, "Success"])
    assert np.ptp(bench.start_poses, axis=0).max() < 1 and np.max(bench.start_poses) < 70
    assert np.ptp(bench.waits[1:]) < 0.1  # One policy thinks for 0.3 s longer. The session's first has more checks.


def test_each_policy_keeps_its_own_step_limit(tmp_path):
    bench = Bench(tmp_path, on_step=lambda episode: sent.setdefault(bench.played[-1], bench.world.issued[-1][0]))
    sent = {}
    bench.change_the_second(max_change=np.array([9.0, 9.0]))
    bench.play(starts=1)
    assert sent == pytest.approx({"weak": 64, "strong": 69}, abs=1)


def test_a_policy_may_read_an_array_that_the_first_does_not(tmp_path):
    bench = Bench(tmp_path)
    spec = bench.entrants[1].facts.spec
    bench.change_the_second(spec=replace(spec, observations=(*spec.observations, Observation("pad", "vector", (3,)))))
    bench.world.observation_features["taxels"] = (3,)
    read = bench.world._readings
    bench.world._readings = lambda: {**read(), "taxels": np.ones(3)}
    assert bench.play(starts=1, names={"pad": "taxels"})["starts"] == 1


def test_the_guide_shows_the_start_beside_the_scene_and_is_drawn_anew_on_request(tmp_path):
    bench = Bench(tmp_path, has_camera=True, answers={2: "p"})
    guides = []
    answer = bench.answer

    def look_and_answer(question):
        if "guide.png" in question:
            guides.append(np.array(Image.open(tmp_path / "t/pictures/guide.png"), int))
        return answer(question)

    bench.answer = look_and_answer
    bench.play(starts=1)
    start = np.array(Image.open(tmp_path / "t/pictures/start-001.png"))
    assert start.shape == PICTURE and len(guides) == 2 and (guides[0] != guides[1]).any()
    for guide in guides:
        then, now, difference = np.hsplit(guide, 3)
        assert (then == start).all() and (difference == abs(then - now)).all()


@pytest.mark.parametrize("question", [4, 5, 6, 7])
def test_a_trial_that_was_stopped_at_a_question_ends_as_an_unbroken_one(tmp_path, question):
    stopped = Bench(tmp_path, answers={question: KeyboardInterrupt})
    with pytest.raises(pfp.Interrupted):
        stopped.play(starts=3)
    continued = Bench(tmp_path)
    continued.played = stopped.played
    continued.play(starts=3, seed=None)
    unbroken = Bench(tmp_path / "unbroken")
    unbroken.play(starts=3)
    assert continued.played == unbroken.played and continued.stored("outcome") == unbroken.stored("outcome")


@pytest.mark.parametrize(
    ("robot", "outcome", "played"),
    [("operator", "failure", 2), ("own judge", "spoilt", 2), ("simulator", "success", 3)],
)
def test_an_episode_in_which_it_was_killed_is_played_again_only_by_a_simulator(tmp_path, robot, outcome, played):
    def copy_as_if_killed(episode):
        if episode == 1:
            shutil.copytree(tmp_path / "t", tmp_path / "killed/t", dirs_exist_ok=True)

    Bench(tmp_path, on_step=copy_as_if_killed).play(starts=1)
    bench = Bench(tmp_path / "killed", has_operator=robot == "operator", answers={0: "n"})
    if robot == "simulator":
        bench.world.is_simulated = True
        bench.world.clock.after = lambda seconds, function, *arguments: function(*arguments)
    bench.play(starts=2)
    assert (bench.stored("outcome")[1], len(bench.played)) == (outcome, played)


def refuse_in_the_first(episode):
    if episode == 0:
        raise pfp.PfpError("The guard refuses.")


def test_after_a_fault_the_operator_judges_the_episode_and_goes_on(tmp_path):
    bench = Bench(tmp_path, on_step=refuse_in_the_first, answers={1: "c", 2: "s"})
    result = bench.play(starts=1)
    assert "cut short" in bench.questions[2] and sorted(bench.played) == sorted(NAMES)
    assert (bench.stored("outcome")[0], bench.stored("steps")) == ("spoilt", [1, STEPS])
    assert bench.stored("stopped_by") == ["The guard refuses.", None]
    assert sum(policy["spoilt"] for policy in result["policies"]) == 1


def test_without_an_operator_a_fault_is_a_failure(tmp_path):
    bench = Bench(tmp_path, on_step=refuse_in_the_first, has_operator=False)
    with pytest.raises(pfp.PfpError, match="The guard refuses"):
        bench.play()
    assert bench.stored("outcome") == ["failure"]


def test_a_rivals_spoilt_episodes_make_no_winner(tmp_path):
    bench = Bench(tmp_path)
    answer = bench.answer
    bench.answer = lambda question: {"y": "y", "n": "s", "": ""}[answer(question)]
    assert bench.play(starts=9)["winner"] is None


def twins(bench):
    bench.entrants[1] = replace(bench.entrants[1], model_hash="#weak")


def other_motors(bench):
    bench.change_the_second(names={"state": ["pan.pos", "wrist.pos"], "action": bench.world.commands})


def other_order(bench):
    bench.change_the_second(names={"state": bench.world.numbers, "action": bench.world.commands[::-1]})


def other_rate(bench):
    bench.change_the_second(spec=replace(bench.entrants[1].facts.spec, control_hz=10))


def other_units(bench):
    radians = World(reach=100 / 57.3).facts()
    bench.change_the_second(recorded=radians.recorded, starts=radians.starts)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (twins, "'weak' and 'strong' have the same weights"),
        (other_motors, "With the policy 'strong': The robot does not fit"),
        (other_order, "order their commands"),
        (other_rate, "at 20 and 10 Hz"),
        (other_units, "With the policy 'strong'"),
    ],
)
def test_policies_that_cannot_be_compared_are_refused_before_any_motion(tmp_path, change, message):
    bench = Bench(tmp_path, rest=0.9)
    change(bench)
    with pytest.raises(pfp.PfpError, match=message):
        bench.play()
    assert bench.world.issued == [] and not (tmp_path / "t/trial.json").exists()


def test_a_changed_definition_a_second_process_and_another_folder_are_refused(tmp_path):
    Bench(tmp_path).play(starts=1)
    bench = Bench(tmp_path)
    with pytest.raises(pfp.PfpError, match=r"seed is another\n  seconds was 0\.15, and is now 1"):
        bench.play(seconds=1, seed=5)
    with FileLock(tmp_path / ".t.lock"), pytest.raises(pfp.PfpError, match="Another process"):
        bench.play()
    (tmp_path / "run/final").mkdir(parents=True)
    with pytest.raises(pfp.PfpError, match="is no trial"):
        bench.play(out_name="run")
    bench.entrants[1] = replace(bench.entrants[1], model_hash="#new")
    with pytest.raises(pfp.PfpError, match="the model of 'strong' was '#strong'"):
        bench.play()
    assert bench.world.events == []


def test_fewer_starts_than_were_played_end_it_with_all_of_those(tmp_path):
    Bench(tmp_path).play(starts=2)
    assert Bench(tmp_path).play(starts=1)["starts"] == 2
    assert json.loads((tmp_path / "t/trial.json").read_text())["starts"] == 2


def test_a_starts_picture_may_be_edited_and_a_damaged_one_is_named(tmp_path):
    with pytest.raises(Interrupted):
        Bench(tmp_path, has_camera=True, answers={2: KeyboardInterrupt}).play()
    picture = tmp_path / "t/pictures/start-001.png"
    picture.write_bytes(picture.read_bytes()[:50])
    with pytest.raises(pfp.PfpError, match=r"start-001\.png.*Delete it"):
        Bench(tmp_path, has_camera=True).play()
    Image.new("RGBA", (9, 9)).save(picture)
    assert Bench(tmp_path, has_camera=True).play(starts=1)["starts"] == 1

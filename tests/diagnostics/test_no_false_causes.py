"""What `pfp diagnose` reads from recordings alone: nothing in sound ones, real or made up, and still each fault."""

from types import SimpleNamespace

import numpy as np
import pytest

import pfp
from pfp.core.spec import Observation, Spec
from pfp.data.kinds.image import image_reader
from pfp.data.table import Table
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.deployment import deployment_findings
from pfp.diagnostics.causes.harm import HARMFUL_SCORE, rank_demonstrations
from pfp.diagnostics.causes.probe import Probe
from pfp.diagnostics.causes.recording import idle_findings, timing_findings
from pfp.diagnostics.causes.retraining import Retraining
from pfp.diagnostics.causes.timing import fit_response
from pfp.diagnostics.causes.trials import Trial
from tests.diagnostics.teleoperation import recording
from tests.robots import delayed, robot

RETRAINING = Retraining([], "mine", steps=1, passes=1)
# Each recording's state, camera, rate, and the steps by which its actions are stored late.
REAL = {
    "pusht_cchi_v7_replay.zarr": ("state", "img", 10, 0),
    "gr00t_picknplace": ("observation.state", "observation.images.ego_view", 20, 0),
    **{f"demogen/{name}.zarr": ("state", None, None, 1) for name in ("flower", "mug", "egg")},
}


def demos_of(episodes, hz):
    columns = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    kinds = {"state": "vector", "camera": "image"}
    observed = tuple(Observation(key, kind, columns[key].shape[1:]) for key, kind in kinds.items() if key in columns)
    spec = Spec(
        observed, "action", columns["action"].shape[1], (0,), tuple(range(16)), state_key="state", control_hz=hz
    )
    table = Table(columns, np.array([len(episode["action"]) for episode in episodes]), {})
    return Demonstrations(
        SimpleNamespace(episode_metadata=lambda _: {}), table, spec, np.ones(len(episodes), bool), False
    )


def examined(episodes, hz):
    """Return the commands that would shift the actions, and the reasons of the episodes that stand out."""
    demos = demos_of(episodes, hz)
    response = fit_response(demos)
    ones = np.ones(len(demos))
    evenly_predicted = Probe(np.arange(len(demos)), 0 * ones, ones[:, None], ones, ones, None)
    ranking = rank_demonstrations(demos, evenly_predicted, response)
    shifts = [finding.command for finding in timing_findings(response, demos, RETRAINING)]
    return shifts, {suspect.episode: suspect.reason for suspect in ranking if suspect.score >= HARMFUL_SCORE}


def cut(episode, share):
    return {key: values[: int(share * len(values))] for key, values in episode.items()}


@pytest.mark.parametrize("seed", [4, 5, 9, 28, 38, 41, 43, 76])
def test_a_followers_lag_and_a_quick_return_to_rest_are_no_faults(seed):
    assert examined(*recording(seed, count=12)) == ([], {})


@pytest.mark.parametrize("seed", [0, 2, 4, 7, 12])
def test_nor_is_a_gripper_that_reports_its_last_command(seed):
    assert examined(robot(seed).episodes, 30) == ([], {})


@pytest.mark.parametrize("seed", range(4))
def test_but_episodes_that_are_cut_short_are_named_though_two_end_alike(seed):
    episodes, hz = recording(seed, count=20)
    for number, share in {2: 0.5, 5: 0.5, 9: 0.3}.items():
        episodes[number] = cut(episodes[number], share)
    assert {number for number, reason in examined(episodes, hz)[1].items() if "cut short" in reason} == {2, 5, 9}


@pytest.mark.parametrize("seed", range(4))
def test_and_so_are_actions_that_come_after_their_moves_at_any_rate(seed):
    episodes, hz = recording(seed, count=10)
    late = [{**episode, "action": delayed(episode["action"], round(0.7 * hz))} for episode in episodes]
    (command,) = examined(late, hz)[0]
    assert "dataset.action_offset=" in command


def test_and_actions_that_lead_by_more_than_any_follower_trails():
    episodes, hz = recording(0, count=10)
    early = [{**episode, "state": delayed(episode["state"], hz)} for episode in episodes]
    assert examined(early, hz)[0] == [None]


def test_a_gentle_start_is_no_wait():
    steps = np.arange(200)[:, None]
    paths = [size * (1 - np.cos(np.pi * steps / 199)) ** 2 for size in np.random.default_rng(0).uniform(1, 2, (10, 3))]
    demos = demos_of([{"state": delayed(path, 1), "action": path} for path in paths], 50)
    assert list(idle_findings(demos, 4, RETRAINING)) == []


def real_episodes(path, name):
    state, _, _, late = REAL[name]
    stored = pfp.open_episodes(path / name)
    return [
        {"state": stored.read(state, number)[: length - late], "action": stored.read("action", number)[late:]}
        for number, length in enumerate(stored.lengths[:60])
    ]


@pytest.mark.parametrize("name", REAL)
def test_real_recordings_have_no_fault(real_data, name):
    episodes = real_episodes(real_data, name)
    for first in range(0, len(episodes), 20):
        assert examined(episodes[first : first + 20], REAL[name][2]) == ([], {})


def test_faults_that_are_planted_in_a_real_recording_are_named(real_data):
    episodes = real_episodes(real_data, "pusht_cchi_v7_replay.zarr")[:20]
    late = [{**episode, "action": delayed(episode["action"], 4)} for episode in episodes]
    assert len(examined(late, 10)[0]) == 1


@pytest.mark.parametrize("name", REAL)
def test_a_real_robot_that_starts_as_it_did_is_not_called_miswired(real_data, name):
    """Each of some episodes in turn stands for the robot, beside the others."""
    episodes = real_episodes(real_data, name)[:20]
    camera = REAL[name][1]
    read = camera and image_reader(pfp.open_episodes(real_data / name), camera)
    for number, episode in enumerate(episodes if camera else ()):
        first_frame = read(number, 0, 1)[:, ::4, ::4]
        episode["camera"] = np.broadcast_to(first_frame, (len(episode["state"]), *first_frame.shape[1:]))

    def causes(number, change=lambda start: {}):
        start = {key: values[0] for key, values in episodes[number].items()}
        demos = demos_of(episodes[:number] + episodes[number + 1 :], None)
        return [
            found.evidence for found in deployment_findings([Trial("", False, {0: [start | change(start)]})], demos, {})
        ]

    assert [evidence for number in range(len(episodes)) for evidence in causes(number)] == []
    if camera:
        (evidence,) = causes(0, lambda start: {"camera": start["camera"][::-1]})
        assert "upside down" in evidence or "half a turn" in evidence  # A humanoid's view is nearly symmetric.

"""What `pfp diagnose` names for policies that were trained on real recordings, beside what is true of them.

python -m benchmarks.faults.real_diagnoses DATA FOLDER

DATA is the folder of the tests' real data (docs/contributing.md). Repeating the command keeps the trained runs.
"""

import argparse
from pathlib import Path
from statistics import median

import pfp
from benchmarks.faults.planted_faults import diagnosed
from benchmarks.timing import publish
from pfp.diagnostics.causes.harm import HARMFUL_SCORE

ONCE = ["validation.interval=1dur", "save_interval=1dur"]
CAMERA = ["obs_mode=rgb", "backbone=cnn_linear", "model=flow_target", "model.draws=4", "dataloader.batch_size=16"]
CLOUD = ["+experiment=real_pcd", "max_duration=1000ba", "dataloader.batch_size=16"]
EULER = ["dataset.state_layout=[position,euler,gripper]", "dataset.action_layout=[delta_position,delta_euler,gripper]"]
HUMANOID = ["task=real", *CAMERA, "model.images.size=64", "n_obs_steps=1", "max_duration=1500ba"]
PUSH_T = "pusht_cchi_v7_replay.zarr"
RUNS = {  # By name: what it is, its data, and its settings.
    "pusht_plain": ("Push-T, 206 episodes, state", PUSH_T, ["task=real", "obs_keys=[state]"]),
    "pusht_state": (
        "The same, with its simulator",
        PUSH_T,
        ["+experiment=pusht_flow", "max_duration=5000ba", "rollout.episodes=0", "dataset.train_fraction=0.9"],
    ),
    "pusht_both": (
        "Push-T, state and camera",
        PUSH_T,
        ["task=real", *CAMERA, "model.images.size=48", "max_duration=4000ba"],
    ),
    "gr00t": ("GR00T's humanoid, 5 episodes, state and camera", "gr00t_picknplace", HUMANOID),
    "gr00t_camera": (
        "The same, camera alone",
        "gr00t_picknplace",
        [*(word for word in HUMANOID if word != "obs_mode=rgb"), "obs_keys=[observation.images.ego_view]"],
    ),
    "flower": ("DemoGen's `flower`, 3 episodes, state and cloud", "demogen/flower.zarr", [*CLOUD, *EULER]),
    "mug": ("`mug`", "demogen/mug.zarr", CLOUD),
    "egg": ("`egg`", "demogen/egg.zarr", CLOUD),
}


def camera_rise(run, data):
    """Have `pfp eval` measure by what factor a shuffled camera raises the RMS error, in the median part."""
    if not pfp.load(run).spec.sensors:
        return ""
    summaries = pfp.evaluate(run, [f"data_path={data}", "dataset.max_episodes=3"])
    errors = summaries["trained_on"]["errors"].values()
    return f"{median(part['shuffled_camera'] / part['policy'] for part in errors if part['policy'] > 0):.1f}"


def main(data_folder, folder):
    rows = []
    for name, (about, data, words) in RUNS.items():
        run = folder / name
        if not (run / "final").exists():
            pfp.train([*words, *ONCE, f"data_path={data_folder / data}", f"ckpt_dir={folder}", f"run_name={name}"])
        diagnosis = diagnosed(run)
        causes = ", ".join(finding["cause"] for finding in diagnosis["findings"]) or "none"
        listed = sum(entry["score"] >= HARMFUL_SCORE for entry in diagnosis["ranking"])
        rows.append([about, causes, listed, camera_rise(run, data_folder / data)])
    publish("real_diagnoses", ["Recording", "Causes named", "Episodes listed", "Error with the camera shuffled"], *rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    main(options.data, options.folder)

"""Does an MT10 policy listen? It is given another task's sentence, and sentences that it has never seen.

python -m benchmarks.scores.instructions RUN OUT
"""

import sys
from pathlib import Path

from benchmarks.timing import evaluated, markdown
from pfp.tasks.metaworld.instructions import INSTRUCTIONS, SETS

EPISODES = 100
# Tasks that share a scene. The other three keep their sentences.
SWAPS = {
    "reach": "push",
    "push": "reach",
    "pick-place": "reach",
    "drawer-open": "drawer-close",
    "drawer-close": "drawer-open",
    "window-open": "window-close",
    "window-close": "window-open",
}
PARAPHRASES = {
    "reach": ("Bring your hand to the target without holding anything.", "Reach for the marker."),
    "push": ("Shove the puck across the table to the goal.", "Slide the puck over to the marker."),
    "pick-place": ("Grab the puck and raise it to the target.", "Lift the puck and carry it to the goal."),
    "door-open": ("Open the door.", "Grasp the handle and pull the door open."),
    "drawer-open": ("Open the drawer.", "Draw the drawer out towards you."),
    "drawer-close": ("Close the drawer.", "Shove the drawer back in."),
    "button-press-topdown": ("Push down on the button.", "Hit the button from the top."),
    "peg-insert-side": ("Put the peg sideways into the box's hole.", "Grab the peg and stick it in the opening."),
    "window-open": ("Open the window.", "Push the window aside to open it."),
    "window-close": ("Close the window.", "Push the window until it is closed."),
}

if __name__ == "__main__":
    run, out = map(Path, sys.argv[1:])
    wordings = {
        "Its own": {},
        "Swapped": {task: INSTRUCTIONS[other] for task, other in SWAPS.items()},
        "Paraphrase 1": {task: first for task, (first, _) in PARAPHRASES.items()},
        "Paraphrase 2": {task: second for task, (_, second) in PARAPHRASES.items()},
    }
    successes = []
    for name, sentences in wordings.items():
        overrides = [f"task.instructions.{task}={sentence}" for task, sentence in sentences.items()]
        by_task = evaluated(run, out / name, EPISODES, overrides)["by_label"]["task"]
        successes.append([by_task[task]["n_successes"] for task in SETS["mt10"]])
    rows = [[task, SWAPS.get(task, ""), *counts] for task, *counts in zip(SETS["mt10"], *successes, strict=True)]
    print(markdown(["Task", "Swapped for", *wordings], *rows, ["All", "", *map(sum, successes)]))

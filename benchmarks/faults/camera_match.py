"""How often the comparison of cameras with the demonstrations stops a healthy robot, and catches a faulty one.

    python -m benchmarks.faults.camera_match DATASET [DATASET ...]

Each fifth of a dataset's episodes is held out in turn. Their first frames and some later ones are shown as they are,
under changes that are no fault, and under faults. "Another scene" is a frame of the next dataset.
"""

import collections
import itertools
import sys

import numpy as np
from tabulate import tabulate

import pfp
from pfp.control.camera_match import camera_mismatches
from pfp.data.columns import names_of_kind
from pfp.data.formats.video import resize_frames
from pfp.data.kinds.image import image_reader
from pfp.data.thumbnails import camera_record, kept_steps

FOLDS = 5
EPISODES = 50
FRAMES = 250  # About so many are shown of each dataset. Half are first frames.
SIZE = (96, 96)
generator = np.random.default_rng(0)


def other_light(frame):
    """A gain of 0.4 to 1.6, another gamma, and a warmer or colder light."""
    warmth = np.exp(generator.uniform(-0.25, 0.25) * np.array([1, 0, -1]))
    return 255 * (frame / 255) ** generator.uniform(0.7, 1.4) * generator.uniform(0.4, 1.6) * warmth


def side_light(frame):
    """A lamp from any side, and a shadow with a hard edge."""
    places = np.stack(np.mgrid[-1 : 1 : SIZE[0] * 1j, -1 : 1 : SIZE[1] * 1j], axis=-1)
    lamp, edge = (places @ [np.cos(angle), np.sin(angle)] for angle in generator.uniform(0, 2 * np.pi, 2))
    return frame * ((1 + 0.25 * lamp) * np.where(edge > generator.uniform(0.2, 0.8), 0.6, 1))[..., None]


def new_objects(frame):
    """Three things of any colour, each of up to a third of each side."""
    frame = frame.copy()
    for _ in range(3):
        top, left = generator.integers(0, 70, 2)
        height, width = generator.integers(10, 32, 2)
        frame[top : top + height, left : left + width] = generator.integers(0, 256, 3)
    return frame


def bumped(frame):
    """A shift by up to 8% of each side."""
    top, left = generator.integers(0, 17, 2)
    return np.pad(frame, [(8, 8), (8, 8), (0, 0)], mode="edge")[top : top + SIZE[0], left : left + SIZE[1]]


HEALTHY = {
    "as recorded": np.asarray,
    "other light": other_light,
    "side light": side_light,
    "new objects": new_objects,
    "bumped": bumped,
    "all four": lambda frame: other_light(side_light(new_objects(bumped(frame)))),
}
FAULTS = {
    "BGR": lambda frame: frame[..., ::-1],
    "upside down": lambda frame: frame[::-1],
    "half a turn": lambda frame: frame[::-1, ::-1],
    "mirrored": lambda frame: frame[:, ::-1],
}


class Dataset:
    def __init__(self, path):
        episodes = pfp.open_episodes(path)
        self.name = episodes.path.name
        self.lengths = episodes.lengths[:EPISODES]
        self.readers = {camera: image_reader(episodes, camera) for camera in names_of_kind(episodes, "image")}

    def frames(self, episode, step):
        return {camera: resize_frames(read(episode, step, step + 1), SIZE)[0] for camera, read in self.readers.items()}

    def records(self, trained):
        places = kept_steps(self.lengths[trained])
        kept = [self.frames(trained[episode], step) for episode, step in places]
        owners = [episode for episode, _ in places]
        return {camera: camera_record([frames[camera] for frames in kept], owners) for camera in self.readers}


def trials(frames, foreign):
    """Yield the name of each change, and the frames under it."""
    for name, change in HEALTHY.items():
        yield name, {camera: change(frame) for camera, frame in frames.items()}
    for first, second in itertools.combinations(frames, 2):
        swapped = {**frames, first: frames[second], second: frames[first]}
        yield "swapped", swapped
        yield "swapped, other light", {camera: other_light(frame) for camera, frame in swapped.items()}
    for camera, frame in frames.items():
        for name, fault in {**FAULTS, "another scene": lambda frame: foreign}.items():
            yield name, {**frames, camera: fault(frame)}


def stops(dataset, foreign):
    outcomes = collections.defaultdict(list)
    numbers = np.arange(len(dataset.lengths))
    for fold in range(FOLDS):
        records = dataset.records(numbers[numbers % FOLDS != fold])
        for episode in numbers[fold::FOLDS]:
            later = generator.integers(dataset.lengths[episode], size=max(1, FRAMES // 2 // len(numbers)))
            for step in [*[0] * len(later), *later]:
                for name, frames in trials(dataset.frames(episode, step), foreign):
                    shown = {camera: np.clip(frame, 0, 255).astype(np.uint8) for camera, frame in frames.items()}
                    outcomes[name].append(any(camera_mismatches(records, shown)))
    return {name: f"{sum(stopped)} of {len(stopped)}" for name, stopped in outcomes.items()}


if __name__ == "__main__":
    datasets = [Dataset(path) for path in sys.argv[1:]]
    columns = {}
    for dataset, following in zip(datasets, [*datasets[1:], datasets[0]], strict=True):
        columns[dataset.name] = stops(dataset, next(iter(following.frames(0, 0).values())))
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(column.get(name, "") for column in columns.values())] for name in names]
    print(tabulate(rows, ["Stopped", *columns], "github"))

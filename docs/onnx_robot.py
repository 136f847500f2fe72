"""Acting with the file of `pfp export`. Copy it to the robot: it needs only onnxruntime and NumPy."""

import base64
import json
import warnings
from collections import namedtuple

import numpy as np
import onnxruntime

MAX_STRAY_SHARE = 0.5  # Of a cloud's points, that may lie outside its range.
CONTRAST_PIXELS = 32  # About so many along an image's shorter side tell whether it is blank.

# What a camera shows, with the step at which it first did and the robot's vectors at that step.
View = namedtuple("View", ["content", "since_step", "vectors"])


class OnnxRobot:
    """An exported policy with its history and action chunk. Call `act` once a dataset step, `reset` between episodes.

    An input that cannot be right raises ValueError, and leaves no trace. `providers` are onnxruntime's.
    """

    def __init__(self, path, seed=0, threads=1, providers=("CPUExecutionProvider",)):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(str(path), options, list(providers))
        self.input_shapes = {graph_input.name: graph_input.shape for graph_input in self.session.get_inputs()}

        metadata = json.loads(self.session.get_modelmeta().custom_metadata_map["pfp"])
        version = metadata["format_version"]
        if version != 1:
            raise ValueError(f"{path} has format_version {version}, and this example reads version 1.")
        self.spec = metadata["spec"]
        self.max_delay = metadata.get("max_delay", 0)
        self.period = metadata["n_action_steps"] * self.spec["stride"]  # Dataset steps between predictions.

        has_other_clouds = any(
            entry["color_key"] or entry["sampler"] == "farthest" or "depth_camera" in entry
            for entry in self.spec["observations"]
        )
        if has_other_clouds or metadata["ensemble"] or self.spec["goal"]:
            raise ValueError("This example has no goals, ensembling, colours, unprojection or farthest-point sampling.")
        if "guard" not in metadata:
            warnings.warn(f"{path} holds no ranges, so wrong inputs go unnoticed. Export it again.", stacklevel=2)
        self.guard = metadata.get("guard")
        self.reset(seed)

    def reset(self, seed=0, instruction=None):
        """Forget the history and the rest of the chunk. `instruction` is one of the sentences that were trained on."""
        self.instruction = None if instruction is None else self.vector_of(instruction)
        self.generator = np.random.default_rng(seed)
        self.step = 0
        self.frames = []
        self.chunk = None
        self.latest_views = {}
        self.dim_views = {}

    def vector_of(self, instruction):
        language = self.spec.get("language", {"sentences": []})
        sentence = " ".join(instruction.split())
        if sentence not in language["sentences"]:
            raise ValueError(f"The policy was not trained on {sentence!r}, but on {language['sentences'][:20]}.")
        vectors = np.frombuffer(base64.b64decode(language["vectors"]), "<f4").reshape(len(language["sentences"]), -1)
        return vectors[language["sentences"].index(sentence)]

    def act(self, observation):
        """Return the (action,) action for one step's arrays by key. Images are uint8 (height, width, 3)."""
        step_in_chunk = self.step % self.period
        history_length = 1 - self.spec["obs_offsets"][0]
        generator_state = self.generator.bit_generator.state
        try:
            frame = {}
            for entry in self.spec["observations"]:
                frame[entry["key"]] = self.prepare(entry, observation[entry["key"]])
            dim_views = self.check_contrast(frame) if self.guard else {}
            latest_views = self.check(observation, frame) if self.guard else {}
            frames = [*self.frames, frame][-history_length:]
            chunk = self.predict(frames) if step_in_chunk == 0 else self.chunk
        except BaseException:
            self.generator.bit_generator.state = generator_state
            raise
        self.frames = frames
        self.latest_views = latest_views
        self.dim_views = dim_views
        self.chunk = chunk
        self.step += 1
        return chunk[step_in_chunk // self.spec["stride"]]

    def predict(self, frames, committed=()):
        """Return a (horizon, action) chunk. Before an episode's first frame that frame repeats, as in training.

        A policy that was trained with `model.max_delay` carries on from up to so many `committed` actions.
        """
        if len(committed) > self.max_delay:
            raise ValueError(f"The policy was trained to carry on from at most {self.max_delay} actions.")
        newest = len(frames) - 1
        history = [frames[max(0, newest + offset)] for offset in self.spec["obs_offsets"]]
        inputs = {}
        for key in frames[-1]:
            inputs[f"obs/{key}"] = np.stack([frame[key] for frame in history])[None]
        if "language" in self.spec:
            if self.instruction is None:
                raise ValueError("This policy follows instructions. Give each episode one with reset(instruction=...).")
            inputs["obs/instruction"] = self.instruction[None, None]
        if self.max_delay:
            inputs["committed"] = np.zeros((1, *self.input_shapes["committed"][1:]), np.float32)
            inputs["committed"][0, : len(committed)] = np.reshape(committed, (-1, self.spec["action_size"]))
            inputs["delay"] = np.array([len(committed)], np.int64)
        if "noise" in self.input_shapes:
            inputs["noise"] = self.generator.standard_normal((1, *self.input_shapes["noise"][1:]), np.float32)
        (chunks,) = self.session.run(["actions"], inputs)
        if not np.isfinite(chunks).all():  # That is how the graph refuses an input on any runtime.
            raise ValueError("The actions are not finite. Check the observation.")
        return chunks[0]

    def prepare(self, entry, reading):
        """Return a checked copy of one sensor's reading. `entry` describes the sensor in the spec's `observations`."""
        if entry["kind"] == "cloud":
            return self.prepare_cloud(entry, np.array(reading, np.float32))
        if entry["kind"] == "image":
            array = np.array(reading)
            is_valid = array.dtype == np.uint8
        else:
            array = np.array(reading, np.float32)
            is_valid = entry["kind"] == "depth" or np.isfinite(array).all()  # The graph masks missing depths.
        shape = entry["shape"]
        if list(array.shape) != shape or not is_valid:
            raise ValueError(f"{entry['key']} must be finite, or uint8 if an image, and have the shape {shape}.")
        return array

    def prepare_cloud(self, entry, cloud):
        """Crop and sample a cloud. Its size varies, so the graph cannot do that."""
        key = entry["key"]
        if cloud.ndim not in (2, 3) or cloud.shape[-1] not in (3, 4, 6):
            raise ValueError(
                f"The cloud {key} must be rows, or a camera's grid, of points. Its shape is {cloud.shape}."
            )
        points = cloud.reshape(-1, cloud.shape[-1])[:, :3]
        is_measured = np.isfinite(points).all(axis=1) & points.any(axis=1)  # No depth comes as NaN or as zeros.
        points = points[is_measured]

        box = entry["crop_box"]
        if box:
            points = points[is_inside(points, box[:3], box[3:])]
        if len(points) == 0:
            raise ValueError(f"The cloud {key} has no points, or none inside the crop box {box}. Check its unit.")
        if entry["voxel_size"]:
            voxels = np.floor(points / np.float64(entry["voxel_size"]))
            _, first_in_voxel = np.unique(voxels, axis=0, return_index=True)
            points = points[first_in_voxel]

        shuffled = self.generator.permutation(len(points))
        return points[np.resize(shuffled, entry["shape"][0])]  # If there are too few, they repeat.

    def check(self, observation, frame):
        """Refuse another unit or frame, and a frozen camera. Return each camera's `View`, for the next step's check."""
        vectors = self.vectors_of(frame)
        for key in self.guard["ranges"]:
            is_wrong = self.is_far_vector(key, vectors[key]) if key in vectors else self.is_far_cloud(key, frame[key])
            if is_wrong:
                raise ValueError(f"{key} is far outside the training range. Check its unit and its frame.")
        for key, least in self.guard.get("least_points", {}).items():
            if len(np.unique(frame[key], axis=0)) < least:
                raise ValueError(f"{key} has far fewer points than in training. Is the camera blocked?")
        for key, (low, high) in self.guard.get("depths", {}).items():
            readings = frame[key][is_depth(frame[key])]
            if readings.size and not low[0] <= np.median(readings) <= high[0]:
                raise ValueError(f"{key} is far outside the training range. Check its unit.")

        latest_views = {}
        for key, limits in self.guard["sensors"].items():
            # A prepared cloud is drawn anew at every step, so only the raw one shows a repeat.
            for camera, reading in enumerate(pictures(frame[key]) or [np.asarray(observation[key])]):
                content = reading.tobytes()
                view = self.latest_views.get((key, camera))
                if view is None or view.content != content:
                    view = View(content, self.step, vectors)
                age = self.step - view.since_step
                if age > limits["steps"] and (limits["must_change"] or has_moved(view, vectors, limits)):
                    raise ValueError(f"{key} has not changed in {age} steps. Is the camera frozen?")
                latest_views[key, camera] = view
        return latest_views

    def check_contrast(self, frame):
        """Refuse a camera that is blanker than in training, or for longer. Return the `View` of each that is dim."""
        vectors = self.vectors_of(frame)
        dim_views = {}
        for key, limits in self.guard["sensors"].items():
            for camera, level in enumerate(map(contrast, pictures(frame[key]))):
                is_dead = level < limits["contrast"]
                if level < limits.get("dim_contrast", 0):
                    view = dim_views[key, camera] = self.dim_views.get((key, camera), View(b"", self.step, vectors))
                    is_long = self.step - view.since_step > limits["dim_steps"]
                    is_dead |= is_long and (not vectors or has_moved(view, vectors, limits))
                if is_dead:
                    raise ValueError(f"{key} is blank. Is the camera dead?")
        return dim_views

    def vectors_of(self, frame):
        return {key: frame[key].ravel() for key in self.guard["shrunk"]}

    def is_far_vector(self, key, vector):
        has_shrunk = any(np.abs(vector[start:stop]).max() < least for start, stop, least in self.guard["shrunk"][key])
        has_larger_unit = any(is_inside(vector, *box) for box in self.guard.get("larger_units", {}).get(key, []))
        return has_shrunk or has_larger_unit or not is_inside(vector, *self.guard["ranges"][key])

    def is_far_cloud(self, key, points):
        has_shrunk = np.ptp(points, axis=0).max() < self.guard["least_spans"][key]
        return has_shrunk or (~is_inside(points, *self.guard["ranges"][key])).mean() > MAX_STRAY_SHARE


def is_inside(rows, low, high):
    return ((rows >= low) & (rows <= high)).all(axis=-1)


def has_moved(view, vectors, limits):
    """Tell whether the robot has moved so far since a view began that the camera should show it."""
    return any((abs(vectors[name] - view.vectors[name]) > far).any() for name, far in limits["travel"].items())


def pictures(reading):
    """List the (height, width, 3 or 1) pictures of a prepared reading. A cloud has none."""
    return list(reading.reshape(-1, *reading.shape[-3:])) if reading.ndim > 2 else []


def is_depth(pixels):
    """Flag the pixels that hold a reading."""
    return (pixels > 0) & (pixels != 65535) & (pixels < 1e9)


def contrast(picture):
    """Return the standard deviation of an image's brightness, or 255 times the share of a depth image's readings."""
    if picture.dtype != np.uint8:
        return 255 * is_depth(picture).mean()
    stride = max(1, min(picture.shape[:2]) // CONTRAST_PIXELS)
    return picture[::stride, ::stride].mean(axis=-1).std()

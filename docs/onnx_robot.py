"""Acting with the file of `pfp export`. Copy it to the robot: it needs only onnxruntime and NumPy."""

import json
import warnings

import numpy as np
import onnxruntime


class OnnxRobot:
    """Call `act` once a dataset step. Images are uint8 (height, width, 3).

    An input that cannot be right raises ValueError, and leaves no trace.
    """

    def __init__(self, path, seed=0, threads=1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        stored = json.loads(self.session.get_modelmeta().custom_metadata_map["pfp"])
        if stored["format_version"] != 1:
            raise ValueError(f"{path} has format_version {stored['format_version']}, and this example reads version 1.")
        self.spec, self.period = stored["spec"], stored["n_action_steps"] * stored["spec"]["stride"]
        unusual = [item for item in self.spec["observations"] if item["color_key"] or item["sampler"] == "farthest"]
        if unusual or stored["ensemble"] or self.spec["goal"]:
            raise ValueError("This example has no goals, ensembling, coloured points or farthest-point sampling.")
        if "guard" not in stored:
            warnings.warn(f"{path} holds no ranges, so wrong inputs go unnoticed. Export it again.", stacklevel=2)
        self.guard = stored.get("guard")
        self.shapes = {item.name: item.shape for item in self.session.get_inputs()}
        self.reset(seed)

    def reset(self, seed=0):
        self.generator, self.frames, self.step, self.stills = np.random.default_rng(seed), [], 0, {}

    def act(self, observation):
        draws = self.generator.bit_generator.state
        try:
            frame = {item["key"]: self.prepare(item, observation[item["key"]]) for item in self.spec["observations"]}
            stills = self.check(observation, frame) if self.guard else {}
            frames = [*self.frames, frame][self.spec["obs_offsets"][0] - 1 :]
            chunk = self.predict(frames) if self.step % self.period == 0 else self.chunk
        except BaseException:
            self.generator.bit_generator.state = draws
            raise
        self.frames, self.stills, self.chunk, self.step = frames, stills, chunk, self.step + 1
        return chunk[(self.step - 1) % self.period // self.spec["stride"]]

    def predict(self, frames):
        history = [frames[max(0, len(frames) - 1 + offset)] for offset in self.spec["obs_offsets"]]
        inputs = {f"obs/{key}": np.stack([frame[key] for frame in history])[None] for key in frames[-1]}
        if "noise" in self.shapes:
            inputs["noise"] = self.generator.standard_normal((1, *self.shapes["noise"][1:]), np.float32)
        chunk = self.session.run(["actions"], inputs)[0][0]
        if not np.isfinite(chunk).all():
            raise ValueError("The actions are not finite. Check the observation.")
        return chunk

    def prepare(self, item, values):
        """A cloud's size varies, so it is cut and sampled out here."""
        key = item["key"]
        values = np.array(values, None if item["kind"] == "image" else np.float32)
        if item["kind"] != "cloud":
            is_right = values.dtype == np.uint8 if item["kind"] == "image" else np.isfinite(values).all()
            if list(values.shape) != item["shape"] or not is_right:
                raise ValueError(f"{key} must be finite, or uint8 if an image, and have the shape {item['shape']}.")
            return values
        if values.ndim not in (2, 3) or values.shape[-1] not in (3, 4, 6):
            raise ValueError(
                f"The cloud {key} must be rows, or a camera's grid, of points. Its shape is {values.shape}."
            )
        points = values.reshape(-1, values.shape[-1])[:, :3]
        points = points[np.isfinite(points).all(axis=1) & points.any(axis=1)]
        if box := item["crop_box"]:
            points = points[((points >= box[:3]) & (points <= box[3:])).all(axis=1)]
        if len(points) == 0:
            raise ValueError(f"The cloud {key} has no points, or none inside the crop box {box}. Check its unit.")
        if size := item["voxel_size"]:
            points = points[np.unique(np.floor(points / np.float64(size)), axis=0, return_index=True)[1]]
        return points[np.resize(self.generator.permutation(len(points)), item["shape"][0])]

    def check(self, observation, frame):
        """Refuse another unit or frame, and a dead camera. Returns since when each camera's view has stood."""
        vectors = {key: frame[key].ravel() for key in self.guard["shrunk"]}
        for key, (low, high) in self.guard["ranges"].items():
            if key in vectors:
                values = vectors[key]
                has_shrunk = any(np.abs(values[a:b]).max() < least for a, b, least in self.guard["shrunk"][key])
                is_wrong = has_shrunk or ((values < low) | (values > high)).any()
            else:
                has_shrunk = np.ptp(frame[key], axis=0).max() < self.guard["least_spans"][key]
                is_wrong = has_shrunk or ((frame[key] < low) | (frame[key] > high)).any(axis=1).mean() > 0.5
            if is_wrong:
                raise ValueError(f"{key} is far outside the training range. Check its unit and its frame.")
        stills = {}
        for key, limits in self.guard["sensors"].items():
            is_image = frame[key].dtype == np.uint8
            views = frame[key].reshape(-1, *frame[key].shape[-3:]) if is_image else [np.asarray(observation[key])]
            for index, view in enumerate(views):
                stride = max(1, min(view.shape[:2]) // 32)
                if is_image and view[::stride, ::stride].mean(axis=-1).std() < limits["contrast"]:
                    raise ValueError(f"{key} is blank. Is the camera dead?")
                stills[key, index] = view.tobytes(), self.step, vectors
                content, since, then = self.stills.get((key, index), (None, 0, {}))
                if content == stills[key, index][0]:
                    stills[key, index] = content, since, then
                    moved = any(
                        (abs(vectors[name] - then[name]) > most).any() for name, most in limits["travel"].items()
                    )
                    if self.step - since > limits["steps"] and (moved or limits["must_change"]):
                        raise ValueError(f"{key} has not changed in {self.step - since} steps. Is the camera frozen?")
        return stills

"""Acting with the file of `pfp export`. Copy it to the robot: it needs only onnxruntime and NumPy."""

import json

import numpy as np
import onnxruntime


class OnnxRobot:
    """Call `act` once a dataset step. Images are uint8 (height, width, 3)."""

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
        self.shapes = {item.name: item.shape for item in self.session.get_inputs()}
        self.reset(seed)

    def reset(self, seed=0):
        self.generator, self.frames, self.step = np.random.default_rng(seed), [], 0

    def act(self, observation):
        offsets = self.spec["obs_offsets"]
        frame = {item["key"]: self.prepare(item, observation[item["key"]]) for item in self.spec["observations"]}
        self.frames = [*self.frames, frame][offsets[0] - 1 :]
        if self.step % self.period == 0:
            history = [self.frames[max(0, len(self.frames) - 1 + offset)] for offset in offsets]
            inputs = {f"obs/{key}": np.stack([own[key] for own in history])[None] for key in frame}
            if "noise" in self.shapes:
                inputs["noise"] = self.generator.standard_normal((1, *self.shapes["noise"][1:]), np.float32)
            self.chunk = self.session.run(["actions"], inputs)[0][0]
            if not np.isfinite(self.chunk).all():
                raise ValueError("The actions are not finite. Check the observation.")
        self.step += 1
        return self.chunk[(self.step - 1) % self.period // self.spec["stride"]]

    def prepare(self, item, values):
        """A cloud's size varies, so it is cut and sampled out here."""
        if item["kind"] == "image":
            return np.asarray(values).astype(np.uint8, casting="safe")
        values = np.array(values, np.float32)
        if item["kind"] == "vector":
            return values
        points, count = values[:, :3], item["shape"][0]
        points = points[np.isfinite(points).all(axis=1) & points.any(axis=1)]
        if box := item["crop_box"]:
            points = points[((points >= box[:3]) & (points <= box[3:])).all(axis=1)]
        if size := item["voxel_size"]:
            points = points[np.unique(np.floor(points / np.float64(size)), axis=0, return_index=True)[1]]
        return points[np.resize(self.generator.permutation(len(points)), count)]

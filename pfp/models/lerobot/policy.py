"""`model=lerobot`: the thin model that hands pfp's batches to one of LeRobot's policies."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import pfp
from pfp.core.errors import PfpError
from pfp.core.local_paths import is_stand_in
from pfp.core.spec import Spec
from pfp.data.sampling.windows import Mixture, frames_of
from pfp.models.labelling import label_preprocessor
from pfp.models.lerobot import declaration
from pfp.models.lerobot.adapters import add_adapters, is_adapter, merged_weights, plain_name, set_frozen_aside
from pfp.models.lerobot.configs import ENSEMBLE_DECAY, Window, config_of
from pfp.models.lerobot.features import ACTION, Features, Statistics
from pfp.models.lerobot.relative_actions import relative_chunks
from pfp.models.lerobot.stepping import is_counter, keep_counters, predict_chunk, seeded, unchanged_buffers
from pfp.models.model import split_batch
from pfp.models.policy import Policy, Tensors
from pfp.nets.labels import FeatureLabels, TensorLabels
from pfp.runs.bundle import FROZEN_PREFIX

log = logging.getLogger(__name__)

_BACKBONE_WEIGHTS = "pretrained_backbone_weights"  # A download from torchvision, which only a new run needs.
_NETWORK = "network."  # How the names of its tensors begin.
_NO_ADAPTERS = {"rank": None, "alpha": None, "targets": None}


class LeRobotPolicy(Policy):
    """conf/model/lerobot.yaml explains the settings. pfp's own preprocessor only holds the ranges for the guard."""

    declare = staticmethod(declaration.declare)
    accepts_encoded_frames = False
    why_not_traceable = "A LeRobot policy is no ONNX graph. Export it with format=lerobot, or use `pfp serve`."

    def __init__(
        self,
        spec: Spec,
        policy: str,
        settings: Mapping[str, Any],
        lora: Mapping[str, Any] = _NO_ADAPTERS,
        base: Mapping[str, Any] | None = None,
        float32: bool = False,
        *,
        n_action_steps: int,
        language: Mapping[str, Any] | None = None,
    ) -> None:
        declaration.require_lerobot("A LeRobot policy")
        super().__init__(spec, n_action_steps=n_action_steps, language=language)
        self.features = Features(spec)
        self.config = config_of(policy, settings, self.features.to_json())
        self._window = Window.of(self.config)
        self._predicted_steps = getattr(self.config, "action_chunk_size", self._window.n_pred_steps)
        if n_action_steps > self._predicted_steps:
            raise PfpError(f"n_action_steps={n_action_steps} is more than the {self._predicted_steps} of a chunk.")
        if self._predicted_steps < self._window.n_pred_steps:
            self.why_not_delayed = f"LeRobot's {policy} predicts no actions beyond those that it executes."

        self.statistics = Statistics(self.features)
        self.network = _build(self.config_to_run())
        keep_counters(self.network)
        source = (base or {}).get("source")
        if lora["rank"] is not None:
            add_adapters(self.network, source is not None, **lora)
        for parameter in self.network.parameters() if float32 else ():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        self.base = set_frozen_aside(self, "network", partial(_weights_at, source) if source else None)
        self._pipelines_on: dict[torch.device, Any] = {}
        self._draws_noise: bool | None = None
        self._has_base = source is not None
        self.register_load_state_dict_post_hook(LeRobotPolicy._forget_pipelines)

    def config_to_run(self) -> Any:
        """pfp's executor decides how much of a chunk runs, and any ensemble. So the network returns all of it."""
        config = copy(self.config)
        changes = {_BACKBONE_WEIGHTS: None, "n_action_steps": self._predicted_steps, ENSEMBLE_DECAY: None}
        vars(config).update({name: value for name, value in changes.items() if name in vars(config)})
        return config

    def named_config(self) -> Any:
        """Return a copy of the config. One that asks for the joints' names gets those of the training data."""
        config = copy(self.config)
        if "action_feature_names" in vars(config):
            config.action_feature_names = self.description["names"].get(self.spec.action_key)
        return config

    @property
    def plugins(self) -> list[str]:
        """Its code is not pfp's, so it may wait for the GPU, and have buffers that follow a rank's own samples."""
        return ["model/lerobot"]

    # Weights and statistics

    def prepare(self, windows: Mixture) -> None:
        if not self._has_base and (self.base or getattr(self.config, _BACKBONE_WEIGHTS, None)):
            self._take_pretrained_weights()
        self.load_pretrained()
        self.preprocessor.fit(windows)
        self._fit_statistics(windows)

    def _take_pretrained_weights(self) -> None:
        """Build the network as LeRobot's trainer would. A frozen weight that then comes out otherwise is random."""
        with seeded(torch.randint(2**62, ())):
            pretrained = _build(copy(self.config)).state_dict()
        if getattr(self.config, _BACKBONE_WEIGHTS, None):
            present = self.network.state_dict()
            self.network.load_state_dict({name: pretrained.get(plain_name(name), present[name]) for name in present})
            return
        for name, parameter in self.network.named_parameters():
            if not parameter.requires_grad and not torch.equal(parameter.cpu(), pretrained[plain_name(name)]):
                raise PfpError(
                    f"LeRobot's {self.config.type} would keep {plain_name(name)} frozen at random values. Name a "
                    "pretrained policy as load_path=, or change the model.settings that load or freeze its backbone."
                )

    def adapt_to(self, windows: Mixture) -> None:
        """The statistics become those of the new data, as when LeRobot fine-tunes."""
        super().adapt_to(windows)
        self._fit_statistics(windows)

    def _fit_statistics(self, windows: Mixture) -> None:
        self.features.require_within_padding(self.config)
        rows = dict(self.features.rows(windows))
        if getattr(self.config, "use_relative_actions", False):
            rows[ACTION] = relative_chunks(self.named_config(), self.features, windows, self._window.n_pred_steps)
        self.statistics.fit(rows)
        self._forget_pipelines()
        columns = {**self.features.vectors, **{name: [key] for name, (key, _) in self.features.cameras.items()}}
        if renamed := [f"{name} is {' and '.join(keys)}" for name, keys in columns.items() if keys != [name]]:
            log.info("To LeRobot's %s, %s.", self.config.type, "; ".join(renamed))

    def adopted(self, weights: Tensors) -> Tensors:
        """New adapters freeze what the loaded model trained. Those tensors then come from the base, which it is."""
        present = self.state_dict()
        if any(map(is_adapter, weights)) or not any(map(is_adapter, present)):
            return weights
        self.load_pretrained()
        new = {name: tensor for name, tensor in self.state_dict().items() if is_adapter(name) or name == "base.digest"}
        trained = [name for name in present.keys() - new.keys() if name.startswith(_NETWORK)]
        beside_the_network = {name: tensor for name, tensor in weights.items() if not name.startswith(_NETWORK)}
        return beside_the_network | {name: weights[plain_name(name)] for name in trained} | new

    def label_tensors(self, labels: TensorLabels) -> FeatureLabels:
        labels.depends_on(self.statistics, object())  # They are always those of the new data.
        label_preprocessor(labels, self.preprocessor)
        return FeatureLabels(columns=[])

    @property
    def has_unlabelled_layers(self) -> bool:
        """A policy that pads its state and actions to fixed sizes has the same layers for every robot."""
        return not hasattr(self.config, "max_action_dim")

    def parameter_groups(self) -> list[dict[str, Any]]:
        preset = self.network.get_optim_params()
        if isinstance(preset, Mapping):  # The optimizer's preset groups these by their names.
            optimizer = self.config.get_optimizer_preset().build(preset)
            preset = [
                {key: value for key, value in group.items() if key == "params" or value != optimizer.defaults.get(key)}
                for group in optimizer.param_groups
            ]
        preset = list(preset)
        groups = preset if preset and isinstance(preset[0], dict) else [{"params": preset}]
        groups = [{**group, "params": [each for each in group["params"] if each.requires_grad]} for group in groups]
        return [group for group in groups if group["params"]]

    def schedule(self, total_steps: int) -> Callable[[int], float]:
        preset = self.config.get_scheduler_preset()
        if preset is None:
            return lambda step: 1.0
        stand_in = torch.optim.SGD([torch.zeros(1)], lr=self.config.get_optimizer_preset().lr)
        with _refusals(self.config):
            return preset.build(stand_in, total_steps).lr_lambdas[0]

    # LeRobot's processors

    def _forget_pipelines(self, *_: Any) -> None:
        self._pipelines_on.clear()

    def pipelines(self, device: torch.device) -> tuple[Any, Any]:
        """Return the policy's own preprocessor and postprocessor."""
        if device not in self._pipelines_on:
            from lerobot.policies.factory import make_pre_post_processors

            statistics = self.statistics.known()
            for name, feature in {**self.config.input_features, **self.config.output_features}.items():
                if (
                    name not in statistics
                    and self.config.normalization_mapping.get(feature.type, "IDENTITY") != "IDENTITY"
                ):
                    raise PfpError(f"This checkpoint has no statistics of {name}, so it must be fine-tuned to act.")
            config = self.named_config()
            config.device = str(device)
            self._pipelines_on[device] = make_pre_post_processors(config, dataset_stats=statistics)
        return self._pipelines_on[device]

    # Training

    def lerobot_batch(self, batch: Tensors) -> dict[str, Any]:
        """Return the batch that LeRobot's loader would give for the same samples."""
        window = self._window
        features: dict[str, Any] = self.features(frames_of(batch))
        steps = batch["step"][:, None] + batch["step"].new_tensor(self.spec.obs_offsets)
        for name in list(features):
            if window.has_time_axis:
                features[f"{name}_is_pad"] = steps < 0
            else:
                features[name] = features[name][:, -1]
        features[ACTION] = batch["action"].float()
        features[f"{ACTION}_is_pad"] = ~batch["recorded"]
        if window.earlier_actions:
            features[ACTION] = torch.cat([batch["earlier_action"], batch["action"]], dim=1).float()
            features[f"{ACTION}_is_pad"] = ~torch.cat([batch["earlier_recorded"], batch["recorded"]], dim=1)
        return {**features, "task": self.texts(batch)} if self.spec.language else features

    def forward(self, batch: Tensors) -> Tensors:
        """LeRobot gives the batch's mean loss, which stands here for each sample's."""
        preprocess, _ = self.pipelines(batch["key"].device)
        with seeded(batch["key"][0]), self._running():
            loss, _ = self.network(preprocess(self.lerobot_batch(batch)))
        return {"actions": loss.expand(len(batch["key"]))}

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Some policies switch their own mode, and some learn in any mode, as VQ-BeT does its codes."""
        self.network.train(self.training)
        with _refusals(self.config), nullcontext() if self.training else unchanged_buffers(self.network):
            yield

    def eval_forward(self, batch: Tensors, outputs: Any = None) -> Tensors:
        is_predicted = torch.arange(batch["recorded"].shape[1], device=batch["key"].device) < self._predicted_steps
        outputs = self(batch) if outputs is None else outputs
        return super().eval_forward({**batch, "recorded": batch["recorded"] & is_predicted}, outputs)

    # Acting

    @cached_property
    def noise_shape(self) -> tuple[int, ...]:
        """LeRobot draws from torch's generator, which this one number seeds."""
        return (1,)

    def encode(self, frames: Mapping[str, Tensor], rng_keys: Tensor | None = None) -> Tensors:
        return dict(frames)

    @torch.no_grad()
    def predict(self, features: Tensors, noise: Tensor, goal: Tensors | None = None) -> Tensor:
        """A policy that samples takes one window at a time, so that no episode depends on the others in its batch."""
        seeds = noise[:, 0].float().contiguous().view(torch.int32)
        if self._draws_noise is None:
            _, self._draws_noise = self._sample({key: values[:1] for key, values in features.items()}, seeds[0])
        size = 1 if self._draws_noise else len(seeds)
        chunks = [
            self._sample(frames, seed)[0] for frames, seed in zip(split_batch(features, size), seeds, strict=False)
        ]
        chunk = torch.cat(chunks).to(noise.device, torch.float32)
        return chunk[:, torch.arange(self._window.n_pred_steps).clamp(max=chunk.shape[1] - 1)]

    def _sample(self, frames: Tensors, seed: Tensor) -> tuple[Tensor, bool]:
        """Return the raw chunks, and whether they took any random number."""
        texts = self.texts(frames) if self.spec.language else None
        with seeded(seed) as has_drawn, self._running():
            return predict_chunk(self.network, self.pipelines(seed.device), self.features(frames), texts), has_drawn()

    def ensemble_weights(self, count: int) -> Tensor | None:
        decay = getattr(self.config, ENSEMBLE_DECAY, None) or 0.0
        return torch.softmax(-decay * torch.arange(count).flip(0), dim=0)

    def save_for_lerobot(self, folder: Path) -> None:
        """Write one of LeRobot's own checkpoints, with any adapters merged."""
        from huggingface_hub import save_torch_state_dict

        config = self._config_to_export()
        folder.mkdir()
        config.save_pretrained(folder)
        save_torch_state_dict(self.plain_weights(), folder, max_shard_size="1TB")
        for pipeline in self.pipelines(torch.device("cpu")):
            pipeline.save_pretrained(folder)

    def _config_to_export(self) -> Any:
        """Have LeRobot execute the chunks as pfp does."""
        config = self.named_config()
        acting: dict[str, Any] = {"n_action_steps": self.n_action_steps, ENSEMBLE_DECAY: None}
        if self.description["ensemble"] and ENSEMBLE_DECAY in vars(config):
            acting = {"n_action_steps": 1, ENSEMBLE_DECAY: getattr(config, ENSEMBLE_DECAY) or 0.0}
            if self.n_action_steps < self._predicted_steps:
                log.warning("LeRobot will average all overlapping chunks, not the latest %d.", self.n_action_steps)
        elif self.description["ensemble"]:
            log.warning("LeRobot's %s has no ensemble, so there it will execute its chunks as they are.", config.type)
        vars(config).update({name: value for name, value in acting.items() if name in vars(config)})
        return config

    def plain_weights(self) -> Tensors:
        """Return the tensors of LeRobot's own network."""
        return {name: tensor for name, tensor in merged_weights(self.network).items() if not is_counter(name)}

    def state_with(self, weights: Tensors) -> Tensors:
        """Return what a bundle holds of this model, once it has the `weights` of LeRobot's own network."""
        self.network.load_state_dict({**self.network.state_dict(), **weights})
        self.load_pretrained()
        frozen = self.base.weights() if self.base else {}
        return {**self.state_dict(), **{FROZEN_PREFIX + name: tensor for name, tensor in frozen.items()}}


def _build(config: Any) -> Any:
    from lerobot.policies.factory import get_policy_class

    try:
        with _refusals(config), redirect_stdout(io.StringIO()):  # Some announce each part that they load.
            return get_policy_class(config.type)(config)
    except ImportError as error:
        raise PfpError(f"LeRobot's {config.type} lacks a package: {error}") from error
    except OSError as error:
        advice = f" To begin without them, set model.settings.{_BACKBONE_WEIGHTS}=null."
        advice = advice if getattr(config, _BACKBONE_WEIGHTS, None) else ""
        raise PfpError(f"LeRobot's {config.type} cannot fetch its pretrained parts: {error}.{advice}") from error
    except (RuntimeError, AttributeError) as error:
        raise PfpError(f"LeRobot's {config.type} cannot be built with these model.settings: {error}") from error


@contextmanager
def _refusals(config: Any) -> Iterator[None]:
    """LeRobot checks much only when it gets there. A RuntimeError passes, since Composer handles a lack of memory."""
    try:
        yield
    except KeyError as error:
        inputs = ", ".join(config.input_features)
        raise PfpError(
            f"LeRobot's {config.type} looks for {error}, and finds none. Its inputs are {inputs}."
        ) from error
    except (ValueError, AssertionError) as error:
        raise PfpError(f"LeRobot's {config.type} refuses these inputs or model.settings: {error}") from error


def _weights_at(source: str) -> Tensors:
    if is_stand_in(source):
        raise PfpError("Its base was a local folder, which only its run names.")
    try:
        return pfp.load(source).plain_weights()
    except PfpError as error:
        raise PfpError(
            f"The frozen weights are read from the run's base, {source}. {error}\nIf that has moved, link to it there."
        ) from error

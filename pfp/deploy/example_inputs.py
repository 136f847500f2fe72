"""Random inputs that a policy could meet, with which an export is traced and checked."""

import torch
from torch import Tensor

from pfp.core.spec import Observation
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.sampling.windows import GOAL_PREFIX, OBS_PREFIX
from pfp.models.policy import Policy, Tensors
from pfp.processing.ranges import Range

_MOTION_BETWEEN_FRAMES = 0.01  # Of a column's range: a robot moves little from frame to frame.


def example_inputs(policy: Policy, batch_size: int) -> Tensors:
    """Draw raw (b, t, ...) frames inside the training data's ranges, and noise, by the names of the graph's inputs."""
    generator = torch.Generator().manual_seed(batch_size)
    spec = policy.spec
    inputs = {}
    for observation in spec.observations:
        frames = _draw_frames(policy, observation, batch_size, len(spec.obs_offsets), generator)
        inputs[OBS_PREFIX + observation.key] = frames
    for observation in spec.observations:
        if spec.goal and observation.key in spec.goal.keys:
            frames = _draw_frames(policy, observation, batch_size, spec.goal.frames, generator)
            inputs[GOAL_PREFIX + observation.key] = frames
    if spec.language:
        rows = torch.randint(len(spec.language.sentences), (batch_size, 1), generator=generator)
        inputs[OBS_PREFIX + INSTRUCTION] = torch.from_numpy(spec.language.vectors)[rows]
    inputs["noise"] = torch.randn(batch_size, *policy.noise_shape, generator=generator)
    if policy.max_delay:
        features, goal = policy.encode_batch(inputs)
        inputs["committed"] = policy.predict(features, -inputs["noise"], goal)
        inputs["delay"] = (1 + torch.arange(batch_size)) % (policy.max_delay + 1)
    return inputs


def _draw_frames(
    policy: Policy, observation: Observation, batch_size: int, num_frames: int, generator: torch.Generator
) -> Tensor:
    shape = (batch_size, num_frames, *observation.shape)
    if observation.key not in policy.preprocessor.range_of:  # An image.
        return torch.randint(256, shape, generator=generator, dtype=torch.uint8)

    recorded = policy.preprocessor.range_of[observation.key]
    num_columns = len(recorded.low)
    frame_shape = observation.shape if observation in policy.spec.sensors else (num_columns,)
    place_in_range = torch.rand(batch_size, 1, *frame_shape, generator=generator)
    motion = _MOTION_BETWEEN_FRAMES * torch.rand(batch_size, num_frames, *frame_shape, generator=generator)
    frames = torch.lerp(recorded.low, recorded.high, (place_in_range + motion).clamp(max=1))

    state_form = policy.preprocessor.state_form
    if observation.key == policy.spec.state_key and state_form:  # The state's range is of its encoded columns.
        near_zero = Range(state_form.layout.size)
        near_zero.widen(torch.zeros(state_form.layout.size))
        frames = state_form.decode(frames, near_zero)
    return frames.reshape(shape)

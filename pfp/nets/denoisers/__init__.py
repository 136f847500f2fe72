"""Denoisers: the networks that a flow or diffusion policy calls at each step of sampling.

Each is built from its settings and three sizes:

    chunk_shape: (horizon, action).
    condition_shape: (t, d), or (t, token, d).
    output_size: The features that it outputs for each step of the chunk.

Its `forward` takes a noisy chunk (b, horizon, action), a time (b,) and a condition (b, *condition_shape), and returns
(b, horizon, output_size).

To output a velocity or the noise, a denoiser must carry each number of its noisy input through to its output. It sets
`carries_noise` if it is wide enough for that. Any other is asked for the clean chunk, which is smooth.

Its `label_tensors` says which weights touch the actions and the condition, for fine-tuning on another robot.
"""

FEATURES_TO_CARRY_NOISE = 3  # How many hidden features a denoiser needs for each noisy number that it carries.

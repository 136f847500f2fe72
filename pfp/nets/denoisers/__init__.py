"""Denoisers, built from `chunk_shape` (H, A), `condition_shape` (T, D) or (T, tokens, D), and `output_size`.

Each maps a noisy chunk (B, H, A), a time (B,) and a condition to (B, H, output_size).

To output a velocity or the noise, a denoiser must carry each number of its noisy input to its output. It sets
`carries_noise` if it is wide enough for that. Any other is asked for the clean chunk, which is smooth.
"""

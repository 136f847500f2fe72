"""Denoisers, built from `chunk_shape` (H, A), `condition_shape` (T, D) or (T, tokens, D), and `output_size`.

Each maps a noisy chunk (B, H, A), a time (B,) and a condition to (B, H, output_size).
"""

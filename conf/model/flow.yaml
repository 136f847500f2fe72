name: flow
steps: 10  # Euler steps when sampling
schedule: exp  # of their sizes: linear, cosine or exp
rotations: euclidean  # or so3: they follow geodesics
prediction: null  # velocity or target. null: velocity if the denoiser is wide enough for the chunk, else target
times: uniform  # logit_normal, or early: most near the noise, which suits few steps
noise: gaussian  # rotations, line or near_current
max_delay: 0  # train it to carry on from up to so many actions that run while it computes. 0: it is guided to instead

# pfp: model/flow
name: flow
steps: 2  # Euler steps when sampling
schedule: linear  # of their sizes: linear, cosine or exp
rotations: euclidean  # or so3: they follow geodesics
prediction: target  # or velocity. null: velocity if the denoiser is wide enough for the chunk, else target
times: null  # uniform, logit_normal, or early: most near the noise. null: early with a camera or a cloud, else logit_normal
precondition: null  # multiply the noisy chunk by its time, so that the first step ignores it. null: with a camera or a cloud
noise: gaussian  # rotations, line, near_current or near_identity
draws: null  # null: 4 with a camera or a cloud, else 1
max_delay: 0  # train it to carry on from up to so many actions that run while it computes. 0: it is guided to instead

name: flow
steps: 10  # Euler steps when sampling
schedule: exp  # of their sizes: linear, cosine or exp
rotations: euclidean  # or so3: they follow geodesics
prediction: velocity  # or target
times: uniform  # or logit_normal
noise: gaussian  # rotations, line or near_current

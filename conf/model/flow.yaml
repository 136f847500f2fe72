# pfp: model/flow
# Conditional flow matching: docs/methods/flow.md. The flow_* presets leave nothing to the general recipe.
name: flow
steps: 2  # Euler steps at inference. It may change at evaluation
schedule: linear  # step i's size, with u = i / steps, goes as 1 (linear), 1 + cos(πu) (cosine) or exp(-4u) (exp). It may change too
rotations: euclidean  # 6-D rotations follow straight lines; or so3: geodesics, and the velocity is angular
# The parameterisation: the clean chunk z_1, or the velocity z_1 - z_0. On noisy data, target trains the backbone sooner.
prediction: target  # or velocity. null: velocity if the denoiser is wide enough for the chunk, else target
# The time sampling: uniform; logit_normal, t = sigmoid(N(0, 1)); or early, t = U³. Near t = 0 the noisy chunk gives
# nothing away, so early trains the backbone more.
times: null  # null: early with a camera or a cloud, else logit_normal
precondition: null  # input scaling: the network reads t · z_t, so its first step gives the mean chunk. null: with a camera or a cloud
# The prior of z_0. gaussian: N(0, I). rotations: with uniformly random rotations, which gaussian also means under so3.
# line: a random straight line with one rotation. near_current: within ±90° about each axis of the agent's rotation.
# near_identity: a random axis and a standard normal angle, as in PointFlowMatch's SO(3) variant.
# Rotations are normalised only under gaussian and euclidean.
noise: gaussian  # or rotations, line, near_current or near_identity
draws: null  # noise samples for each encoded observation. null: 4 with a camera or a cloud, else 1
max_delay: 0  # training-time real-time chunking: the longest action prefix. 0 uses guidance at inference

# pfp: backbone/plan_view
# A small PointNet, beside a CNN that finds keypoints in a bird's-eye view of the cloud. It learns sooner which part of an
# object is which. The cloud's z must point up.
name: plan_view
widths: [32, 64]  # of the per-point MLP
octaves: 3  # of Fourier features of each coordinate, for that MLP
cells: 32  # the bird's-eye view's resolution
reach: 2.2  # its half-width, from the clouds' centre, in units of their std
keypoints: 16  # of its spatial softmax

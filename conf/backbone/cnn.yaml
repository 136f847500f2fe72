# pfp: backbone/cnn
# Four convolutions and a spatial softmax.
name: cnn
widths: [24, 32, 48, 48]  # channels: of the patch embedding, then of each convolution
pooling: keypoints  # a spatial softmax; or linear
size: 64  # of a camera's features
shared: false  # one network for all cameras
stack_frames: true  # frame stacking: a camera's frames pass through it once, as channels

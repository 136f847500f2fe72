# pfp: backbone/cnn
name: cnn
widths: [24, 32, 48, 48]  # of the patches, then of each convolution
pooling: keypoints  # or linear
size: 64  # of a camera's features
shared: false  # one network for all cameras
stack_frames: true  # a camera's frames pass through it once, as channels

# pfp: backbone/depth_cnn
name: depth_cnn
widths: [24, 32, 48, 48]  # of the patches, then of each convolution
pooling: keypoints  # or linear
size: 64  # of a depth image's features

# pfp: backbone/depth_cnn
# cnn on distances.
name: depth_cnn
widths: [24, 32, 48, 48]  # channels: of the patch embedding, then of each convolution
pooling: keypoints  # a spatial softmax; or linear
size: 64  # of a depth image's features

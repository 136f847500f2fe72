# pfp: backbone/color_keypoints
# The centroids of moving blobs of colour, beside a small cnn.
name: color_keypoints
colors: 16  # the most keypoints that follow a colour
widths: [24, 32, 48, 48]  # channels of the CNN: of its patch embedding, then of each convolution
keypoints: 16  # of the CNN's spatial softmax
dropout: 0.5  # the probability that a training image's CNN keypoints are dropped

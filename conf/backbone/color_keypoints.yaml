# pfp: backbone/color_keypoints
name: color_keypoints
colors: 16  # the most keypoints that follow a colour
widths: [24, 32, 48, 48]  # of the CNN beside them: of its patches, then of each convolution
keypoints: 16  # that the CNN finds
dropout: 0.5  # the share of training images for which those are hidden

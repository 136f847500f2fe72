defaults:
  - cnn

temperature: 0.1  # of the keypoints' softmax. At the usual 1, they overlook an object of a few pixels

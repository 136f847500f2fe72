name: resnet18
keypoints: 32
size: 64  # of a camera's features
shared: false  # one network for all cameras
norm: group  # or frozen: the pretrained BatchNorm
pretrained: null  # a Hugging Face name, a folder or a safetensors file

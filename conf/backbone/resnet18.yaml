# pfp: backbone/resnet18
# robomimic's ResNet-18, with GroupNorm and a spatial softmax.
name: resnet18
keypoints: 32  # of the spatial softmax. null: global average pooling
size: 64  # of a camera's features. null: no linear layer
shared: false  # one network for all cameras
norm: group  # GroupNorm; or frozen: the pretrained BatchNorm, frozen
pretrained: null  # a Hugging Face name, a folder or a safetensors file. Only a new run fetches it
stages: 4  # residual stages that are kept. Each one less doubles the resolution of the keypoints' maps
frozen_stages: 0  # of those, how many keep their pretrained weights, with the stem
pixel_scaling: imagenet  # or min_max: onto -1 to 1
relu: false  # on a camera's features

# pfp: backbone/feature_maps
# ACT's: a token for each cell of a ResNet-18's last feature map, and one for the vectors. All cameras share it.
name: feature_maps
size: 512  # of a token
norm: frozen  # frozen BatchNorm; or group, for GroupNorm
pretrained: timm/resnet18.a1_in1k  # a Hugging Face name, a folder or a safetensors file
stages: 4  # residual stages that are kept. Each one less gives four times the tokens

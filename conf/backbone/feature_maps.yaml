# pfp: backbone/feature_maps
name: feature_maps
size: 512  # of a token
norm: frozen  # the pretrained BatchNorm; or group
pretrained: timm/resnet18.a1_in1k  # a Hugging Face name, a folder or a safetensors file
stages: 4  # residual stages that are kept. Each one less gives four times the tokens

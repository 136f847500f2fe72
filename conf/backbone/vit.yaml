# pfp: backbone/vit
# A vision transformer's tokens, trained from scratch or from `pretrained`.
name: vit
family: vit  # dinov2; or torchvision, which takes square crops
patch: 14  # pixels. The crop's sides must be multiples of it
width: 64
layers: 2
heads: 4
pretrained: null  # a Hugging Face name or a folder, of a network with these sizes. For torchvision, a name such as vit_b_32.IMAGENET1K_V1

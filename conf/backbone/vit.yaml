# pfp: backbone/vit
name: vit
family: vit  # or dinov2
patch: 14  # pixels. The crop's sides must be multiples of it
width: 64
layers: 2
heads: 4
pretrained: null  # a Hugging Face name or a folder, of a network with these sizes

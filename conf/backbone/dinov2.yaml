name: frozen
source: facebook/dinov2-small  # a Hugging Face name or a folder: DINOv2, DINOv3, SigLIP, V-JEPA 2 or ResNet
revision: null  # null: the newest
tokens: patch  # cls or mean
resolution: 224  # a multiple of its patch size
cache: true  # compute each frame's tokens once. false: for every batch, which allows augmentation

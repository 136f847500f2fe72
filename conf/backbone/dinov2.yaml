# pfp: backbone/dinov2
name: frozen
source: facebook/dinov2-small  # a Hugging Face name or a folder: DINOv2, DINOv3, SigLIP, V-JEPA 2 or ResNet
revision: null  # null: the newest
tokens: patch  # cls or mean
resolution: 224  # a multiple of its patch size
pixel_range: null  # [black,white], such as DINO-WM's [-1,1]. null: standardised as the source's own config says
cache: true  # compute each frame's tokens once. false: for every batch, which allows augmentation
cache_precision: fp32  # bf16, or auto: bf16 where the CPU or GPU has it, which encodes about twice as fast
grid: null  # average the patch tokens down to this many a side
standardize: false  # remove each token's mean over the frames, and scale what is left to unit size
components: null  # standardise, and keep this many principal components of each token

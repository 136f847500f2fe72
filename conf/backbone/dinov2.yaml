# pfp: backbone/dinov2
# A frozen network's patch tokens, and one token for the vectors. Each frame is resized whole.
name: frozen
# A DINOv2 (with or without registers), DINOv3, SigLIP, V-JEPA 2, ViT or ResNet.
source: facebook/dinov2-small  # a Hugging Face name, or a folder with model.safetensors, config.json and a preprocessor config
revision: null  # null: the newest
tokens: patch  # or cls, the class token; or the patches' mean, as for a ResNet
resolution: 224  # a multiple of its patch size
pixel_range: null  # [black,white], such as DINO-WM's [-1,1]. null: standardised as the source's own config says
# Encode each frame of the run's episodes once, into the cache, in fp16. Another tokens, grid, components or choice of
# episodes encodes nothing again. task.mirror caches the mirrored frames too, which doubles the time.
cache: true  # false: encode every batch, which allows augmentation
cache_precision: fp32  # bf16, or auto: bf16 where the CPU or GPU has it, which encodes about twice as fast. Acting encodes in fp32
grid: null  # average-pool the patch tokens to this many a side, so that a high resolution costs the policy no more
standardize: false  # centre each token over the training frames, and scale to unit variance. Most of a raw token is the same in all
components: null  # standardise, and keep this many PCA components of each token, fitted to 1,024 training frames

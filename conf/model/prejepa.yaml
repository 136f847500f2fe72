# pfp: model/prejepa
# DINO-WM without the decoder, and with a wider, gated predictor.
defaults:
  - dino_wm

use_decoder: false
repeats: {action: 6}
predictor: {width: 128, layers: 3, head_size: 32, mlp_size: 256, gated: true}

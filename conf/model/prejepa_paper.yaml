# pfp: model/prejepa_paper
defaults:
  - dino_wm_paper

use_decoder: false

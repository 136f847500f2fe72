defaults:
  - dino_wm_paper

use_decoder: false

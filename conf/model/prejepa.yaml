defaults:
  - dino_wm

use_decoder: false

name: two_buttons
demos: 1000
image_size: null
sentences: [Press the red button., Press the blue button.]

name: residual_world
width: 64

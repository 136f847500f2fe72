# pfp: task/aloha
# A null is what the dataset says, or else the usual value in brackets.
name: aloha
scene: null  # or insertion (transfer_cube)
demos: 50  # scripted, and collected on first use, unless data_path is given
cameras: null  # for obs_mode=rgb. Also angle, front_close, left_pillar, right_pillar, left_wrist, right_wrist ([top])
image_size: null  # a side, or [height,width] ([120,160])
render: null  # stock, or fast: without shadows, reflections or multisampling (stock for others' images, else fast)

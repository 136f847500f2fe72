# pfp: task/lift
# A null is what the dataset was recorded with, or else the usual value in brackets.
name: lift
demos: 100  # scripted, and collected on first use, unless data_path is given
cloud_cameras: null  # fused into the cloud: any of front, side and wrist (Lift: front; Can and Square: all)
cloud_source: null  # rays, or depth, which has colours and needs OpenGL (rays, unless dataset.use_pc_color)
other_scene_cloud: false  # a control: the cloud shows the object of another scene
cameras: null  # for obs_mode=rgb ([agentview,robot0_eye_in_hand])
image_size: null  # a side, or [height,width] (84)
render: null  # stock, or fast: without shadows, reflections or multisampling (fast)

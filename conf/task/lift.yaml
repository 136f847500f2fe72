name: lift
demos: 100  # scripted, and collected on first use, unless data_path is given
cloud_cameras: [front]  # fused into the cloud: any of front, side and wrist
other_scene_cloud: false  # a control: the cloud shows the cube of another scene

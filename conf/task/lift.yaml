name: lift
demos: 100  # scripted, and collected on first use, unless data_path is given
other_scene_cloud: false  # a control: the cloud shows the cube of another scene

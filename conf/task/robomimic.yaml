# pfp: task/robomimic
# The simulator in data_path's env_args. A null is what the file says, or else the usual value in brackets.
name: robomimic
actions: null  # delta, or absolute, to which deltas are converted
horizon: null  # steps in an episode (robomimic's for the task)
cameras: null  # for obs_mode=rgb ([agentview,robot0_eye_in_hand])
image_size: null  # a side, or [height,width] (84)
render: null  # stock, or fast: without shadows, reflections or multisampling (stock for others' images, else fast)
cloud_cameras: null  # for obs_mode=pcd ([agentview,robot0_eye_in_hand])
workspace: null  # the cloud's box, [lowest x,y,z, highest x,y,z] (30 cm above the table)
env_name: null  # without data_path, record scripted demonstrations in Lift, PickPlaceCan or NutAssemblySquare
demos: 100

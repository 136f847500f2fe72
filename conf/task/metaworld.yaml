# pfp: task/metaworld
# A null is what the dataset says, or else the usual value in brackets.
name: metaworld
tasks: null  # mt50, a name such as pick-place, or a [list]. The episodes take them in turn (mt10)
instructions: {}  # other sentences for some tasks, as in task.instructions.push="Shove the puck to the goal."
demos: 50  # of each task: scripted, and collected on first use, unless data_path is given
cameras: null  # for obs_mode=rgb. Also corner, corner3, topview, behindGripper, gripperPOV ([corner2])
image_size: null  # a side, or [height,width] (128)
render: null  # stock, or fast: without shadows, reflections or multisampling (stock for others' images, else fast)

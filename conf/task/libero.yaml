# pfp: task/libero
# It needs a venv of its own: `make libero`.
name: libero
suite: null  # libero_spatial, libero_object, libero_goal, libero_10 or libero_90. null: the dataset's tasks
tasks: null  # their names. With a suite too: those that are in it, or else all of it
image_size: null  # a side. null: the dataset's, or else 128
settling_steps: 20  # of no motion, after each start
horizon: 600
goals_from: null  # the dataset whose episodes end in the tasks' goal images. null: the one trained on

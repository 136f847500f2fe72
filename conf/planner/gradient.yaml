# pfp: planner/gradient
# Adam on the actions, through the world model.
name: gradient
samples: 4  # restarts
iterations: 20
spread: 1.0  # the std of those starts, in units of the training actions' own
rate: 0.3  # the learning rate, which falls linearly to zero

# pfp: planner/mppi
# Model predictive path integral control: a softmax-weighted mean of the samples.
name: mppi
samples: 64
iterations: 4
spread: 1.0  # the initial std, in units of the training actions' own. It falls linearly over the iterations
temperature: 0.25  # of the softmax, in units of the std of the samples' costs

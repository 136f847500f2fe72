# pfp: planner/mppi
name: mppi
samples: 64
iterations: 4
spread: 1.0
temperature: 0.25  # in units of the spread of the samples' costs

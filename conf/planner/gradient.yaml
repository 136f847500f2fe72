# pfp: planner/gradient
name: gradient
samples: 4  # starts
iterations: 20
spread: 1.0
rate: 0.3

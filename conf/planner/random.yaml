# pfp: planner/random
name: random  # the baseline
spread: 1.0

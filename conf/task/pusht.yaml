# pfp: task/pusht
name: pusht
mirror: false  # reflect half of the training samples across the goal's axis

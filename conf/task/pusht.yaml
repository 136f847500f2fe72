# pfp: task/pusht
name: pusht
mirror: false  # reflect half of the training samples across the goal's axis
image_size: null  # a side. Demonstrations of another size are drawn again from their states. null: the dataset's
horizon: 300  # steps in an episode
stop_at_success: true  # false plays them all, so the block may leave the goal again before its final coverage is taken
legacy_start: true  # place a seed's block and then turn it, as Diffusion Policy does. false: turn it first

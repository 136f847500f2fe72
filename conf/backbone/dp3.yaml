# pfp: backbone/dp3
name: dp3
widths: [64, 128, 256]  # of the MLP on each point
size: 64  # of a cloud's features
state_size: 64  # of the vectors' features. null: they pass as they are

# pfp: backbone/plan_view
name: plan_view
widths: [32, 64]  # of the PointNet's MLP on each point
octaves: 3  # of sines and cosines of each coordinate, for that MLP
cells: 32  # a side of the picture from above
reach: 2.2  # of that picture from the clouds' centre, in units of their spread
keypoints: 16  # that are found in it

# pfp: task/cube
name: cube
demos: 150  # scripted, and collected on first use, unless data_path is given
image_size: null  # a side. null: the dataset's, or else 224

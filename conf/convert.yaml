# Copies a dataset to another format. Values stay as they are, except that robomimic gets images as uint8.

defaults:
  - command
  - _self_

data_path: ???
out: ???  # a new NAME.zarr (a replay buffer) or NAME.hdf5 (robomimic)
keep: null  # the columns to copy. null: all that hold numbers
dataset:
  columns: {}  # NEW=STORED renames a column, and NEW=[A,B] joins some
  filter_key: null  # robomimic: copy only the demos in mask/KEY
  flip_images: null  # robomimic, LIBERO: images are stored upside down. null: as the file says
  allow_missing_chunks: false  # zarr: read an absent chunk as the fill value

# pfp: inspect
# Lists a dataset's episodes, columns and ranges, draws what a network would receive, and warns of faults.

defaults:
  - command
  - data
  - _self_
  - task: null

task: {}  # if none is named: the one that the data was collected in, else real
out: null  # a folder for the pictures. null: a new one under ckpt/inspect/

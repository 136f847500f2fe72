# pfp: check
# Replays a dataset's episodes in a task's simulator. Exits with 1 if they do not agree.

defaults:
  - command
  - data
  - _self_
  - task: null

task: {}  # if none is named: the one that the data was collected in
episodes: 10  # how many are replayed, evenly spaced

# pfp: inspect
# Lists a dataset's episodes, columns and ranges, warns of faults, and writes a page that plays the episodes.

defaults:
  - command
  - data
  - _self_
  - task: null

task: {}  # if none is named: the one that the data was collected in, else real
out: null  # a folder for the page and the pictures. null: a new one under ckpt/inspect/
page:
  enabled: true
  seconds: 30  # to spend on writing episodes. The table lists the others too. null: no limit
  megabytes: 1000  # likewise
  link_videos: true  # play the dataset's own videos where a browser can. false: make small copies, which can be moved
  predicted_episodes: 5  # with a policy: so many validation episodes, and as many others. null: all

# A policy, whose predicted chunks the page draws. With a run, the data keys default to that run's.
run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder or a bundle
model: {}  # changes that need no retraining, such as model.steps=4
device: auto  # cpu, cuda or mps

# pfp: suite/metaworld_clouds
# Meta-World's 50 tasks from a point cloud, with one policy and 10 scripted demonstrations for each.
overrides: [task=metaworld, obs_mode=pcd, task.demos=10, dataset.train_fraction=1, rollout.episodes=0, rollout.final_episodes=20, rollout.max_steps=200]
task_key: task.tasks
tuning_tasks: [button-press-wall, dial-turn, handle-pull, lever-pull, basketball, bin-picking, coffee-push, peg-insert-side, pick-place, push, disassemble, stick-push]
published_by: DP3
published_note: From Table XVIII of Ze et al., 2024 (arXiv 2403.03954), where a score is the mean of the best five of a run's evaluations, over three seeds.
published:  # successes, in percent
  assembly: 99
  basketball: 98
  bin-picking: 34
  box-close: 42
  button-press: 100
  button-press-topdown: 100
  button-press-topdown-wall: 99
  button-press-wall: 99
  coffee-button: 100
  coffee-pull: 87
  coffee-push: 94
  dial-turn: 66
  disassemble: 69
  door-close: 100
  door-lock: 98
  door-open: 99
  door-unlock: 100
  drawer-close: 100
  drawer-open: 100
  faucet-close: 100
  faucet-open: 100
  hammer: 76
  hand-insert: 14
  handle-press: 100
  handle-press-side: 100
  handle-pull: 53
  handle-pull-side: 85
  lever-pull: 79
  peg-insert-side: 69
  peg-unplug-side: 75
  pick-out-of-hole: 14
  pick-place: 12
  pick-place-wall: 35
  plate-slide: 100
  plate-slide-back: 99
  plate-slide-back-side: 100
  plate-slide-side: 100
  push: 51
  push-back: 0
  push-wall: 49
  reach: 24
  reach-wall: 68
  shelf-place: 17
  soccer: 18
  stick-pull: 27
  stick-push: 97
  sweep: 96
  sweep-into: 15
  window-close: 100
  window-open: 100

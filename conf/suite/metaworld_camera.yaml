# pfp: suite/metaworld_camera
# The 22 tasks of Meta-World that are not easy, from one camera, with one policy and 10 scripted demonstrations for each.
overrides: [task=metaworld, obs_mode=rgb, task.demos=10, dataset.train_fraction=1, rollout.episodes=0, rollout.final_episodes=20, rollout.max_steps=200]
task_key: task.tasks
tuning_tasks: [basketball, bin-picking, coffee-push, peg-insert-side, pick-place, push, disassemble, stick-push]
published_by: Diffusion Policy
published_note: From Table XVIII of Ze et al., 2024 (arXiv 2403.03954), where a score is the mean of the best five of a run's evaluations, over three seeds.
published:  # successes, in percent
  assembly: 15
  basketball: 85
  bin-picking: 15
  box-close: 30
  coffee-pull: 34
  coffee-push: 67
  disassemble: 43
  hammer: 15
  hand-insert: 9
  peg-insert-side: 34
  pick-out-of-hole: 0
  pick-place: 0
  pick-place-wall: 5
  push: 30
  push-back: 0
  push-wall: 20
  shelf-place: 11
  soccer: 14
  stick-pull: 11
  stick-push: 63
  sweep: 18
  sweep-into: 10

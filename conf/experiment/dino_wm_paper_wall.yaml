# @package _global_
# pfp: experiment/dino_wm_paper_wall
# DINO-WM's own settings for the wall, for a GPU. Score not reproduced.
defaults:
  - dino_wm_paper
  - override /task: wall
  - override /planner: cem_paper

planner:
  iterations: 10
n_obs_steps: 1
protocol:  # DINO-WM's two rooms. It replans until it succeeds, which is cut off here after ten plans.
  task:
    demos: 1920
    demo_steps: 50
    hard_goals: false
    other_room: true
    horizon: 250
    goal_check_interval: 25  # the end of each plan
    stop_at_goal: true

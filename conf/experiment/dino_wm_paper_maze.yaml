# @package _global_
# pfp: experiment/dino_wm_paper_maze
# DINO-WM's own settings for the maze, for a GPU. Score not reproduced.
defaults:
  - dino_wm_paper
  - override /task: point_maze
  - override /planner: cem_paper

planner:
  iterations: 10
  proprio_weight: 0.0
protocol:  # DINO-WM's maze. It replans until it succeeds, which is cut off here after ten plans.
  task:
    demos: 2000
    demo_steps: 100
    hard_goals: false
    horizon: 250
    goal_check_interval: 25  # the end of each plan
    stop_at_goal: true

# @package _global_
# Square from the fused clouds of three cameras.
defaults:
  - override /task: square

task:
  demos: 150
max_duration: 14000ba
rollout:
  interval: 1dur

# @package _global_
# Can from the fused clouds of three cameras.
defaults:
  - override /task: can

task:
  demos: 80
max_duration: 7000ba
rollout:
  interval: 1dur

# @package _global_
# pfp: experiment/aloha_flow
# ALOHA from the top camera, by the general recipe. task.scene=insertion gives the other task.
defaults:
  - override /task: aloha

obs_mode: rgb

"""Simulators as gymnasium envs, their scripted experts, and the workers that run them."""

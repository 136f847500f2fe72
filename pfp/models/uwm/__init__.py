"""The Unified World Model: one network that denoises actions and future frames."""

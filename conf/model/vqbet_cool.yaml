# pfp: model/vqbet_cool
# A lower temperature, so that unlikely codes are rarely sampled.
defaults:
  - vqbet

temperature: 0.4

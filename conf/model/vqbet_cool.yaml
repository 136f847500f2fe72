# pfp: model/vqbet_cool
defaults:
  - vqbet

temperature: 0.4

defaults:
  - vqbet_narrow

temperature: 0.4

defaults:
  - vqbet

temperature: 0.4

"""Any of LeRobot's policies, with its own networks, preprocessing and optimizer, inside pfp's trainer."""

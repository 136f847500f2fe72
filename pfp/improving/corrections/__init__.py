"""`method=corrections`: an operator or a scripted expert takes over, and the policy trains on that."""

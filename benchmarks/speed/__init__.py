"""Time and memory, alone and beside peers."""

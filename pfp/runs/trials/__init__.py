"""What a trial on a robot leaves on disk, and what that shows. The command, the reports and the model card share it."""

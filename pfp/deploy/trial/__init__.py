"""`pfp trial`: a blind comparison of policies on a robot, played by the loop of `pfp run`."""

"""`pfp improve`: rounds of playing a policy, correcting it, and training on the corrections."""

# pfp: backbone/state
# The normalised vectors themselves.
name: state

# pfp: backbone/state
name: state

# pfp: task/blockpush
defaults:
  - cube

name: blockpush
demos: 300

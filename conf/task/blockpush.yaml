defaults:
  - cube

name: blockpush
demos: 300

defaults:
  - cube

name: blockpush
demos: 400

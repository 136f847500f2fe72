name: real

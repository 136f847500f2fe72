name: regression
width: 128

name: foresight
width: 128
future_weight: 0.5

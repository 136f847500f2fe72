name: state

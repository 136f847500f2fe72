"""Between raw values and what a network reads or writes."""

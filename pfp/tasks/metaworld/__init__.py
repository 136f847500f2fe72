"""The fifty tasks of Meta-World (Yu et al., 2019), for a Sawyer arm."""

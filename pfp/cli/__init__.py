"""The commands, one thin module each. With `pfp.api`, the only code that knows Hydra or reads YAML."""

"""`pfp import`: other projects' checkpoints as bundles. Each source is a module whose `convert` gives an `Imported`."""

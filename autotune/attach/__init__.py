"""How a trainer is watched. This runs inside the trainer, on the standard library alone."""

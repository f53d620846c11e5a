"""One measurement: starting, watching and ending a trainer's processes."""

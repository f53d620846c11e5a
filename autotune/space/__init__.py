"""The space file: its keys, how it is read, and the knobs, rules and objectives that it defines."""

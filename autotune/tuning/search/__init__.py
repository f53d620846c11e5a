"""``autotune search``: finds the best config, and confirms it against the baseline."""

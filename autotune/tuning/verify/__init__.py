"""``autotune verify``: trains a search's finalists for real, and compares their learning."""

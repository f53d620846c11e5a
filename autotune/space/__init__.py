"""What to search: the space file, its knobs and its expressions."""

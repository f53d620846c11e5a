"""Finds the knobs of a bare command, and writes the space file that a search of it needs."""

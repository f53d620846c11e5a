"""Findings about the runs of one config. A search reuses them for its baseline and its pick."""

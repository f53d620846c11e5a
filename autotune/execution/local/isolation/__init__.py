"""Keeps a run's writes out of the user's project: under an overlay, or else in a private copy."""

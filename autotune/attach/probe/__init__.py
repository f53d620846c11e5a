"""Counts the work of an unmodified script from inside it. ``startup/`` loads this."""

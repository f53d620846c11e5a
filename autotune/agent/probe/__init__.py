"""Counts the work of an unmodified script from inside it. The adapters share these parts."""

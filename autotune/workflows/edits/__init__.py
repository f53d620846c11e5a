"""Finds the edits with which a script does by itself what overrides do, and tries them."""

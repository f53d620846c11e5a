"""Turns a bare command into a space file, and searches that."""

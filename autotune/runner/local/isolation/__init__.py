"""Keeps a run from changing the user's files.

Its writes go to an overlay or to a private copy, and a guard stops those that would get past.
"""

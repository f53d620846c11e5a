"""Runs in a trial's processes, to isolate their writes and to record which files they use."""

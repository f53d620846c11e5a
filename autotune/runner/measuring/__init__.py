"""Turns a run's readings into figures, and decides when the run has been measured."""

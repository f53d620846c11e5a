"""Turns what the agent's profiler wrote into a diagnosed run's ``Profile``."""

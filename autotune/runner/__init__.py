"""Runs the tasks that a workflow plans, and turns each run into a measurement."""

"""The search for the least time to a target return."""

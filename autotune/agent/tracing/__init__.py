"""Finds and counts the env steps and updates inside JAX's traced programs, its jaxprs."""

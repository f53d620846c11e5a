"""Numerical methods. They take and return numbers, and know nothing of trials or trainers."""

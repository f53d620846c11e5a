"""Findings that need a search's many trials."""

"""The search: ``pipeline`` has its stages in order, and ``result`` what their runs show."""

"""The run folder. ``run.json`` and ``measurements.jsonl`` are its only source of truth."""

"""What the measurements say about a trainer. Thresholds are named, beside their reasons."""

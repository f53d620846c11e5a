"""Read-only sensors of the host and its GPUs."""

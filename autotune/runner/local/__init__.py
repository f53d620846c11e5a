"""The backend for this machine: it starts, watches and ends a trainer's processes."""

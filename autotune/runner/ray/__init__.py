"""The backend for a Ray cluster. Each node runs a local backend of its own."""

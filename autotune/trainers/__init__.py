"""The built-in trainers. They load by import path, like a user's function."""

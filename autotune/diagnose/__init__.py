"""``autotune diagnose``: watches one config train, and says what limits it."""

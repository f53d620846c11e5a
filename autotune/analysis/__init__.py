"""Pure functions of measurements."""

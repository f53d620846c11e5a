"""Everything that runs inside a trainer's process. It uses only Python 3.9's standard library."""

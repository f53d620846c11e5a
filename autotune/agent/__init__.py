"""Everything that runs inside a trainer's process. It uses only Python 3.8's standard library."""

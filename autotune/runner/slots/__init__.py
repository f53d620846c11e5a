"""The backend for ``--jobs``, which runs learning runs side by side on slots of this machine."""

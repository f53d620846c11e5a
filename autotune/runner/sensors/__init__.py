"""Reads the CPUs, the RAM and the GPUs. Nothing here changes the machine."""

"""Notes the libraries whose thread pools OpenMP's variables do not limit."""

from types import ModuleType

from .notes import note


def attach(module: ModuleType) -> None:
    note("library", name=module.__name__)

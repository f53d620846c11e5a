"""What is wrong with a request, and where in it."""

KeyPath = tuple[str | int, ...]


class Problem(ValueError):
    """``message`` reads on from the name of the key. The loader adds the file and the line."""

    def __init__(self, message: str, *path: str | int, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.path: KeyPath = path
        self.line = line

    def under(self, *parents: str | int) -> "Problem":
        return Problem(self.message, *parents, *self.path, line=self.line)


def shown(value: object) -> str:
    """A value, short enough for an error message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."

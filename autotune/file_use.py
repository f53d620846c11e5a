"""The stored record of what one run did with files."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FileUse:
    """A path is relative to the working folder if one project holds both. Long lists are cut."""

    # The digests of the user's files that it loaded, but for those that an earlier run has stored.
    loaded: dict[str, str] = field(default_factory=dict)
    checkpoints: tuple[str, ...] = ()  # saved state that existed before the run, and that it read
    created: tuple[str, ...] = ()  # with isolation, only in its view of the files
    changed: tuple[str, ...] = ()  # likewise, for the files that existed before the run
    refused: tuple[str, ...] = ()  # writes that could not be isolated, and were made to fail
    # The new digests of files that earlier runs loaded, and that something else has changed since.
    rewritten: dict[str, str] = field(default_factory=dict)
    isolated: bool = False
    kept_bytes: int = 0  # of its writes, which were moved to the run folder

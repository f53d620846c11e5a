"""Takes the secrets out of a ``run.json`` from format 1, which stored them as they were given."""

from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from autotune.config.request import Request
from autotune.config.secret_keys import secrets_of, without_secrets
from autotune.store.run import Header, Revision


def stored_secrets(header: Header) -> dict[str, str]:
    """The secrets that the header holds in the clear, by name."""
    return {name: own for rev in header.history for name, own in _hidden(rev)[1].items()}


def without_stored_secrets(header: Header, trainer_name: str) -> Header:
    """Changes nothing unless the user's files still hold the secrets, which verify and run need."""
    needed, texts = _hidden(header.history[-1])[1].values(), []
    config = header.request.get("config_file") or {}
    for name in filter(None, (header.space_file, config.get("path"))):
        path = Path(header.absolute_workdir or "", name)
        texts.append(path.read_text(errors="replace") if path.is_file() else "")
    if not stored_secrets(header) or not all(any(own in t for t in texts) for own in needed):
        return header
    history = tuple(_hidden(revision)[0] for revision in header.history)
    return replace(header, history=history, trainer=replace(header.trainer, name=trainer_name))


def _hidden(revision: Revision) -> tuple[Revision, dict[str, str]]:
    try:
        request = Request.model_validate(revision.request)
    except ValidationError:
        return revision, {}
    hidden = without_secrets(request)
    if hidden == request:
        return revision, {}
    return replace(revision, request=hidden.model_dump()), secrets_of(hidden).values

"""Takes out of ``run.json`` the secrets that an earlier release stored as they were given.

Where no file of the user's has them any more, they move to a private file outside the run folder.
"""

import json
import secrets
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from autotune.space.experiment import target_of
from autotune.space.request import Request
from autotune.space.secret_keys import respelled, secrets_of, without_secrets
from autotune.store.disk import write_atomically, writing
from autotune.store.run import Header, Revision, saved_secrets_path


def without_stored_secrets(header: Header, given: Request | None = None) -> Header:
    """The header with its secrets hidden, and spelled as in the ``given`` request."""
    history = tuple(_hidden(revision, given) for revision in header.history)
    request, trainer = Request.model_validate(history[-1].request), header.trainer
    if request.command:
        trainer = replace(trainer, name=target_of(request).name)
    return replace(header, history=history, trainer=trainer)


def saving_secrets(old: Header, new: Header) -> Header:
    """``new``, once the secrets of which ``old`` has the only copy are in a private file."""
    stored = Request.model_validate(old.request)
    if without_secrets(stored) == stored:
        return new
    request = Request.model_validate(new.request)
    values, config, texts = secrets_of(request).values, request.config_file, []
    for name in filter(None, (new.space_file, config.path if config else None)):
        file = Path(new.absolute_workdir or "", name)
        texts.append(file.read_text(errors="replace") if file.is_file() else "")
    if all(any(value in text for text in texts) for value in values.values()):
        return new
    path = saved_secrets_path(secrets.token_hex(8))
    with writing(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, json.dumps(values, indent=1) + "\n", mode=0o600)
    return replace(new, saved_secrets=path.stem)


def _hidden(revision: Revision, given: Request | None) -> Revision:
    try:
        request = Request.model_validate(revision.request)
    except ValidationError:
        return revision
    hidden = respelled(request, given) if given else without_secrets(request)
    return revision if hidden == request else replace(revision, request=hidden.model_dump())

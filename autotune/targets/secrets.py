"""Recognises API keys, tokens and passwords, and keeps them out of what is stored or shown.

A request holds ``<secret:NAME>`` in place of each. The value is known only to the process that read
it from the user's file, and otherwise comes from the environment variable NAME.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

MARKER = re.compile(r"<secret:(\w+)>")

# A shorter value could be part of any text, so it is hidden only where its name gives it away.
LEAST_TELLING_CHARS = 8

_PASSWORD = re.compile(r"(password|passwd|passphrase|_pwd|_pass|secret)$")
_CREDENTIAL = re.compile(
    r"(api|access|secret|private|auth|licen[cs]e|account|service|wandb|comet|neptune)_?key(_id)?$"
    r"|(api|access|auth|bearer|session|refresh|hf|hub|github|gh|gitlab|slack|bot|wandb)_?token$"
    r"|(credentials?|authorization)$"
)
# These also name what is no secret, as in obs_key and eos_token, so the value must look random.
_MAYBE_CREDENTIAL = re.compile(r"(key|token|auth|_pat|signature|_sig)$")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s_]{12,}|\S*[A-Za-z\d]{16}\S*|[a-z]{2,4}-\S{8,}")
_SHORT_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d]{8,}")
_NO_SECRET = re.compile(
    r"(?i)true|false|none|null|\$[{(].*|(\.\.?|~)/.*|.*\.(json|pem|txt|ya?ml|key)"
)
# A key in base64 may start with a slash too, but it has capitals in its first part.
_PATH = re.compile(r"/([a-z][a-z\d_.-]+|Users|Volumes)/[^+=]*")
_REFERENCE = re.compile(r"\$([A-Z_][A-Z\d_]*|[a-z_]+)?(/.*)?|\$[{(].*")

_VALUE = r"[^\s\"'&,;<>{}]+"
_BY_FORM = {
    "URL_PASSWORD": r"://[^\s/:@]*:([^\s/{}<>]+)@",
    "URL_TOKEN": r"https?://([\w-]{16,})@",
    "WEBHOOK": r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
    "BEARER_TOKEN": r"\bBearer ([\w.~+/=-]{8,})",
    "API_KEY": r"(?<![\w-])(sk-[\w-]{20,}|hf_[A-Za-z\d]{20,}|gh[pousr]_[A-Za-z\d]{20,}"
    r"|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}"
    r"|wandb_v1_\w{20,}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]+)",
}
# As in key=value, "key": "value" and --key value. The lookahead lets matches overlap.
_NAMED = re.compile(
    r"(?<![\w.-])(?=(?:(--?[\w.-]{1,80}) +(?!-)|([\w.-]{1,80})[\"']?[ \t]*[=:][ \t]*)"
    rf"(?:\"([^\"\\\n]+)\"|'([^'\n]+)'|({_VALUE})))"
)


def variable_name(name: str) -> str:
    """As in WANDB_KEY for --wandb-key, and API_KEY for apiKey."""
    words = re.findall(r"[A-Za-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return re.sub(r"^(?=\d|$)", "_", "_".join(words).upper())


def may_be_secret(name: str) -> bool:
    folded = f"_{variable_name(name).lower()}"
    return any(kind.search(folded) for kind in (_PASSWORD, _CREDENTIAL, _MAYBE_CREDENTIAL))


def is_secret(name: str, value: str) -> bool:
    folded = f"_{variable_name(name).lower()}"
    if not may_be_secret(name) or _NO_SECRET.fullmatch(value) or MARKER.search(value):
        return False
    if _PATH.fullmatch(value):
        return False
    if _PASSWORD.search(folded) and not folded.endswith("_pass"):
        return len(value) >= 4
    is_variable = name.isupper() and folded.endswith(("_token", "_pass"))
    if _CREDENTIAL.search(folded) or is_variable or name in ("--token", "-token"):
        return len(value) >= 6
    if folded.endswith(("token", "auth")) and _SHORT_TOKEN.fullmatch(value):
        return True
    return bool(_RANDOM.fullmatch(value)) and not _REFERENCE.fullmatch(value)


def secrets_in(text: str) -> Iterator[tuple[str, int, int]]:
    """A name for each secret in a text, with its start and end, in order and without overlap."""
    found = []
    for match in _NAMED.finditer(text):
        name, group = match[1] or match[2], match.lastindex or 0
        if is_secret(name, match[group]) and match[group] != "Bearer":
            found.append((variable_name(name), *match.span(group)))
    for name, pattern in _BY_FORM.items():
        found += [(name, *match.span(1)) for match in re.finditer(pattern, text)]
    markers, done = [match.span() for match in MARKER.finditer(text)], 0
    for name, start, end in sorted(found, key=lambda own: own[1]):
        is_marked = any(a < end and start < b for a, b in markers)
        if start >= done and not is_marked and not _REFERENCE.fullmatch(text[start:end]):
            done = end
            yield name, start, end


@dataclass
class Secrets:
    """What this process knows of one request's secrets and variables."""

    values: dict[str, str] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)  # the names that the request refers to
    secret_variables: set[str] = field(default_factory=set)  # those that stand where a secret would
    workdir: str | None = None

    def secret(self, name: str) -> str | None:
        return self.values.get(name) or os.environ.get(name) or None

    def variable(self, name: str) -> str | None:
        return self.workdir if name == "PWD" and self.workdir else os.environ.get(name)

    def is_secret_variable(self, name: str) -> bool:
        value = self.variable(name) or ""
        return name in self.secret_variables or is_secret(name, value) or any(secrets_in(value))

    def keep(self, name: str, value: str) -> str:
        """Returns the marker that stands for the value."""
        names = (f"{name}_{n}" if n > 1 else name for n in range(1, len(self.values) + 2))
        own = next((known for known, kept in self.values.items() if kept == value), None)
        own = own or next(free for free in names if free not in self.values)
        self.values[own] = value
        return f"<secret:{own}>"

    def hide(self, text: str) -> str:
        """A trainer's own words, such as the reason for a failure, fit to be stored and shared."""
        if not text:
            return text
        hidden = {
            value: f"${name}"
            for name, value in os.environ.items()
            if is_secret(name, value) or (name in self.variables and not value.startswith("/"))
            if len(value) >= LEAST_TELLING_CHARS
        }
        hidden |= {value: f"<secret:{name}>" for name, value in self.values.items()}
        for value in sorted(hidden, key=len, reverse=True):
            edge = r"\b" if len(value) < LEAST_TELLING_CHARS and value.isalnum() else ""
            text = re.sub(edge + re.escape(value) + edge, hidden[value], text)
            # A long reason is cut short, perhaps within a secret.
            for length in range(min(len(value), len(text)), 3, -1):
                if text.endswith(f"{value[:length]}..."):
                    text = f"{text[: -length - 3]}..."
        for name, start, end in reversed(list(secrets_in(text))):
            text = f"{text[:start]}<secret:{name}>{text[end:]}"
        return text

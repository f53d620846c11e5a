"""Recognises API keys, tokens and passwords by their names and by their forms."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

MARKER = re.compile(r"<secret:(\w+)>")

# A shorter value is a switch or a count, as in use_password: 1.
_LEAST_CHARS = 4

_CREDENTIAL = re.compile(
    r"(password|passwd|passphrase|_pwd|secret|credential|authorization|webhook(_url)?"
    r"|(api|access|secret|private|auth|licen[cs]e|account|service|wandb|comet|neptune)_?key(_id)?"
    r"|(api|access|auth|bearer|session|refresh|hf|hub|github|gh|gitlab|slack|bot|wandb)_?token"
    r")s?(_?\d+)?$|_cookie$"
)
# These also name what is no secret, as in obs_key and eos_token, so the value must look random.
_MAYBE_CREDENTIAL = re.compile(
    r"(key|token|auth|_pass|_pat|signature|_sig)s?(_?\d+)?$"
    r"|(password|(api|secret|access)_(key|token))_[a-z\d]+$"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s_]{12,}|\S*[A-Za-z\d]{16}\S*|[a-z]{2,4}-\S{8,}")
_SHORT_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d]{8,}|[\w.@-]+:[^\s/]+")
# A switch, a file, or the place from which the secret is taken.
_NO_SECRET = re.compile(
    r"(?i)true|false|none|null|\$\{.*\}.*|\$\(.*\)|(\.\.?|~)/.*|\S*\.(json|pem|txt|ya?ml|key)"
)
_CODE = re.compile(r"(os|args|self|cfg|config)[.\[]")  # as in a line that a traceback quotes
# A key in base64 may start with a slash too, but it has capitals in its first part.
_PATH = re.compile(r"/([a-z][a-z\d_.-]+|Users|Volumes)/[^+=]*")
_REFERENCE = re.compile(r"\$([A-Z_][A-Z\d_]*|[a-z_]+)?(/.*)?|\$[{(].*")

_BY_FORM = {
    name: re.compile(pattern, re.ASCII)
    for name, pattern in {
        "URL_PASSWORD": r"://[^\s/:@]*:([^\s/]+)@",
        "URL_TOKEN": r"https?://([\w-]{16,})@",
        "WEBHOOK": r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
        "BEARER_TOKEN": r"Bearer ([\w.~+/=-]{8,})",
        "PRIVATE_KEY": r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=:,\\]*"
        r"(?:-----END[A-Z ]*-----)?)",
        "API_KEY": r"(?<![\w-])(sk-[\w-]{20,}|hf_[A-Za-z\d]{20,}|gh[pousr]_[A-Za-z\d]{20,}"
        r"|github_pat_\w{20,}|glpat-[\w-]{20,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z\d]{16}"
        r"|AIza[\w-]{35}|wandb_v1_\w{20,}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]+)",
    }.items()
}

# A log is searched for the ends of such names, which is much quicker than trying every name.
_NAME_END = re.compile(
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|credential|auth(?:orization)?|cookie|key(?:[_-]?id)?"
    r"|token|pat|sig(?:nature)?)s?(?:\d+|[_-][a-z\d]{1,20})?(?![\w.-])",
    re.ASCII | re.IGNORECASE,
)
_MOST_CHARS_BEFORE = 160  # the end of a name, in which its start and its indent are looked for
# A name and the quote or bracket before it, for a text that is reversed from the name's end.
_NAME_BACKWARDS = re.compile(r"([\w.-]+)([\"']?\\*\(?)", re.ASCII)
_COLOUR = r"(?:\x1b\[[\d;]*m)*"
# As in key=value, "key": "value", environ["KEY"] = "value", a table's row, ("key", "value") and
# --key value. A table's bar is also spelled as its bytes are read from a log.
_SEPARATOR = re.compile(
    rf"{_COLOUR}(?P<closing>\\*[\"']\]?)?"
    r"(?P<sign>[ \t]*(?:=(?!=)|:)[ \t]*|[ \t]*(?:\||│|\xe2\x94\x82)[ \t]*|, ?(?:default=)?|[ \t]+)"
    rf"{_COLOUR}"
)
# A quote that is not closed on its line was cut short.
_QUOTED = re.compile(
    r"""[bru]?(?:("{3}|'{3})(?P<long>[\s\S]*?)(?:\1|\Z)|(\\+")(?P<escaped>.*?)(?:\3|$)"""
    r"""|"(?P<double>(?:[^"\\\n]|\\.)*)|'(?P<single>(?:[^'\\\n]|\\.|'')*))""",
    re.MULTILINE,
)
_BRACKETS = re.compile(r"\[([^\]]{0,2000})\]|\{([^}]{0,2000})\}")
_BLOCK_START = re.compile(r"(?:[|>][-+\d]*)?[ \t]*\r?\n")
_WORD = re.compile(r"(?:(?![,;][\w.-]+[=:])[^\s\x1b\0])*", re.ASCII)
_PHRASE = re.compile(r"(?:(?![,; ] ?(?:[\w.-]+(?::|=[^=\s])|--\w|\|))[^\r\n\x1b\0])*", re.ASCII)
_LINE = re.compile(r"[^\r\n\x1b\0]*")
_IN_QUERY = re.compile(r"[^\s&\"']*", re.ASCII)
_SCHEME = re.compile(r"(?:(?:Basic|Bearer|Digest|Token) +)?", re.IGNORECASE)


class Found(NamedTuple):
    name: str
    start: int
    end: int


@lru_cache(maxsize=4096)
def variable_name(name: str) -> str:
    """As in WANDB_KEY for --wandb-key, and API_KEY for apiKey."""
    words = re.findall(r"[A-Za-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return re.sub(r"^(?=\d|$)", "_", "_".join(words).upper())


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """True if whatever stands under this name is a secret, however it looks."""
    folded = f"_{variable_name(name).lower()}"
    is_variable = name.isupper() and folded.endswith(("_token", "_pass"))
    is_named = is_variable or name.lstrip("-") == "token" or bool(_CREDENTIAL.search(folded))
    return is_named and name != "PWD"


@lru_cache(maxsize=4096)
def may_be_secret(name: str) -> bool:
    return names_a_secret(name) or bool(_MAYBE_CREDENTIAL.search(f"_{variable_name(name).lower()}"))


def is_secret(name: str, value: str) -> bool:
    if not may_be_secret(name) or len(value) < _LEAST_CHARS or MARKER.search(value):
        return False
    if _NO_SECRET.fullmatch(value) or _PATH.fullmatch(value):
        return False
    if names_a_secret(name):
        return True
    if not variable_name(name).endswith(("KEY", "KEYS")) and _SHORT_TOKEN.fullmatch(value):
        return True
    if variable_name(name) == "PASS":
        return not value.isdigit()
    return bool(_RANDOM.fullmatch(value)) and not (
        _REFERENCE.fullmatch(value) or _is_id(value.strip("\"'"))
    )


def _is_id(value: str) -> bool:
    """True for a name that people made of words, as in lbforaging:Foraging-8x8-2p-3f-v3."""
    if not re.fullmatch(r"[\w:/.-]+", value):
        return bool(re.match(r"[A-Za-z_][\w.]+[(\[]", value))  # as in key = random.PRNGKey(0)
    if re.search(r"[-_]v\d{1,2}$", value):
        return True
    for part in re.findall(r"[A-Za-z\d]{7,}", value):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", part)
        # Random letters change case at about every second one, or else go on beyond any word.
        is_wordy = len(part) / len(words) >= 3.3 and max(map(len, words)) <= 14
        if not is_wordy or sum(map(str.isdigit, part)) > 3:
            return False
    return bool(re.search(r"[a-z]{3}", value))


def scheme_length(value: str) -> int:
    """The length of the `Basic ` or `Bearer ` before a credential, which is no part of it."""
    return _end(_SCHEME, value, 0)


def secrets_in(text: str, is_prose: bool = False) -> Iterator[Found]:
    """The secrets in a text, in order and without overlap.

    In a word of a command, a space ends the value of ``name=value``. In prose, such as a log, that
    value goes on to the next name.
    """
    found = [
        Found(name, *match.span(1))
        for name, pattern in _BY_FORM.items()
        for match in pattern.finditer(text)
        if not MARKER.search(match[0])
    ]
    done = 0
    for name_end in _NAME_END.finditer(text):
        if name_end.start() >= done and (named := _named_value(text, name_end.end(), is_prose)):
            found.append(named)
            done = named.end
    return merged(item for item in found if not _REFERENCE.fullmatch(text, item.start, item.end))


def merged(found: Iterable[Found]) -> Iterator[Found]:
    """Secrets that overlap become one, with the name of the first."""
    last = None
    for item in sorted(found, key=lambda item: item.start):
        if last and item.start < last.end:
            last = last._replace(end=max(last.end, item.end))
        else:
            yield from [last] if last else []
            last = item
    yield from [last] if last else []


def _named_value(text: str, name_end: int, is_prose: bool) -> Found | None:
    """The secret that follows the name which ends at this index, if there is one."""
    separator = _SEPARATOR.match(text, name_end)
    line = text[max(name_end - _MOST_CHARS_BEFORE, 0) : name_end].rpartition("\n")[2]
    if not separator or not (backwards := _NAME_BACKWARDS.match(line[::-1])):
        return None
    name, opening, before = backwards[1][::-1], backwards[2][::-1], line[: -backwards.end()]
    if not may_be_secret(name):
        return None
    sign, start, is_flag = separator["sign"].strip(), separator.end(), name.startswith("-")
    if text.endswith("<secret:", 0, start) or before.endswith("${"):
        return None
    if not sign and (not is_flag or text.startswith("--", start)):
        return None
    if sign.startswith(",") and not (separator["closing"] and (is_flag or "(" in opening)):
        return None
    if quoted := _QUOTED.match(text, start):
        start, end = quoted.span(quoted.lastgroup or 0)
    elif not sign.startswith(","):
        start, end = _unquoted_value(separator, name, opening, before, is_prose)
    else:
        return None
    start += scheme_length(text[start:end])
    return Found(variable_name(name), start, end) if is_secret(name, text[start:end]) else None


def _unquoted_value(
    separator: re.Match[str], name: str, opening: str, before: str, is_prose: bool
) -> tuple[int, int]:
    """The line has ``before``, an ``opening`` quote or none, the name and then the separator."""
    text, start, sign = separator.string, separator.end(), separator["sign"]
    start, is_sure = _end(_SCHEME, text, start), names_a_secret(name)
    # As in 'name: value', where the name and the value are within one pair of quotes.
    quote = "" if separator["closing"] else opening.lstrip("(")
    if ":" in sign and (block := _BLOCK_START.match(text, start)):
        indent = len(before) - len(before.lstrip(" "))
        lines = re.compile(rf"(?:(?: {{{indent + 1}}}| {{{indent}}}- )[^\n\0]*\n?)*")
        start, end = block.end(), _end(lines, text, block.end())
    elif (brackets := _BRACKETS.match(text, start)) and is_sure and is_prose:
        return brackets.span(brackets.lastindex or 0)
    elif before.endswith(("?", "&")) and sign == "=":
        end = _end(_IN_QUERY, text, start)
    elif not is_sure or not sign.strip() or (sign == "=" and not is_prose):
        end = _end(_WORD, text, start)
    else:
        end = _end(_PHRASE if not quote and (before.strip() or sign == "=") else _LINE, text, start)
    value = text[start:end]
    if _NO_SECRET.fullmatch(value.partition(" ")[0].rstrip(",")) or _CODE.match(value):
        return start, start
    value = value.partition(quote)[0] if quote else value
    if before.strip():  # these close what began before the name
        value = value.rstrip(",;)]} \t\n")
    return start + len(value) - len(value.lstrip(" ")), start + len(value.rstrip(" \t\r\n"))


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start

"""The lines of a script to change, so that it does by itself what a pick's overrides do."""

import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.agent.overrides.known import CLASS, MAKE_VEC_ENV, SWITCHES, VECTOR_ENVS
from autotune.agent.overrides.values import parts
from autotune.records import Measurement
from autotune.script_facts import CallArgument, Edit
from autotune.store.tried_edits import LineChange
from autotune.targets.loaded_files import is_installed

Changed = list[tuple[CallArgument, Any]]  # each argument with its new value


@dataclass(frozen=True)
class Patch:
    """A change, with what a person does to follow it."""

    change: LineChange
    replaced_lines: int  # from its line on. With none, its code goes after that line.
    imports: tuple[str, ...] = ()
    imports_end: int = 0


def changed_overrides(runs: Iterable[Measurement], overrides: Mapping[str, Any]) -> Changed:
    """Those that differ from what the script passes by itself."""
    seen = {a.key: a for m in runs if m.script for a in m.script.arguments}
    known = ((seen.get(key, CallArgument(key, None)), value) for key, value in overrides.items())
    return [(argument, value) for argument, value in known if value not in (None, argument.value)]


def why_no_edit(changed: Changed, workdir: Path) -> str:
    for argument, _ in changed:
        if not argument.file or is_installed(str(workdir / argument.file)):
            return "the lines to change are in an installed package"
        if not (argument.edit or argument.key in SWITCHES):
            return f"no single change at {argument.file}:{argument.line} sets {argument.key}"
    return ""


def patches(changed: Changed) -> list[Patch]:
    """In the order of their lines. ``why_no_edit`` must have found no reason."""
    by_call: dict[tuple[str, int, str, int], list[tuple[Edit, str]]] = defaultdict(list)
    switches: dict[tuple[str, int], list[str]] = defaultdict(list)
    for argument, value in changed:
        if argument.key in SWITCHES:
            switches[argument.file, argument.imports_end].append(SWITCHES[argument.key][1])
        elif edit := argument.edit:
            code = str(value) if parts(argument.key)[1] == CLASS else repr(value)
            call = argument.file, edit.first_line, edit.source, argument.imports_end
            by_call[call].append((edit, code))
    found = []
    for (file, line, source, imports_end), edits in by_call.items():
        count, imports = source.count("\n") + 1, tuple(_imports(edits))
        advice = "".join(f"add `{statement}` to the imports. Then " for statement in imports)
        advice += "change this line to:" if count == 1 else f"change these {count} lines to:"
        change = LineChange(file, line, advice, _edited(source, edits))
        found.append(Patch(change, count, imports, imports_end))
    for (file, line), codes in switches.items():
        advice = "after this line, add:" if line else "at its top, add:"
        found.append(Patch(LineChange(file, line, advice, "\n".join(codes)), 0))
    return sorted(found, key=lambda patch: (patch.change.file, patch.change.line))


def patched_files(found: Iterable[Patch], workdir: Path) -> dict[str, bytes]:
    """What the files hold once a person has followed the changes."""
    splices: dict[str, list[tuple[int, int, str]]] = defaultdict(list)  # start, end and new text
    for patch in found:
        change, start = patch.change, patch.change.line - bool(patch.replaced_lines)
        splices[change.file].append((start, start + patch.replaced_lines, change.code))
        splices[change.file] += [(patch.imports_end, patch.imports_end, s) for s in patch.imports]
    files = {}
    for name, own in splices.items():
        with tokenize.open(workdir / name) as file:
            lines, encoding = file.read().split("\n"), file.encoding
        for start, end, text in sorted(own, reverse=True):
            lines[start:end] = [text]
        files[name] = "\n".join(lines).encode(encoding, "backslashreplace")
    return files


def _edited(source: str, edits: list[tuple[Edit, str]]) -> str:
    for edit, code in sorted(edits, key=lambda own: own[0].start)[::-1]:
        source = source[: edit.start] + edit.before + code + edit.after + source[edit.end :]
    return source


def _imports(edits: list[tuple[Edit, str]]) -> Iterator[str]:
    for edit, code in edits:
        classes = (call for call in VECTOR_ENVS if call.endswith(f".{code}"))
        needed = MAKE_VEC_ENV if edit.before.startswith("make_vec_env(") else next(classes, None)
        if needed:
            module, _, name = needed.rpartition(".")
            yield f"from {module} import {name}"

"""The lines of a script to change, so that it does by itself what a pick's overrides do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from autotune.agent.overrides.known import CLASS, MAKE_VEC_ENV, SWITCHES, VECTOR_ENVS
from autotune.agent.overrides.values import parts
from autotune.script_facts import CallArgument, Edit
from autotune.store.run import Run

_CHOSEN_BY = {
    "DummyVecEnv": "make_vec_env(..., vec_env_cls=DummyVecEnv)",
    "SubprocVecEnv": "make_vec_env(..., vec_env_cls=SubprocVecEnv)",
    "SyncVectorEnv": 'make_vec(..., vectorization_mode="sync")',
    "AsyncVectorEnv": 'make_vec(..., vectorization_mode="async")',
}


@dataclass(frozen=True)
class LineChange:
    file: str
    line: int
    advice: str  # what to do there
    code: str = ""  # the new lines, if they are known

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file or "In the script"
        return f"{place}: {self.advice}" + "".join(f"\n    {c}" for c in self.code.splitlines())


def changed_overrides(run: Run, overrides: Mapping[str, Any]) -> list[tuple[CallArgument, Any]]:
    """Those that differ from what the script passes by itself, each with its new value."""
    seen = {a.key: a for m in run.measurements if m.script for a in m.script.arguments}
    known = ((seen.get(key, CallArgument(key, None)), value) for key, value in overrides.items())
    return [(argument, value) for argument, value in known if value not in (None, argument.value)]


def line_changes(run: Run, overrides: Mapping[str, Any]) -> list[LineChange]:
    by_call: dict[tuple[str, int, str], list[tuple[Edit, str]]] = defaultdict(list)
    switches: dict[tuple[str, int], list[str]] = defaultdict(list)
    changes = []
    for argument, value in changed_overrides(run, overrides):
        call, name, _ = parts(argument.key)
        if argument.key in SWITCHES:
            switches[argument.file, argument.line].append(SWITCHES[argument.key][1])
        elif edit := argument.edit:
            code = str(value) if name == CLASS else repr(value)
            by_call[argument.file, edit.first_line, edit.source].append((edit, code))
        else:
            advice = f"give {call.rpartition('.')[2]} {name}={value!r}."
            if name == CLASS:
                how = f", as {_CHOSEN_BY[value]} does" if value in _CHOSEN_BY else ""
                advice = f"use {value} in place of {argument.value}{how}."
            changes.append(LineChange(argument.file, argument.line, advice))
    for (file, line, source), edits in by_call.items():
        count = source.count("\n") + 1
        lines = "this line" if count == 1 else f"these {count} lines"
        imports = "".join(f"add `{own}` to the imports. Then " for own in _imports(edits))
        changes.append(
            LineChange(file, line, f"{imports}change {lines} to:", _edited(source, edits))
        )
    for (file, line), codes in switches.items():
        advice = "after this line, add:" if line else "at its top, add:"
        changes.append(LineChange(file, line, advice, "\n".join(codes)))
    return sorted(changes, key=lambda change: (change.file, change.line))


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

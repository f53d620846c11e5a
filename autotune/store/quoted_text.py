"""Hides the secrets in what a measurement quotes from the trainer's output and source."""

from dataclasses import replace

from autotune.records import Measurement, ProfileMeasurement
from autotune.script_facts import CallArgument, Edit, ScriptFacts
from autotune.targets.secret_forms import is_secret
from autotune.targets.secrets import Mask


def without_quoted_secrets(measurement: Measurement, mask: Mask) -> Measurement:
    if isinstance(measurement, ProfileMeasurement) and measurement.profile:
        measurement = replace(measurement, profile=measurement.profile.with_text(mask.hide))
    script = measurement.script and _hidden_facts(measurement.script, mask)
    return replace(measurement, reason=mask.hide(measurement.reason), script=script)


def _hidden_facts(facts: ScriptFacts, mask: Mask) -> ScriptFacts:
    settings = tuple(
        replace(setting, help=mask.hide(setting.help))
        for setting in facts.settings
        if not any(
            is_secret(setting.name, str(value))
            for value in (setting.value, setting.final_value, *setting.choices)
        )
    )
    arguments = tuple(_hidden_argument(argument, mask) for argument in facts.arguments)
    return replace(facts, settings=settings, arguments=arguments)


def _hidden_argument(argument: CallArgument, mask: Mask) -> CallArgument:
    value = argument.value
    if is_secret(argument.key.partition("@")[0], str(value)):
        value = None
    elif isinstance(value, str):
        value = mask.hide(value)
    return replace(argument, value=value, edit=argument.edit and _hidden_edit(argument.edit, mask))


def _hidden_edit(edit: Edit, mask: Mask) -> Edit | None:
    """None if the place of the value cannot be found again, as when it is within a secret."""
    source, before = mask.hide(edit.source), mask.hide(edit.source[: edit.start])
    replaced = edit.source[edit.start : edit.end]
    if not source.startswith(before + replaced):
        return None
    return replace(edit, source=source, start=len(before), end=len(before + replaced))

"""Names a script's own settings in advice about it."""

from collections.abc import Container

from autotune.records import SpeedMeasurement
from autotune.text import literal
from autotune.workflows.discover.candidates import find_candidates
from autotune.workflows.discover.quantities import roles_with_value
from autotune.workflows.discover.roles import Role


def own_settings(run: SpeedMeasurement, roles: Container[Role]) -> str:
    """As in "--num-envs, now 4". With no check made, its value must fit the run's figures."""
    for own in find_candidates(run):
        if own.role in roles and own.is_named and own.overwritten_with is None:
            fitting = roles_with_value(run, own.value)
            if own.role in fitting or own.role is Role.REPLAY_THREADS:
                place = f" at {own.place}" if own.place else ""
                return f"{own.label}{place}, now {literal(own.value)}"
    return ""

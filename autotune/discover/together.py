"""Explains one run in which several settings were changed, by the usual ways in which they act.

That saves a run for each. If no way fits, or several do, each setting needs a run of its own.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from autotune.discover.candidates import Candidate
from autotune.discover.quantities import (
    BATCH,
    CYCLE,
    ENVS,
    SAMPLES,
    SHOWN_BY,
    UPDATES,
    Quantities,
)
from autotune.space.roles import SAME_QUANTITY, Role

_Product = dict[Candidate, int]  # each setting's power
_TOLERANCE = 0.1


def one_for_each_quantity(candidates: Sequence[Candidate], seen: Quantities) -> list[Candidate]:
    if CYCLE not in seen:  # actors and a learner each go at their own pace
        candidates = [c for c in candidates if c.role in (Role.ENVS, Role.BATCH)]
    groups = ([c for c in candidates if c.role in roles] for roles in SAME_QUANTITY)
    return [group[0] for group in groups if group]


def explain(
    changes: Mapping[Candidate, float], before: Quantities, after: Quantities, held: Sequence[str]
) -> dict[Candidate, dict[str, float]] | None:
    """The power with which each quantity follows each setting. ``held`` names further ones."""
    seen = before.keys() & after.keys()
    by_role = {candidate.role: {candidate: 1} for candidate in changes}
    found: dict[str, _Product] = {}

    def fits(quantity: str, *ways: _Product) -> bool:
        ratio = after[quantity] / before[quantity] if quantity in seen else math.nan
        fitting = [
            way for way in ways if math.isclose(_ratio(way, changes), ratio, rel_tol=_TOLERANCE)
        ]
        found[quantity] = fitting[0] if fitting else {}
        return bool(fitting) and all(way == fitting[0] for way in fitting)

    if CYCLE not in before:
        if not all(fits(name, {}) for name in held if name in seen):
            return None
        direct = {candidate: SHOWN_BY[candidate.role] for candidate in changes}
        return {c: {name: 1} for c, name in direct.items() if fits(name, {c: 1})}
    envs = by_role.get(Role.ENVS, {})
    length = by_role.get(Role.ROLLOUT) or by_role.get(Role.FREQUENCY, {})
    if not (fits(ENVS, envs) and fits(CYCLE, length, _times(length, envs))):
        return None
    cycle, batches = found[CYCLE], [{}, found[CYCLE]]
    if Role.BATCH in by_role:
        batches = [by_role[Role.BATCH]]
    elif Role.MINIBATCHES in by_role:
        batches = [_over(cycle, by_role[Role.MINIBATCHES])]
    if not fits(BATCH, *batches):
        return None
    updates = (
        [_over({}, found[BATCH])] if before[BATCH] <= before[CYCLE] else [_over({}, cycle), {}]
    )
    for role, shared_by in ((Role.EPOCHS, found[BATCH]), (Role.UPDATES, cycle), (Role.RATIO, {})):
        updates = [_over(by_role[role], shared_by)] if role in by_role else updates
    if not fits(UPDATES, *updates):
        return None
    # A script counts env steps, cycles, steps of its vector env, or updates.
    ways: list[_Product] = [{}, cycle, envs, _over(cycle, envs), _over({}, found[UPDATES])]
    if not all(fits(name, *ways) for name in held if name in seen):
        return None
    found[SAMPLES] = _times(found[UPDATES], found[BATCH])
    return {
        candidate: {name: product.get(candidate, 0) for name, product in found.items()}
        for candidate in changes
    }


def _ratio(product: _Product, changes: Mapping[Candidate, float]) -> float:
    return math.prod((changes[c] / c.value) ** power for c, power in product.items())


def _times(one: _Product, other: _Product) -> _Product:
    powers = Counter(one)
    powers.update(other)
    return {candidate: power for candidate, power in powers.items() if power}


def _over(one: _Product, other: _Product) -> _Product:
    return _times(one, {candidate: -power for candidate, power in other.items()})

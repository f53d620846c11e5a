"""The phase that limits a trainer, if one does."""

from collections.abc import Iterator

from autotune.analysis.findings.cards import touched
from autotune.analysis.findings.finding import BOUND_BY, Finding
from autotune.analysis.phases import ACTING, LEARNING, OTHER, WAITING, Split, most_gain, split
from autotune.analysis.trials import Trial
from autotune.space.space import Space
from autotune.text import figure, percent, times

# A phase with this share costs as much as all others together.
BOUND_SHARE = 0.5
# A learner this busy is the limit, even beside actors that never pause.
_SATURATED_SHARE = 0.85
# Under this mean a card is mostly idle, which a reader will want explained.
_IDLE_GPU_PCT = 30.0

DOING = {
    "env": "stepping the envs",
    "inference": "choosing actions",
    "replay": "storing and sampling replay data",
    "learn": "gradient updates",
    OTHER: "code outside the timed phases",
}
_REMEDIES = {
    "env": "Step more envs at once, in processes or in a native vector env, or make the env "
    "cheaper. A faster GPU would not help.",
    "inference": "Step more envs at once, so that one pass of the network serves many steps.",
    "replay": "Sample ahead in threads (replay_threads), keep the data in preallocated arrays, or "
    "draw fewer and larger batches.",
    "learn": "Make fewer and larger updates on the same samples per env step, and check with "
    "verify that it still learns.",
}
_MORE_ACTORS = {
    "env": "Add actors while there are free cores, or make the env cheaper.",
    "inference": "Give each actor more envs, so that one pass of the network serves many steps, "
    "or add actors.",
}


def limiting_phase(shares: Split) -> str | None:
    """``OTHER`` where most of the time is in no timed phase."""
    if shares.learner is None:
        phase = max(shares.loop, key=shares.loop.__getitem__)
        return phase if shares.loop[phase] >= BOUND_SHARE else None
    learning, acting = 1 - shares.learner[WAITING], 1 - shares.loop[OTHER]
    # The probe cannot tell an actor's waiting from its inference.
    surely_acting = shares.loop.get("env", 0.0) if shares.by_probe else acting
    if learning >= max(BOUND_SHARE, min(surely_acting, _SATURATED_SHARE)):
        own = shares.learner
        return max(LEARNING, key=lambda name: own.get(name, 0.0))
    if acting >= BOUND_SHARE:
        return max(ACTING, key=lambda name: shares.loop.get(name, 0.0))
    return OTHER


def bottleneck(space: Space, trial: Trial, subject: str) -> Iterator[Finding]:
    """``subject`` names the trial at the start of a sentence."""
    shares = split(trial.runs)
    phase = limiting_phase(shares) if shares else None
    if shares is None or phase is None or phase == OTHER:
        return
    if shares.learner is None:
        evidence, remedy = _in_one_loop(shares.loop, phase, subject), _REMEDIES[phase]
    else:
        evidence = _side_by_side(shares.loop, shares.learner, phase, subject)
        remedy = _MORE_ACTORS.get(phase) or _REMEDIES[phase]
    if phase == "learn" and shares.by_probe and "replay" not in (shares.learner or shares.loop):
        evidence += " That includes drawing the batches, which this run could not tell apart."
    parts = (evidence, _on_the_gpu(space, trial, phase), remedy)
    yield Finding(BOUND_BY[phase], " ".join(filter(None, parts)))


def _in_one_loop(loop: dict[str, float], phase: str, subject: str) -> str:
    evidence = f"{subject} spends {percent(loop[phase])} of its time on {DOING[phase]}"
    if gain := most_gain(loop[phase]):
        rest = 1 / loop[phase]
        evidence += (
            f". Speeding up that alone can gain {times(gain)} at most, and speeding up only the "
            f"rest {times(rest)}"
        )
    return f"{evidence}."


def _side_by_side(
    actor: dict[str, float], learner: dict[str, float], phase: str, subject: str
) -> str:
    if phase in LEARNING:
        return (
            f"{subject} has a learner that spends {percent(learner[phase])} of its time on "
            f"{DOING[phase]}, and waits for the actors for {percent(learner[WAITING])}."
        )
    other = next(name for name in ACTING if name != phase)
    waits = f"that waits {percent(learner[WAITING])} of its time" if len(learner) > 1 else "fed"
    return (
        f"{subject} has a learner {waits} {'for' if len(learner) > 1 else 'by'} the actors. They "
        f"spend {percent(actor[phase])} of theirs on {DOING[phase]}, and "
        f"{percent(actor.get(other, 0.0))} on {DOING[other]}."
    )


def _on_the_gpu(space: Space, trial: Trial, phase: str) -> str:
    cards = touched(space, trial.runs[-1])
    util = max((card.util_pct for card in cards if card.util_pct is not None), default=None)
    if util is None or util >= _IDLE_GPU_PCT:
        return ""
    used = {card.uuid for card in cards}
    before = [gpu.util_before_pct for gpu in space.machine.gpus if gpu.uuid in used]
    load = max((pct for pct in before if pct is not None), default=None)
    reading = f"The {'busiest ' * (len(cards) > 1)}GPU shows {util:.0f}%"
    reading += "" if load is None else f" ({load:.0f}% before the run)"
    if phase == "learn":
        samples, updates = (
            trial.metrics.get(f"{name}_per_step") for name in ("samples", "updates")
        )
        batch = f" of {figure(samples / updates)} samples" if samples and updates else ""
        return f"{reading}: most of an update{batch} is spent on the CPU."
    return f"{reading}, which is to be expected: it has little to do meanwhile."

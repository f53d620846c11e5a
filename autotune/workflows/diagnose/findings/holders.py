"""Says which container takes the growing RAM, and whether it is a filling buffer or a leak."""

import math
import re
from dataclasses import dataclass, replace

from autotune.agent.profiler.memory import REVERB_TABLE
from autotune.records import GIB
from autotune.stack_profile import Holder, Profile, SourceLine
from autotune.text import size

# A holder must explain this part of the growth. Its size is an estimate.
_LEAST_PART = 0.25
_LEAST_RESERVED_BYTES = 2**26
_BUFFER_NAMES = re.compile(r"buffer|replay|memory|experience|transition|^rb$", re.IGNORECASE)
_TRANSITION_FIELDS = 4


@dataclass(frozen=True)
class Growing:
    holder: Holder
    bytes_per_step: float  # by its own size
    full_bytes: float  # infinite if nothing bounds it

    @property
    def is_leak(self) -> bool:
        """True if it keeps more than it shows, or has no bound and is no replay buffer."""
        holder = self.holder
        if holder.keeps_views or holder.keeps_graphs:
            return True
        is_buffer = _BUFFER_NAMES.search(holder.name) or holder.item_fields >= _TRANSITION_FIELDS
        return self.full_bytes == math.inf and not is_buffer

    @property
    def words(self) -> str:
        holder = self.holder
        at = f" ({holder.place.file}:{holder.place.line})" if holder.place else ""
        if holder.items is None:
            return (
                f"It is `{holder.name}`{at}, a buffer that is filling: its arrays take RAM only as "
                f"they are written, and {size(self.full_bytes)} when full."
            )
        what = f"It is held by the {holder.kind} `{holder.name}`{at}, with {holder.items:,} items"
        if holder.kind == "Tensor":
            what = f"It is held by the tensor `{holder.name}`{at}, with {holder.items:,} operations"
        if self.full_bytes < math.inf:
            what += f" of {holder.capacity:,}. That is a buffer that is filling, and takes"
            return f"{what} {size(self.full_bytes)} when full."
        return f"{what} and no limit." + (" That is a leak." if self.is_leak else "")

    @property
    def remedy(self) -> str:
        if self.holder.keeps_graphs:
            return "Its tensors keep their autograd graphs: store .item() or .detach() instead."
        if self.holder.keeps_views:
            return "Its arrays are slices, which keep far larger ones alive: store a .copy()."
        return "Keep only what is needed, as in a deque with a maxlen." if self.is_leak else ""


def growing_holder(profile: Profile, steps: float, bytes_per_step: float | None) -> Growing | None:
    """``bytes_per_step`` is the growth of the run's RAM, if that was clear."""
    candidates = [own for holder in profile.holders if (own := _growing(holder, steps))]
    if bytes_per_step is None:  # a short run may hide what a large buffer will take
        bounded = (own for own in candidates if GIB < own.full_bytes < math.inf)
        return max(bounded, key=lambda own: own.full_bytes, default=None)

    for own in candidates:
        if own.holder.kind == REVERB_TABLE:  # its size is known only from the growth of the run
            holder = replace(own.holder, bytes=round(bytes_per_step * steps))
            return _growing(holder, steps)

    def part(own: Growing) -> float:
        explained = own.bytes_per_step / bytes_per_step
        # What a graph has saved for its backward pass cannot be weighed.
        return max(explained, _LEAST_PART) if own.holder.keeps_graphs else explained

    return max((own for own in candidates if part(own) >= _LEAST_PART), key=part, default=None)


def holder_on(profile: Profile, line: SourceLine) -> Holder | None:
    """A container that the line names. Those that grow come first."""
    words = set(re.findall(r"\w+", line.code))
    named = (own for own in profile.holders if own.name.rpartition(".")[2] in words)
    return next((holder for holder in named if holder.items), None)


def indexes_a_deque(profile: Profile, line: SourceLine) -> bool:
    holder = holder_on(profile, line)
    if holder is None or holder.kind != "deque":
        return False
    name = re.escape(holder.name.rpartition(".")[2])
    return bool(re.search(rf"(sample|choices?)\([\w.]*{name}\b|{name}\[\s*[a-z]", line.code))


def _growing(holder: Holder, steps: float) -> Growing | None:
    if holder.items is None:
        is_filling = holder.reserved_bytes > max(1.05 * holder.bytes, _LEAST_RESERVED_BYTES)
        return Growing(holder, holder.bytes / steps, holder.reserved_bytes) if is_filling else None
    if not holder.has_grown:
        return None
    is_bounded = holder.capacity and holder.capacity >= holder.items
    full = holder.bytes * (holder.capacity or 0) / holder.items if is_bounded else math.inf
    return Growing(holder, holder.bytes / steps, full)

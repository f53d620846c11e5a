"""Shows a diagnosis the Reverb tables, whose memory lies outside Python, and its threads."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from ..notes import call_site
from ..probe import state
from ..profiler.thread_owners import REVERB, starts_threads


def attach(server: ModuleType) -> None:
    if not state.trial.profile:
        return
    from ..profiler import memory

    construct = server.Table.__init__

    @functools.wraps(construct)
    def constructed(table: Any, *arguments: Any, **keywords: Any) -> None:
        construct(table, *arguments, **keywords)
        site = call_site()

        def holder() -> memory.Holder:
            info = table.info
            made_at = (site["file"], site["line"]) if site else None
            facts = info.name, memory.REVERB_TABLE, 0, info.current_size, info.max_size
            return memory.Holder(*facts, made_at=made_at)

        memory.outside_python.append(holder)

    server.Table.__init__ = starts_threads(constructed, REVERB)
    server.Server.__init__ = starts_threads(server.Server.__init__, REVERB)

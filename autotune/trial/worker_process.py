"""The process that a trial runs in: loads the trainer and calls it with a config and a meter."""

import contextlib
import faulthandler
import importlib
import importlib.util
import json
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import FunctionType
from typing import Any, NoReturn

from autotune.attach.channel import trial_tally
from autotune.attach.imports import note_imports
from autotune.attach.meter import Meter
from autotune.attach.template import ORDER_FILE

PICKLE_FILE = "trainer.pickle"
STACK_DUMP_SIGNAL = signal.SIGUSR2


class FrozenConfig(dict[str, Any]):
    """Read-only, yet a dict to ``json`` and to pickle. ``copy()`` gives one that can change."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A trial's config is read-only. Change config.copy() instead.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenConfig, (dict(self),)


def main(folder: Path) -> NoReturn:
    """Ends without joining threads or running exit handlers, either of which can hang."""
    code = 1
    try:
        _run(folder)
        code = 0
    except SystemExit as request:
        if isinstance(request.code, int | None):
            code = request.code or 0
        if code:
            _print_traceback(request)  # or an earlier one, which was handled, would be the last
    except BaseException as error:
        _print_traceback(error)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(code)


def _run(folder: Path) -> None:
    faulthandler.enable()
    faulthandler.register(STACK_DUMP_SIGNAL)
    order = json.loads((folder / ORDER_FILE).read_text())
    tally = trial_tally(str(folder))
    train = _load(order, folder)
    note_imports(str(folder))
    train(FrozenConfig(order["config"]), Meter())
    tally.flush()


def real_run(order: dict[str, Any]) -> None:
    """Outside any search, for ``autotune run``."""
    train = _load(order, Path())
    try:
        train(FrozenConfig(order["config"]), Meter(order["steps"], order["seed"]))
    except KeyboardInterrupt:
        sys.exit(130)


def _load(order: dict[str, Any], folder: Path) -> Callable[..., object]:
    sys.argv = [order["file"] or order["name"]]
    if order["module"]:
        module = importlib.import_module(order["module"])
    elif order["file"]:
        name = Path(order["file"]).stem
        spec = importlib.util.spec_from_file_location(name, order["file"])
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(name, module)
        spec.loader.exec_module(module)
    else:
        ForkingPickler.reducer_override = _send_main_by_value  # type: ignore[method-assign]
        pickled: Callable[..., object] = pickle.loads((folder / PICKLE_FILE).read_bytes())
        return pickled
    named: Callable[..., object] = getattr(module, order["function"])
    return named


def _send_main_by_value(pickler: object, value: object) -> Any:
    """Let multiprocessing send what the caller's script defined, which no child can import."""
    if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented


def _print_traceback(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames, file=sys.__stderr__)

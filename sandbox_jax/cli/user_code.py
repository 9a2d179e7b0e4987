"""Load the function or class that a config names as `module:name`."""

import contextlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from sandbox_jax.core import messages
from sandbox_jax.sweeps.cluster import USER_MODULE_PREFIX


def named_callable(name: str, folder: Path, kind: str) -> Callable[..., Any]:
    """A module is looked for in `folder` first. `kind` is what a message calls the object."""
    module_name, _, own_name = (part.strip() for part in name.rpartition(":"))
    with running(name, folder):
        module = _imported(module_name, folder)
    own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
    messages.known(own_name, own, f"{kind} of {module_name},")
    return getattr(module, own_name)


def _imported(name: str, folder: Path) -> ModuleType:
    path = folder / Path(name if name.endswith(".py") else f"{name}.py").expanduser()
    if not name.endswith(".py") and not path.is_file():
        return importlib.import_module(name)
    # Under a name of its own, since a user's `game.py` or `random.py` must not clash with a loaded module.
    spec = importlib.util.spec_from_file_location(USER_MODULE_PREFIX + path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def running(name: str, folder: Path) -> Iterator[None]:
    """Let a user's code import its neighbours, and turn its failure into one message with the line."""
    home = folder.resolve()
    sys.path.append(str(home))
    try:
        yield
    except Exception as error:
        causes = filter(None, (error, error.__cause__))
        frames = [frame for cause in causes for frame in traceback.extract_tb(cause.__traceback__)]
        users = [
            frame
            for frame in frames
            if Path(frame.filename).is_file() and Path(frame.filename).resolve().parent == home
        ]
        line = f", line {users[-1].lineno} of {Path(users[-1].filename).name}" if users else ""
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise ValueError(f"In {name}{line}: {kind}{error}") from error
    finally:
        sys.path.remove(str(home))

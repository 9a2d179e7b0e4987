"""Write files so that nothing is lost: neither by a crash, nor by replacing what the user made."""

import contextlib
import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from sandbox_jax.core.disk import sync_folder

# Beside reports and figures: a line for each file written there, as `sha256sum` prints it.
LEDGER_FILE = ".sandbox_jax.sha256"

PathLike = str | os.PathLike[str]


def write_whole(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Write beside the file and rename, so that a kill or a full disk leaves the old file or the new one."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise _failed(path, error) from error
    sync_folder(path.parent)


def write_own(path: Path, content: bytes) -> Path:
    """Write in place of what `write_own` last left there. Beside anything else, take the name `stem-2` or the next."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    own = own_files(path.parent)
    target = next(each for each in itertools.chain([path], numbered) if each in own or not os.path.lexists(each))
    if target != path:
        logging.getLogger("sandbox_jax").warning(f"'{path}' is yours, or has been edited, so it stays: see '{target}'.")
    # The ledger comes first, so that no crash leaves a file that it does not know.
    ledger, line = path.parent / LEDGER_FILE, _line(target, content)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if line not in _lines(path.parent):
            with ledger.open("ab") as file:
                file.write(line + b"\n")
    except OSError as error:
        raise _failed(target, error) from error
    write_whole(target, lambda file: file.write(content))
    return target


def own_files(folder: Path) -> set[Path]:
    """The files that `write_own` wrote in a folder, and that still hold what it wrote."""
    lines = _lines(folder)
    names = {line.partition(b"  ")[2] for line in lines}
    named = [path for path in folder.glob("*") if os.fsencode(path.name) in names]
    return {
        path for path in named if path.is_file() and not path.is_symlink() and _line(path, path.read_bytes()) in lines
    }


def remove_own(folder: Path, patterns: Iterable[str], keep: Iterable[Path] = ()) -> None:
    for path in own_files(folder).difference(keep):
        if any(map(path.match, patterns)):
            path.unlink()


def _line(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + b"  " + os.fsencode(path.name)


def _lines(folder: Path) -> set[bytes]:
    ledger = folder / LEDGER_FILE
    return set(ledger.read_bytes().splitlines()) if ledger.is_file() else set()


def _failed(path: Path, error: OSError) -> OSError:
    return OSError(
        f"Cannot write '{path}': {error.strerror}. What was saved before is whole: "
        "once that is put right, run the same command again."
    )

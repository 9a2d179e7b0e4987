"""A sweep's folder. docs/saving.md gives the format."""

import contextlib
import errno
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import filelock
import xarray as xr

from sandbox_jax.storage import files, netcdf
from sandbox_jax.storage.files import PathLike
from sandbox_jax.storage.results import Results
from sandbox_jax.storage.rows import FORMAT_VERSION, Rows, RunName

RESULTS_FILE, OUTLINE_FILE, IDENTITY_FILE = "results.nc", "unfinished.nc", "sweep.json"
PIECES_FOLDER, CHECKPOINTS_FOLDER, FIGURES_FOLDER = "pieces", "checkpoints", "figures"
REPORT_FILE, TABLE_FILE = "report.html", "runs.csv"
# A folder may hold the user's own files too, so only these are ever read or removed. The runs come first.
_ROWS = "[0-9a-f]" * 20 + ".npz"
_OURS = (
    *(f"{kind}/{_ROWS}" for kind in (PIECES_FOLDER, CHECKPOINTS_FOLDER)),
    OUTLINE_FILE,
    RESULTS_FILE,
    IDENTITY_FILE,
)
# Of the files that are known to be the product's own, those that show a sweep.
FIGURE_PATTERNS = tuple(f"{kind}*.png" for kind in ("error", "statics", "mean_field", "episodes", "within_episode"))
_REPORT_PATTERNS = ("report*.html", "runs*.csv")
# Where a file system has no locks, a claim that is not renewed for this long has lapsed.
_LEASE_SECONDS = 20.0
HOW_TO_REPLACE = (
    "Choose another folder, or ask to replace it: --overwrite on the command line, overwrite=True in Python."
)


class DamagedFile(ValueError):
    """A file that cannot be read as what its name says."""


def folder_of(out: PathLike) -> Path:
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise ValueError(f"out = {out!r} is not allowed: it must be the path of a folder.")
    return Path(out).expanduser()


@contextlib.contextmanager
def claimed(out: PathLike) -> Iterator[Path]:
    """The folder, made and held against other writers. The claim of a process that is killed ends by itself."""
    folder = folder_of(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _acquired(folder)
    except filelock.Timeout:
        raise ValueError(f"out = '{folder}' is in use by another sweep: wait for it, or choose another.") from None
    except OSError as error:
        raise ValueError(f"out = '{folder}' must be a folder that can be written: {error.strerror}.") from None
    try:
        yield folder
    finally:
        lock.release()


def _acquired(folder: Path) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # As on Lustre. A plain marker file would outlive a kill, and block the folder for good.
        lock = filelock.SoftFileLease(folder / ".lease", lease_duration=_LEASE_SECONDS)
        lock.acquire(timeout=1.5 * _LEASE_SECONDS)
    return lock


def _our_files(folder: Path) -> list[Path]:
    return [path for pattern in _OURS for path in folder.glob(pattern)]


def require_unused(folder: Path) -> None:
    for path in _our_files(folder)[-1:]:
        raise ValueError(f"out = '{folder}' already holds {path.relative_to(folder)}. {HOW_TO_REPLACE}")


def clear(folder: Path) -> None:
    """Remove what a sweep saved. Its runs go first, so that none is ever taken for another sweep's."""
    for path in _our_files(folder):
        path.unlink()
    files.remove_own(folder, _REPORT_PATTERNS)
    files.remove_own(folder / FIGURES_FOLDER, FIGURE_PATTERNS)


def save(dataset: xr.Dataset, path: Path) -> None:
    files.write_whole(path, lambda file: netcdf.write(dataset.assign_attrs(format_version=FORMAT_VERSION), file))


def rows_path(folder: Path, kind: str, runs: list[RunName]) -> Path:
    return folder / kind / f"{hashlib.sha256(repr(runs).encode()).hexdigest()[:20]}.npz"


def saved_rows(folder: Path, kind: str) -> Iterator[tuple[Path, Rows | None]]:
    """Each piece or checkpoint; None, and a warning that names it, for one that is damaged."""
    for path in sorted((folder / kind).glob(_ROWS)):
        try:
            rows = Rows.read(path)
        except Exception as error:
            # A damaged archive can ask for a place before its own start.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            logging.getLogger("sandbox_jax").warning(f"'{path}' is cut short or damaged, so its runs count as missing.")
            rows = None
        yield path, rows


def gathered(folder: Path, outline: xr.Dataset) -> Results:
    """An outline filled with the runs of a folder's whole pieces. Nothing is written or removed."""
    results = Results(outline)
    for _, rows in saved_rows(folder, PIECES_FOLDER):
        if rows is not None:
            results.add(rows)
    return results


def finish(folder: Path, results: xr.Dataset) -> None:
    save(results, folder / RESULTS_FILE)
    (folder / OUTLINE_FILE).unlink(missing_ok=True)
    for pattern in (_ROWS, f"{_ROWS}.partial"):
        for path in (folder / CHECKPOINTS_FOLDER).glob(pattern):
            path.unlink()
    with contextlib.suppress(OSError):
        (folder / CHECKPOINTS_FOLDER).rmdir()


def read(path: Path) -> xr.Dataset:
    try:
        # Its own handle, as SciPy leaves a file open when it cannot read it.
        with path.open("rb") as file:
            netcdf.verify(file)
            with xr.open_dataset(file, engine="scipy", mmap=False) as lazy:
                dataset = lazy.load().drop_encoding()
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise DamagedFile(
            f"'{path}' cannot be read: it is cut short or damaged, or is not a results file. "
            "If a sweep wrote it, run that again to have it remade from its pieces."
        ) from error
    version = dataset.attrs.get("format_version")
    if version is None:
        raise ValueError(f"'{path}' has no format_version: it was not written by sandbox_jax.")
    require_readable(path, version)
    return dataset


def require_readable(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"'{path}' has format {version}, and this sandbox_jax reads up to {FORMAT_VERSION}: upgrade it."
        )


def load(out: PathLike) -> xr.Dataset:
    """The results in a sweep's folder, or in a results file. Runs not yet done are NaN, and not `finished`."""
    path = folder_of(out)
    if (path / OUTLINE_FILE).is_file():
        return gathered(path, read(path / OUTLINE_FILE)).dataset()
    path = path / RESULTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise ValueError(f"There are no results at '{path}': give the folder that was a sweep's `out`.")
    return read(path)

"""Some runs' arrays, by the runs' names: what a batch hands back, and what a piece or a checkpoint holds."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

# A setting's values as text, and a seed.
RunName = tuple[str, int]


@dataclasses.dataclass
class Rows:
    """Arrays whose first axis follows `runs`; and for finished runs, what made them, in how many seconds."""

    runs: list[RunName]
    arrays: dict[str, Any]
    backends: list[str] = dataclasses.field(default_factory=list)
    devices: list[str] = dataclasses.field(default_factory=list)
    seconds: float = 0.0

    def write(self, file: BinaryIO) -> None:
        about = json.dumps({name: value for name, value in vars(self).items() if name != "arrays"})
        np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **self.arrays)

    @classmethod
    def read(cls, path: Path) -> "Rows":
        """The archive's checksums make any damage an exception."""
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        # An entry whose size and checksum are both zeroed reads as empty bytes.
        if not all(isinstance(each, np.ndarray) for each in arrays.values()):
            raise ValueError(f"'{path}' holds an entry that is no array.")
        about = json.loads(arrays.pop("about").tobytes())
        return cls(**about | {"runs": [tuple(run) for run in about["runs"]]}, arrays=arrays)


class Checkpoints:
    """The latest saved state of each run, whatever batch it was in."""

    def __init__(self, saved: Iterable[Rows] = ()) -> None:
        found = [(rows, row) for rows in saved for row in range(len(rows.runs))]
        found.sort(key=lambda place: place[0].arrays["episodes_done"][place[1]])
        self._latest = {rows.runs[row]: (rows, row) for rows, row in found}

    def of(self, runs: list[RunName]) -> Rows | None:
        if not (known := [run for run in runs if run in self._latest]):
            return None
        places = [self._latest[run] for run in known]
        names = places[0][0].arrays
        return Rows(known, {name: np.stack([rows.arrays[name][row] for rows, row in places]) for name in names})

"""Some runs' arrays, by the runs' names: what a batch hands back, and what a piece or a checkpoint holds."""

import dataclasses
import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

# Of every file in a sweep's folder. docs/development.md says when it rises.
FORMAT_VERSION = 3
# The version of its learner that began each run, and the one that ended it.
VERSIONS = ("first_learner_version", "learner_version")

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
    format_version: int = FORMAT_VERSION

    def only(self, rows: list[int]) -> "Rows":
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return dataclasses.replace(self, runs=[self.runs[row] for row in rows], arrays=arrays)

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
        about = {"format_version": 1} | json.loads(arrays.pop("about").tobytes())
        if about["format_version"] == 1:
            arrays |= dict.fromkeys(VERSIONS, np.ones(len(about["runs"])))
        return cls(**about | {"runs": [tuple(run) for run in about["runs"]]}, arrays=arrays)

"""Write a Dataset as netCDF 3 with 64-bit offsets, a little at a time.

SciPy's writer, the one that xarray has without a compiled library, holds two more copies of the data,
and takes eight times as long.

A CRC-32 of the whole file follows its last variable, where readers ignore it. A first dimension that no variable uses
says so. xarray drops both when it saves a copy, which may then be edited freely.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

# The format gives a variable's size in 32 bits. Only the last may be larger, so the largest goes there.
MOST_VARIABLE_BYTES = 2**32 - 4
_TYPES = {"i1": 1, "S1": 2, "i4": 4, "f4": 5, "f8": 6}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
# A megabyte or two: the only copy that is made.
_ENTRIES_AT_ONCE = 2**18
_MARK = "crc32_at_end"
_TRAILER = struct.Struct(f">{len(_MARK)}sI")


def write(dataset: xr.Dataset, file: BinaryIO) -> None:
    """Booleans, text and further coordinates follow xarray's conventions, so it reads them back as they were."""
    stored = {str(name): _stored(str(name), variable) for name, variable in dataset.variables.items()}
    largest = max(stored, key=lambda name: stored[name].nbytes)
    if stored[largest].nbytes > MOST_VARIABLE_BYTES:
        stored[largest] = stored.pop(largest)
    sizes = {_MARK: 1} | {str(dim): size for variable in stored.values() for dim, size in variable.sizes.items()}
    attributes = dict(dataset.attrs)
    if further := [str(name) for name in dataset.coords if name not in dataset.dims]:
        attributes["coordinates"] = " ".join(further)

    def header(offset: int) -> bytes:
        entries = []
        for name, variable in stored.items():
            size = variable.nbytes + -variable.nbytes % 4
            dims = _integers(variable.ndim, *(list(sizes).index(str(dim)) for dim in variable.dims))
            place = struct.pack(">iIq", _TYPES[variable.dtype.str[1:]], min(size, 2**32 - 1), offset)
            entries.append(_counted(name.encode()) + dims + _attributes(variable.attrs) + place)
            offset += size
        dimensions = _listed(_DIMENSIONS, [_counted(dim.encode()) + _integers(size) for dim, size in sizes.items()])
        return b"CDF\x02" + _integers(0) + dimensions + _attributes(attributes) + _listed(_VARIABLES, entries)

    def parts() -> Iterator[bytes]:
        yield header(len(header(0)))
        for variable in stored.values():
            flat = variable.values.reshape(-1)
            for first in range(0, len(flat), _ENTRIES_AT_ONCE):
                yield flat[first : first + _ENTRIES_AT_ONCE].astype(flat.dtype.newbyteorder(">")).tobytes()
            yield bytes(-variable.nbytes % 4)

    checksum = 0
    for part in parts():
        file.write(part)
        checksum = zlib.crc32(part, checksum)
    file.write(_TRAILER.pack(_MARK.encode(), checksum))


def verify(file: BinaryIO) -> None:
    """Raise a ValueError if a file has a checksum, by the word of its start or of its end, and fails it."""
    left = file.seek(max(file.seek(0, os.SEEK_END) - _TRAILER.size, 0))
    trailer, checksum = file.read(), 0
    file.seek(0)
    if _MARK.encode() in file.read(32) + trailer:
        file.seek(0)
        while part := file.read(min(left - file.tell(), 4 * _ENTRIES_AT_ONCE)):
            checksum = zlib.crc32(part, checksum)
        if trailer != _TRAILER.pack(_MARK.encode(), checksum):
            raise ValueError("The checksum does not match.")
    file.seek(0)


def _stored(name: str, variable: xr.Variable) -> xr.Variable:
    values = variable.values
    if values.dtype == bool:
        return xr.Variable(variable.dims, values.view(np.int8), {"dtype": "bool"})
    if values.dtype.kind in "OU":
        letters = np.char.encode(values.astype(str), "utf-8")[..., None].view("S1")
        return xr.Variable((*variable.dims, f"{name}_letters"), letters, {"_Encoding": "utf-8"})
    return xr.Variable(variable.dims, values)


def _attributes(attributes: Mapping[Any, Any]) -> bytes:
    def entry(value: Any) -> bytes:
        if isinstance(value, str):
            return _integers(_TYPES["S1"]) + _counted(value.encode())
        kind = "i4" if isinstance(value, int | np.integer) else "f8"
        return _integers(_TYPES[kind], 1) + np.array(value, f">{kind}").tobytes()

    return _listed(_ATTRIBUTES, [_counted(name.encode()) + entry(value) for name, value in attributes.items()])


def _listed(tag: int, entries: list[bytes]) -> bytes:
    return _integers(tag if entries else 0, len(entries)) + b"".join(entries)


def _counted(text: bytes) -> bytes:
    return _integers(len(text)) + text + bytes(-len(text) % 4)


def _integers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}i", *values)

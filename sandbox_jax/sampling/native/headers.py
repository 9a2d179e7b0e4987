"""A simulator's stages as the two headers that simulation.h includes."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from sandbox_jax.core.operators import as_float
from sandbox_jax.sampling.native.build import Headers
from sandbox_jax.sampling.native.stages import Stages
from sandbox_jax.translation.code import INDEX, Array, UntranslatableError, type_name
from sandbox_jax.translation.operations import translated
from sandbox_jax.translation.printing import printed

# A GPU's kernel takes about 500 arguments.
_MOST_TABLES = 400
# By whether it is for the CPU. A GPU sets this much aside for each thread that it could ever run.
_MOST_BYTES_PER_PATH = {True: 2**20, False: 2**13}
# The entries of a path's memo. Eight such fill a core's share of the cache.
_MOST_REMEMBERED = 2**18
# The vectors that the CPU draws for at once, as in simulator_cpu.cc.
_DRAWN_VECTORS = 4
_PARAMETERS = {
    "draw": ("const Model& model", "const Clocks& clocks", "Noise& noise"),
    "prepare": ("const Model& model", "const Agents& agents", "Memo& memo"),
    "move": ("const Model& model", "const Noise& noise", "int shift", "const Memo& memo", "Agents& agents"),
}

Placed = list[tuple[Array, tuple[int, ...]]]


@functools.lru_cache(maxsize=32)
def headers_of(stages: Stages, for_cpu: bool) -> Headers:
    if len(stages.steady) > _MOST_TABLES:
        raise UntranslatableError(f"reads over {_MOST_TABLES} arrays and params")
    word, blank = np.dtype(np.uint32), jax.ShapeDtypeStruct
    noise, prepared = stages.blanks(stages.drawn), stages.blanks(stages.prepared)
    if not for_cpu or stages.pairs * sum(each.size for each in prepared) > _MOST_REMEMBERED:
        prepared = []
    tables = _placed("t", stages.blanks(stages.steady), "model.NAME.at({0}, lane)", "model.NAME.shared_at({0}, lane)")
    clock = _placed(
        ["keys", "episodes", "steps"], [blank((2,), word), *[blank((), word)] * 2], "clocks.NAME[{0}][lane]"
    )
    agent = _placed(["states", "actions"], [blank((), INDEX)] * 2, "agents.NAME[lane]")
    moved = _placed(["next_states", "rewards"], [blank((), INDEX), as_float(0)], "agents.NAME[lane]")
    drawn = _placed(["action_draws"], [blank((), INDEX)], _DRAWN) + _placed("n", noise, _DRAWN)
    memo = _placed("p", prepared, _REMEMBERED, is_scattered=True)
    ahead = _placed("n", noise, "noise.NAME[{0}][shift + lane]") + _placed("p", prepared, _REMEMBERED)
    parts = {
        "draw": (stages.draw, clock + tables, drawn, [_DRAWN_VECTORS] if for_cpu else [0]),
        "prepare": (stages.prepare if memo else lambda *_: [], agent + tables, memo, [0, 1] if for_cpu else []),
        "move": (stages.move, agent + tables + ahead, moved, [0, 1] if for_cpu else [0]),
    }
    lines = [_struct("Noise", drawn, "[kDrawn]"), _struct("Memo", memo, "", "kWidth * kPairs")]
    lines, room = [*lines, f"constexpr bool kHasMemo = {int(bool(memo))};"], 0
    for name, (function, inputs, results, widths) in parts.items():
        arrays: Any = [array for array, _ in results]
        code, parameters = (
            translated(function, inputs, arrays),
            ", ".join(_PARAMETERS[name]).replace("&", "& __restrict__"),
        )
        for vectors in widths:
            body = printed(code, arrays, vectors)
            start = f"WIDE void {name}({parameters})" if vectors else f"ALONE void {name}({parameters}, int lane)"
            lines, room = [*lines, f"{start} {{", body.text, "}"], max(room, body.bytes_per_lane)
    if (room := room + sum(each.size * each.dtype.itemsize for each in noise)) > _MOST_BYTES_PER_PATH[for_cpu]:
        raise UntranslatableError(f"holds {room:,} bytes of arrays, which is over {_MOST_BYTES_PER_PATH[for_cpu]:,}")
    listed = (f"X({each.name}, {type_name(each.kind)}, {each.size}, {place})" for place, (each, _) in enumerate(tables))
    summary = f"constexpr int kTables = {len(tables)};\n#define EACH_TABLE(X) {' '.join(listed)}\n"
    return ("tables.h", summary), ("translated.h", "\n".join([*lines, ""]))


_DRAWN, _REMEMBERED = "noise.NAME[{0}][lane]", "memo.NAME[agents.rows[lane] * SIZE + {0}]"


def _placed(
    names: str | Iterable[str], blanks: list[Any], access: str, shared_access: str = "", *, is_scattered: bool = False
) -> Placed:
    """Arrays of the kernel's, with their shapes. They have the given names, or one letter and their places."""
    names = [f"{names}{place}" for place in range(len(blanks))] if isinstance(names, str) else names
    placed = []
    for name, blank in zip(names, blanks, strict=True):
        own, shared = (each.replace("NAME", name).replace("SIZE", str(blank.size)) for each in (access, shared_access))
        placed.append((Array(name, blank.dtype, blank.size, own, shared, is_scattered), blank.shape))
    return placed


def _struct(name: str, members: Placed, axis: str, rows: str = "1") -> str:
    lines = (f"{type_name(each.kind)} {each.name}[{rows} * {each.size}]{axis};" for each, _ in members)
    return "\n".join([f"struct {name} {{", *lines, "};"])

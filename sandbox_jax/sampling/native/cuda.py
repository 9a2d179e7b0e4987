"""The kernel for NVIDIA's GPUs. NVRTC, which JAX's own wheels bring, compiles it to PTX, and XLA launches that."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sandbox_jax.core.devices import LEAST_SHARED_BYTES, Card
from sandbox_jax.sampling.native.build import SOURCES, BuildError, Headers, Sizes, first_error

# XLA's own call for a kernel given as PTX. It needs no handler, and so no compiler for the host; and like any of
# XLA's kernels, it can be part of a CUDA graph.
LAUNCH = "__gpu$xla.gpu.ptx"
# Three blocks keep a multiprocessor's schedulers busy, so each takes at most a third of its shared memory.
BLOCKS_AT_ONCE = 3
# The driver compiles PTX for the card itself. The kernel uses nothing newer than this, the oldest that CUDA 13 has.
_CAPABILITY = 75


@dataclass(frozen=True)
class CardKernel:
    """PTX; and the paths, the threads and the shared memory of each of its blocks."""

    code: str = field(repr=False)
    lanes: int
    threads: int
    shared_bytes: int

    def __call__(self, read: list[Array], changed: list[Array]) -> list[Array]:
        """From arrays over lanes to the `changed` ones after the steps."""
        count, arrays = len(changed[0]), read + changed
        extents = np.array(
            [(len(each), each.size // len(each) * each.dtype.itemsize // 4) for each in arrays], np.uint32
        )
        # An empty array has no address.
        operands = [array if array.size else jnp.zeros(1, array.dtype) for array in arrays]
        outputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in operands[len(read) :]]
        grid = {"grid_x": -(-count // self.lanes), "block_x": self.threads, "shared_mem_bytes": self.shared_bytes}
        grid |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
        in_place = {len(read) + place: place for place in range(len(outputs))}
        results = jax.ffi.ffi_call(LAUNCH, outputs, input_output_aliases=in_place)(
            *operands,
            extents,
            name="rollout",
            kernel_type="ptx",
            kernel_data=self.code,
            **{name: np.int32(size) for name, size in grid.items()},
        )
        return [after if before.size else before for before, after in zip(changed, results, strict=True)]


def built(sizes: Sizes, card: Card, written: Headers = ()) -> CardKernel:
    """The kernel for tables, or for the simulator that was written out.

    It takes about a second, so only the driver keeps what it makes of the code.
    """
    room = max(card.shared_bytes // BLOCKS_AT_ONCE - 1024, LEAST_SHARED_BYTES)
    source, definitions = (
        "simulator_cuda.cu" if written else "cuda.cu",
        [*sizes.definitions(), f"-DSHARED_BYTES={room}"],
    )
    code = _compiled(source, definitions, written, min(card.capability, _CAPABILITY))
    # A driver refuses PTX of a later minor version than its own, and pip installs the latest NVRTC. All that
    # it uses of those versions is one hint.
    code = re.sub(r"(?m)^(\.version \d+)\.\d+", r"\1.0", re.sub(r'\.pragma "used_bytes_mask.*', "", code))
    # PTX leaves out a value of 0.
    block = {name: int(value) for name, value in re.findall(r"\bblock_(\w+) = (\d+);", code)}
    return CardKernel(code, block["lanes"], block["threads"], block.get("bytes", 0))


def driver_version() -> str:
    from cuda.bindings import driver

    found = str(driver.cuDriverGetVersion()[1])
    # That is only the version of CUDA that it serves. Outside WSL, the kernel module tells its own.
    with contextlib.suppress(OSError):
        found += Path("/proc/driver/nvidia/version").read_text()
    return found


def _compiled(source: str, definitions: list[str], written: Headers, capability: int) -> str:
    try:
        from cuda.bindings import nvrtc

        names, texts = ([header[part].encode() for header in written] for part in (0, 1))
        program = nvrtc.nvrtcCreateProgram((SOURCES / source).read_bytes(), source.encode(), len(names), texts, names)[
            1
        ]
    except (ImportError, RuntimeError) as error:
        raise BuildError(
            f"NVRTC cannot be loaded ({first_error(str(error))}); install sandbox_jax with its cuda or cuda12 extra"
        ) from error

    def text(size_of: Any, read: Any) -> str:
        read(program, buffer := bytearray(size_of(program)[1]))
        return buffer.rstrip(b"\0").decode(errors="replace")

    flags = ["-std=c++17", "-default-device", f"-arch=compute_{capability}", f"-I{SOURCES}", *definitions]
    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])[0]:
            log = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise BuildError(f"NVRTC failed: {first_error(log)}")
        return text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)

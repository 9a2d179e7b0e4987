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
from sandbox_jax.sampling.native.build import INPUTS, SOURCES, BuildError, Sizes, first_error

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

    def __call__(self, *arrays: Array) -> list[Array]:
        """From arrays over lanes, in the order of call.h, to the last four after the steps."""
        count, (*_, q_values, trail) = len(arrays[-1]), arrays
        extents = np.array([count, *map(len, arrays[1:5]), q_values.size > 0, trail.shape[1]], np.uint32)
        # An empty array has no address.
        operands = [array if array.size else jnp.zeros(1, array.dtype) for array in arrays]
        outputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in operands[INPUTS:]]
        grid = {"grid_x": -(-count // self.lanes), "block_x": self.threads, "shared_mem_bytes": self.shared_bytes}
        grid |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
        in_place = {INPUTS + place: place for place in range(len(outputs))}
        results = jax.ffi.ffi_call(LAUNCH, outputs, input_output_aliases=in_place)(
            *operands,
            extents,
            name="rollout",
            kernel_type="ptx",
            kernel_data=self.code,
            **{name: np.int32(size) for name, size in grid.items()},
        )
        return [after if before.size else before for before, after in zip(arrays[INPUTS:], results, strict=True)]


def built(sizes: Sizes, card: Card) -> CardKernel:
    """It takes under a second, so only the driver keeps what it makes of the code."""
    room = max(card.shared_bytes // BLOCKS_AT_ONCE - 1024, LEAST_SHARED_BYTES)
    code = _compiled([*sizes.definitions(), f"-DSHARED_BYTES={room}"], min(card.capability, _CAPABILITY))
    # A driver refuses PTX of a later minor version than its own, and pip installs the latest NVRTC. All that
    # it uses of those versions is one hint.
    code = re.sub(r"(?m)^(\.version \d+)\.\d+", r"\1.0", re.sub(r'\.pragma "used_bytes_mask.*', "", code))
    block = {name: int(value) for name, value in re.findall(r"\bblock_(\w+) = (\d+);", code)}
    return CardKernel(code, block["lanes"], block["threads"], block["bytes"])


def driver_version() -> str:
    from cuda.bindings import driver

    found = str(driver.cuDriverGetVersion()[1])
    # That is only the version of CUDA that it serves. Outside WSL, the kernel module tells its own.
    with contextlib.suppress(OSError):
        found += Path("/proc/driver/nvidia/version").read_text()
    return found


def _compiled(definitions: list[str], capability: int) -> str:
    try:
        from cuda.bindings import nvrtc

        program = nvrtc.nvrtcCreateProgram((SOURCES / "cuda.cu").read_bytes(), b"cuda.cu", 0, [], [])[1]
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

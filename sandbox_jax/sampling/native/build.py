"""Compile the CPU's kernel for one size of game, into a cache that many processes and unlike machines can share."""

import contextlib
import ctypes
import dataclasses
import hashlib
import logging
import os
import platform
import secrets
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jax
import jaxlib
from jax import Array

from sandbox_jax.core.disk import sync_folder

# The name and the text of each header that was written for a simulator.
Headers = tuple[tuple[str, str], ...]
SOURCES = Path(__file__).parent
_HANDLER = SOURCES / "handler.cc"
# A build takes seconds, so only a compiler that hangs meets this.
_SECONDS_TO_COMPILE = 600
_THIS_CPU = "-march=native"


class BuildError(Exception):
    """Why there is no kernel, in one line."""


@dataclass(frozen=True)
class Sizes:
    """What a kernel is built for. As constants, they unroll its loops and free its registers."""

    states: int
    actions: int
    slots: int
    dense: bool
    float64: bool
    spare_slots: int = 0

    def definitions(self) -> list[str]:
        values = {"STATES": self.states, "ACTIONS": self.actions, "SLOTS": self.slots, "SPARE_SLOTS": self.spare_slots}
        kinds = {"DENSE": int(self.dense), "REAL": "double" if self.float64 else "float"}
        return [f"-D{name}={value}" for name, value in (values | kinds).items()]


@dataclass(frozen=True)
class Toolchain:
    """A compiler with its flags, the kernel's source for it, and flags that make it print what it is and targets."""

    command: tuple[str, ...]
    source: Path
    describe: tuple[str, ...]


@dataclass(frozen=True)
class CpuKernel:
    """A loaded library, by the name that `jax.ffi` knows it by."""

    target: str

    def __call__(self, read: list[Array], changed: list[Array]) -> list[Array]:
        """From arrays over lanes to the `changed` ones after the steps."""
        # XLA would copy a lone path's tables to give them an axis of lanes. The first array tells the kernel of that.
        given = [changed[0], *(array[0] if len(array) == 1 else array for array in changed[1:])]
        outputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in given]
        in_place = {len(read) + place: place for place, output in enumerate(outputs) if output.size}
        results = jax.ffi.ffi_call(self.target, outputs, input_output_aliases=in_place)(*read, *given)
        return [after.reshape(before.shape) for before, after in zip(changed, results, strict=True)]


def cpu_toolchain(*, for_simulator: bool = False) -> Toolchain:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    # The predefined macros name the compiler's version and every instruction set that "native" turns on.
    macros = ("-dM", "-E", "-x", "c++", os.devnull)
    # Left to itself, the compiler packs neighbouring paths' scalars into vectors, at a loss.
    flags = ("-std=c++17", "-O3", _THIS_CPU, "-fno-tree-slp-vectorize", "-fPIC")
    if not for_simulator:
        return Toolchain((*compiler, *flags), SOURCES / "cpu.cc", macros)
    # Products and sums are never fused, so that a path is rounded alike in a vector and alone.
    # The other flags allow vector instructions, and change no result.
    exact = ("-ffp-contract=off", "-fopenmp-simd", "-fno-trapping-math", "-fno-math-errno")
    return Toolchain((*compiler, *flags, *exact), SOURCES / "simulator_cpu.cc", macros)


def library(toolchain: Toolchain, sizes: Sizes, folder: Path, written: Headers = ()) -> Path:
    """The kernel's shared library, built unless the folder has it."""
    sources = [*sorted(SOURCES.glob("*.h")), _HANDLER, toolchain.source]
    try:
        toolchain, description = _described(toolchain)
        system = (platform.machine(), platform.libc_ver(), jaxlib.__version__)
        key = (toolchain.command, description, system, [source.read_bytes() for source in sources], written)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        headers = ["-I", jax.ffi.include_dir(), "-I", str(SOURCES)]
        kernel_flags = ["-shared", *sizes.definitions(), *headers, str(toolchain.source), str(_HANDLER)]
        return _cached(folder / f"kernel-{digest((key, sizes))}.so", [*toolchain.command, *kernel_flags], written)
    except OSError as error:
        raise BuildError(f"{error.filename or folder}: {error.strerror}") from error


def loaded(path: Path) -> CpuKernel:
    try:
        handler = ctypes.CDLL(str(path)).Rollout
    except (OSError, AttributeError) as error:
        raise BuildError(f"{error}; delete that file to have it built again") from error
    # The name holds the key, so JAX's own cache of compiled programs cannot mix kernels up.
    name = f"sandbox_jax_{path.stem.rsplit('-', 2)[0]}"
    if name not in _REGISTERED:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
        _REGISTERED.add(name)
    return CpuKernel(name)


_REGISTERED: set[str] = set()


def _described(toolchain: Toolchain) -> tuple[Toolchain, list[str]]:
    """A toolchain that works here, and what it says of itself."""
    try:
        return toolchain, sorted(_run([*toolchain.command, *toolchain.describe]).splitlines())
    except BuildError:
        if _THIS_CPU not in toolchain.command:
            raise
        # Apple's clang 14 does not know the flag, and targets Apple's own processors without it.
        plain = tuple(part for part in toolchain.command if part != _THIS_CPU)
        return _described(dataclasses.replace(toolchain, command=plain))


def digest(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _cached(name: Path, command: list[str], written: Headers) -> Path:
    """A whole file that the command has built, under `name` with its checksum and a tag of its own added.

    It is built aside and renamed, so no process sees half a file or waits for a lock. With the tag, racing builds
    never replace a library that another process has loaded.
    """
    for path in sorted(name.parent.glob(f"{name.stem}-*-*{name.suffix}")):
        with contextlib.suppress(FileNotFoundError):
            if _checksum(path) == path.stem.split("-")[-2]:
                return path
            logging.getLogger("sandbox_jax").warning(f"'{path}' is cut short or damaged, and will be built again.")
            path.unlink()
    with tempfile.TemporaryDirectory(dir=name.parent) as aside:
        built = Path(aside) / name.name
        for header, text in written:
            built.with_name(header).write_text(text)
        _run([*command, "-I", aside, "-o", str(built)])
        with built.open("rb") as file:
            os.fsync(file.fileno())
        path = built.rename(name.with_stem(f"{name.stem}-{_checksum(built)}-{secrets.token_hex(4)}"))
    sync_folder(name.parent)
    return path


def first_error(log: str) -> str:
    """The line of a log that best tells what went wrong."""
    lines = log.strip().splitlines() or [""]
    return next((line for line in lines if "error" in line), lines[0])


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_SECONDS_TO_COMPILE)
    except FileNotFoundError:
        raise BuildError(f"there is no compiler {command[0]!r}; install one, or name it in CXX") from None
    except subprocess.TimeoutExpired:
        raise BuildError(f"{command[0]} did not finish in {_SECONDS_TO_COMPILE} s") from None
    if done.returncode:
        raise BuildError(f"{command[0]} failed: {first_error(done.stderr) or f'exit status {done.returncode}'}")
    return done.stdout

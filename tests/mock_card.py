"""A card that is the CPU. Its kernel is the CUDA source, built by the C++ compiler and run on threads."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
from kernels import NATIVE

from sandbox_jax.core import devices
from sandbox_jax.sampling import backends
from sandbox_jax.sampling.native import build, cuda

CARD = devices.Card("Mock H100", 90, 1, 232_448)
_FOLDER = tempfile.TemporaryDirectory()


def plug_in(monkeypatch, cache, edit=None):
    """Make the card JAX's default device. `edit` is a piece of its source, and what to put in its place."""
    _register_launcher()
    # With a device named, it is the CPU again.
    monkeypatch.setattr(devices, "card_of", lambda _: CARD if jax.default_device.value is None else None)
    monkeypatch.setattr(cuda, "driver_version", lambda: "a driver")
    monkeypatch.setattr(cuda, "_compiled", lambda source, flags, written, _: _code(source, tuple(flags), written, edit))
    monkeypatch.setenv("SANDBOX_JAX_CACHE", str(cache))
    as_a_new_process()


def as_a_new_process():
    backends._for_card.cache_clear()
    backends.say_once.cache_clear()


def _library(source, *flags):
    path = Path(tempfile.mkdtemp(dir=_FOLDER.name)) / "library.so"
    command = [build.cpu_toolchain().command[0], "-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", "-w"]
    subprocess.run([*command, *flags, NATIVE / source, "-o", path], check=True)
    return path


@functools.cache
def _register_launcher():
    launcher = ctypes.CDLL(_library("launcher.cc", "-I", jax.ffi.include_dir()))
    jax.ffi.register_ffi_target(cuda.LAUNCH, jax.ffi.pycapsule(launcher.Launch), platform="cpu")


@functools.cache
def _code(source, definitions, written, edit):
    sources = shutil.copytree(build.SOURCES, tempfile.mkdtemp(dir=_FOLDER.name), dirs_exist_ok=True)
    for name, text in written:
        Path(sources, name).write_text(text)
    if edit:
        text = (kernel := Path(sources) / source).read_text()
        assert edit[0] in text
        kernel.write_text(text.replace(*edit))
    library = ctypes.CDLL(
        path := _library("card_on_cpu.cc", "-I", sources, *definitions, *["-DSIMULATOR"] * bool(written))
    )
    names = ("block_lanes", "block_threads", "block_bytes")
    return "\n".join([str(path), *(f"{name} = {ctypes.c_uint32.in_dll(library, name).value};" for name in names)])

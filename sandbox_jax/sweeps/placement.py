"""Where a program's runs will end soonest: on the default device's cards, or on the CPU.

No count of steps can tell that for every learner, simulator and card, so where it is in doubt both are timed.
"""

import contextlib
import dataclasses
import math
import platform
from pathlib import Path
from typing import NamedTuple

import jax

from sandbox_jax.core import devices
from sandbox_jax.core.disk import cache_folder
from sandbox_jax.games import fingerprint
from sandbox_jax.games.tabular import TabularGame
from sandbox_jax.sampling import backends
from sandbox_jax.sampling.native.build import digest, first_error
from sandbox_jax.storage import files
from sandbox_jax.sweeps import identity
from sandbox_jax.sweeps.batches import Backlog, Group
from sandbox_jax.sweeps.machines import Place, default_place, local_machine
from sandbox_jax.sweeps.program import Program, Site
from sandbox_jax.sweeps.trial import Trial, tried
from sandbox_jax.sweeps.workers import LocalWorkers

# A step waits for three loads and their sums, which no card does sooner than this.
_CARD_STEP_SECONDS = 6e-8
# In that time a core takes a step of each of this many paths.
_FEW_PER_CORE = 16
# Compiling for a card takes at least this long, so a shorter sweep has nothing to gain there.
_CARD_COMPILE_SECONDS = 5.0
# A trial is no longer than the compiling before it.
_MOST_TRIAL_SECONDS = _CARD_COMPILE_SECONDS
# The trials of this process, for a cache that cannot be written.
_BATCH_SECONDS: dict[Path, float] = {}


class Placement(NamedTuple):
    place: Place
    why: str

    def __str__(self) -> str:
        return f"{self.place}, as {self.why}"


def placement_of(group: Group) -> Placement:
    program, runs, card = group.program, group.run_count, default_place()
    if card.card is None or program.backend != "auto" or not devices.is_left_open():
        return usable_place(program)
    machine = local_machine(cpu := _cpu(), group.path_bytes)
    if min(group.asked_batch_size or 1, runs) * group.path_bytes > 2 * machine.bytes_per_slot:
        return usable_place(program)
    if runs <= _FEW_PER_CORE * machine.slots:
        return Placement(cpu, f"{runs:,} paths are too few to keep {card} busy")
    on_cpu = _seconds(group, cpu)
    if on_cpu <= _CARD_COMPILE_SECONDS + group.steps_per_run * _CARD_STEP_SECONDS:
        return Placement(cpu, f"it takes {on_cpu:.1f} s there, and {card} could not compile and end it sooner")
    if (usable := usable_place(program)).place != card:
        return usable
    try:
        on_card = _seconds(group, card)
    except jax.errors.JaxRuntimeError as error:
        return _instead(card, f"the program fails: {first_error(str(error))}")
    if on_card == math.inf:
        return Placement(cpu, f"its episodes call back to the host, which {card} would wait for")
    times = f"a trial puts it at {on_card:,.1f} s on {card} and {on_cpu:,.1f} s on the CPU"
    return Placement(card if on_card < on_cpu else cpu, times)


def usable_place(program: Program) -> Placement:
    """The default device; or the CPU, where "auto" would be left with the scan on a card."""
    place = default_place()
    if place.card is None:
        return Placement(place, "that is JAX's default device")
    if program.backend == "auto" and isinstance(program.game, TabularGame) and devices.host_device() is not None:
        with jax.enable_x64(program.float64):
            outcome = backends.kernel_for(program.game, place.card)
        if isinstance(outcome, str):
            return _instead(place, f"the kernel cannot run: {outcome}")
    kept = "that is" if program.backend == "auto" else f'backend = "{program.backend}" keeps to'
    return Placement(place, f"{kept} JAX's default device")


def _cpu() -> Place:
    return Place((devices.host_device(),), None)


def _instead(card: Place, fault: str) -> Placement:
    backends.say_once(f"sandbox_jax sweeps on the CPU, as on {card} {fault}.")
    return Placement(_cpu(), f"on {card} {fault}")


def _seconds(group: Group, place: Place) -> float:
    """Those of all the group's runs. A trial is kept, so a sweep that is resumed or repeated goes where it went."""
    workers = LocalWorkers(place, [group])
    sizes = workers.batch_sizes(group)
    path = cache_folder() / f"trial-{_key(group.program, sizes, place)}.txt"
    with contextlib.suppress(OSError, ValueError):
        _BATCH_SECONDS[path] = float(path.read_text())
    if path not in _BATCH_SECONDS:
        try:
            # One path after another would wait for the host, in a call that cannot be interrupted.
            waits = place.card and group.program.calls_host(Backlog(group).first(1), Site(place.devices[0], None))
            seconds = (
                math.inf if waits else tried(Backlog(group), workers, 0, _MOST_TRIAL_SECONDS).batch_seconds[sizes[0]]
            )
            _BATCH_SECONDS[path] = seconds
        finally:
            workers.stop()
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write_whole(path, lambda file: file.write(str(seconds).encode()))
    return Trial(0, {sizes[0]: _BATCH_SECONDS[path]}).learn_seconds(group.run_count, sizes)


def _key(program: Program, sizes: list[int], place: Place) -> str:
    """All that a batch's time is known to depend on."""
    game, learner = program.game, program.learner
    fixed = [getattr(learner, each.name) for each in dataclasses.fields(learner) if each.metadata.get("static")]
    work = (fingerprint.programs(game), backends.sizes_of(game), learner.name, learner.version, fixed, program.is_swept)
    backend = backends.choose_backend(program.backend, game, place.card).name
    machine = (backend, sizes, place.card, platform.node(), identity.versions())
    return digest((work, program.record, program.with_errors, machine))

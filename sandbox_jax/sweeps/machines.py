"""What a machine offers a sweep, and the size of batch that suits it."""

from typing import NamedTuple

import jax

from sandbox_jax.core import devices, memory
from sandbox_jax.core.devices import Card
from sandbox_jax.core.limits import core_count
from sandbox_jax.games.simulated import SimulatedGame
from sandbox_jax.sampling.native import cuda
from sandbox_jax.sweeps.batches import Group

# A core is busy with this many paths; a simulator's step in the scan costs more to launch, and is spread over more.
_PATHS_PER_CORE, _SIMULATED_PATHS_PER_CORE = 8, 32
# Python's work on a batch takes as long as a million steps. So where runs are many and short, a core takes enough for
# about this many, as long as they stay in its cache. Fewer runs keep one size, and so one compiled program.
_MANY_RUNS, _BATCH_STEPS, _CACHE_BYTES, _MOST_PER_CORE = 1024, 2**25, 2**25, 512
# The kernel fills a card twice over, so that the host stores one batch while the card runs the next.
_PATHS_PER_MULTIPROCESSOR = 2 * cuda.BLOCKS_AT_ONCE * 32
# The scan's time on a card is that of its launches, however many paths share them.
_SCANNED_PATHS_PER_CARD = 65_536


class Machine(NamedTuple):
    """Its kind of card, or None for a CPU; how many batches can run at once; and the memory that each may count on."""

    card: Card | None
    slots: int
    bytes_per_slot: int

    def batch_size(self, group: Group) -> int:
        """It depends on all the runs, not on those that are left, so a resumed sweep makes the same batches."""
        runs, asked = group.run_count, group.asked_batch_size
        if asked is not None:
            needed = min(asked, runs) * group.path_bytes
            memory.require(needed, 2 * self.bytes_per_slot, f"A batch of {asked:,}", "Lower batch_size.")
            return min(asked, runs)
        most = min(self._most_paths(group), max(self.bytes_per_slot // group.path_bytes, 1))
        size = -(-runs // (self.slots * -(-runs // (self.slots * most))))
        # The CPU's kernel takes 8, 4, 2 or 1 paths together, and 8 take less time than 7.
        return size if self.card else min(1 << (size - 1).bit_length(), most)

    def _most_paths(self, group: Group) -> int:
        is_simulated = isinstance(group.program.game, SimulatedGame)
        if self.card and (is_simulated or group.program.backend == "scan"):
            return _SCANNED_PATHS_PER_CARD
        if self.card:
            return _PATHS_PER_MULTIPROCESSOR * self.card.multiprocessors
        usual = _SIMULATED_PATHS_PER_CORE if is_simulated else _PATHS_PER_CORE
        most = min(_BATCH_STEPS // group.steps_per_run, _CACHE_BYTES // group.path_bytes, _MOST_PER_CORE)
        return 1 << (most.bit_length() - 1) if group.run_count > _MANY_RUNS and most > usual else usual


class Place(NamedTuple):
    """Devices of one kind."""

    devices: tuple[jax.Device, ...]
    card: Card | None

    def __str__(self) -> str:
        return "the CPU" if self.card is None else f"{len(self.devices)} × {self.card.kind}".removeprefix("1 × ")


def default_place() -> Place:
    local = devices.local_devices()
    return Place(tuple(local), devices.card_of(local[0]))


def local_machine(place: Place, largest_path_bytes: int) -> Machine:
    usable = memory.device_bytes(place.devices[0]) // 2
    if place.card:
        return Machine(place.card, len(place.devices), usable)
    slots = min(max(core_count(), len(place.devices)), max(usable // largest_path_bytes, 1))
    return Machine(None, slots, usable // slots)

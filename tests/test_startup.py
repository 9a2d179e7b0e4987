"""The order of the package's parts, what each use imports, and the command's cache of compiled programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sandbox_jax as sj

PARTS = "core translation games estimation sampling learners run exact population storage sweeps report cli".split()  # noqa: SIM905
HEAVY = {"jax", "matplotlib", "pandas", "scipy", "xarray"}
DATA = Path(__file__).parent / "data"


def test_a_part_imports_only_parts_before_it():
    root = Path(sj.__file__).parent
    assert {path.parent.name for path in root.glob("*/__init__.py")} - {"configs"} == set(PARTS)
    for place, part in enumerate(PARTS):
        for path in (root / part).rglob("*.py"):
            used = re.findall(r"from sandbox_jax(?:\.| import )(\w+)", path.read_text(encoding="utf-8"))
            assert not set(used) & set(PARTS[place + 1 :]), path


@pytest.mark.parametrize(
    ("use", "imported"),
    [
        ("from sandbox_jax.cli.commands import app; app(['--help'], standalone_mode=False)", set()),
        ("sj.learn, sj.solve, sj.Sandbox(), sj.games.sis()", {"jax"}),
        (f"sj.load({str(DATA / 'format_1' / 'finished')!r}), sj.report.write_report", HEAVY - {"jax"}),
    ],
    ids=["help", "learn", "report"],
)
def test_each_use_imports_only_what_it_needs(use, imported):
    program = f"import sys, sandbox_jax as sj; {use}; print(*sys.modules, file=sys.stderr)"
    assert (
        HEAVY & set(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.split())
        == imported
    )


def solved(cache, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-m", "sandbox_jax", "solve", "sis"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment | {"SANDBOX_JAX_CACHE": str(cache)} | variables
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout, {path: path.stat() for path in (cache / "programs").glob("*-cache")}


@pytest.mark.slow
def test_the_command_keeps_its_programs_and_replaces_one_that_a_kill_cut_short(tmp_path):
    answer, kept = solved(tmp_path)
    assert (tmp_path / "programs").stat().st_mode & 0o777 == 0o700
    largest = max(kept, key=lambda path: kept[path].st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    largest.with_name(largest.name.replace("-cache", "-atime")).unlink()
    again, now = solved(tmp_path)
    assert again == answer
    assert [path for path in now if path not in kept or now[path].st_mtime_ns != kept[path].st_mtime_ns] == [largest]
    assert now[largest].st_size > 100


@pytest.mark.slow
def test_the_cache_is_bounded_and_one_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "open" / "programs").mkdir(parents=True)
    (tmp_path / "open" / "programs").chmod(0o777)
    assert not solved(tmp_path / "open")[1]

    (tmp_path / "programs").mkdir(mode=0o700)
    with (tmp_path / "programs" / "old-cache").open("wb") as old:
        old.truncate(100_000_000)
    (tmp_path / "programs" / "old-atime").write_bytes(bytes(8))
    assert 0 < sum(about.st_size for about in solved(tmp_path)[1].values()) < 10_000_000


CROWDED = """
import mmap, sys, jax, sandbox_jax as sj
from pathlib import Path

def maps():
    return Path("/proc/self/maps").read_bytes().count(b"\\n")

def mean_field(size):
    return sj.learn(sj.games.congestion_grid(size=size), sj.Sandbox(episodes=2), jax.random.key(0)).mean_field

jax.config.update("jax_disable_most_optimizations", True)
first = mean_field(2)
before, _, each = maps(), mean_field(3), maps()
each -= before
taken = [mmap.mmap(-1, 1) for _ in range(int(sys.argv[1]) - maps() - 3 * each // 2)]
for size in range(4, 7):
    assert abs(mean_field(size).sum() - 1) < 1e-5
    assert abs(jax.jit(mean_field, static_argnums=0)(size).sum() - 1) < 1e-5
assert (mean_field(2) == first).all()
"""


@pytest.mark.slow
def test_more_sizes_of_game_than_a_process_has_memory_maps_for_are_learned():
    limit = Path("/proc/sys/vm/max_map_count")
    if not limit.exists() or int(limit.read_bytes()) > 2**20:
        pytest.skip("memory maps do not run out here")
    done = subprocess.run([sys.executable, "-c", CROWDED, limit.read_text()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

"""A saved sweep survives kills, full disks and damage, grows on request, and refuses to become another."""

import errno
import itertools
import logging
import os
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import sandbox_jax as sj
from sandbox_jax.sampling.backends import choose_backend
from sandbox_jax.storage import files, store
from sandbox_jax.sweeps import identity, program, saving, workers
from sandbox_jax.sweeps.grid import make_grid

GAME = sj.games.sis()
SHORT = sj.Sandbox(episodes=6, episode_length=300)
GRID = {"inverse_temperature": [1, 3]}


def run(out, seeds=3, grid=GRID, game=GAME, learner=SHORT, **options):
    return sj.sweep(game, learner, seeds, grid, out, batch_size=2, **options)


@pytest.fixture(scope="module")
def whole():
    return run(None)


@pytest.fixture
def saving_every_episode(monkeypatch):
    monkeypatch.setattr(workers, "_TURN_SECONDS", 0)
    monkeypatch.setattr(program, "_CALL_SECONDS", 0)
    monkeypatch.setattr(saving, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(saving, "PIECE_SECONDS", 0)
    monkeypatch.setattr(saving, "_MOST_SAVING_SHARE", np.inf)


def at_write(monkeypatch, action):
    """Call `action(count)` when a file is written but not yet in place."""
    # The kernel's build syncs a file too, and a failed build would leave this whole process on the scan.
    choose_backend("auto", GAME)
    counter, sync = itertools.count(), os.fsync
    monkeypatch.setattr(files, "sync_folder", lambda folder: None)
    monkeypatch.setattr(os, "fsync", lambda descriptor: (action(next(counter)), sync(descriptor)))


@pytest.mark.slow
@pytest.mark.parametrize("learner", [SHORT, sj.PlanningSandbox(episodes=6, episode_length=300)], ids=lambda x: x.name)
def test_a_sweep_goes_on_from_its_folder_as_it_stood_at_any_moment(
    learner, tmp_path, monkeypatch, saving_every_episode, episodes_run
):
    with monkeypatch.context() as patch:
        at_write(patch, lambda count: shutil.copytree(tmp_path / "out", tmp_path / "moments" / f"{count:03}"))
        expected = run(tmp_path / "out", learner=learner)
    moments, work = sorted((tmp_path / "moments").iterdir()), []
    assert len(moments) >= 20
    for moment in moments:
        episodes_run.clear()
        xr.testing.assert_equal(run(moment, learner=learner), expected)
        xr.testing.assert_equal(sj.load(moment), expected)
        work.append(len(episodes_run))
    assert work == sorted(work, reverse=True)
    assert set(work) == set(range(0, 37, 2))


def test_ctrl_c_keeps_the_work_and_load_marks_what_is_missing(tmp_path, monkeypatch, saving_every_episode, whole):
    note = saving.Saver.note

    def interrupted(self, program, batch):
        if batch.outcome is not None:
            raise KeyboardInterrupt
        note(self, program, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(saving.Saver, "note", interrupted)
        run(tmp_path)
    partial = sj.load(tmp_path)
    done = partial["finished"]
    assert 0 < done.sum() < done.size
    xr.testing.assert_equal(partial["mean_field"], whole["mean_field"].where(done))
    assert not partial["converged"].where(~done, False).any()
    xr.testing.assert_equal(run(tmp_path), whole)


def test_a_full_disk_is_named_and_costs_only_that_piece(
    tmp_path, monkeypatch, saving_every_episode, whole, episodes_run
):
    def fill(count):
        if count >= 12:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Cannot write '.*\.npz': No space left"):
        at_write(patch, fill)
        run(tmp_path)
    assert not list(tmp_path.rglob("*.partial"))
    xr.testing.assert_equal(run(tmp_path), whole)
    # Each of the three batches may lose the episode that it had not saved.
    assert len(episodes_run) <= 36 + 6


def test_damaged_files_are_named_and_cost_only_their_own_runs(
    tmp_path, saving_every_episode, whole, episodes_run, caplog
):
    run(tmp_path)
    episodes_run.clear()
    damaged = [min((tmp_path / "pieces").iterdir()), tmp_path / "results.nc", tmp_path / "sweep.json"]
    for path in damaged[:2], damaged[2:]:
        for each in path:
            each.write_bytes(each.read_bytes()[:-200])
        with caplog.at_level(logging.WARNING):
            xr.testing.assert_equal(run(tmp_path), whole)
    assert all(f"'{path}' is cut short" in caplog.text for path in damaged)
    assert len(episodes_run) == 2 * 6


def test_more_seeds_and_values_compute_only_what_is_new(tmp_path, whole, episodes_run):
    run(tmp_path, seeds=2, grid={"inverse_temperature": [3]}, learner=SHORT.replace(inverse_temperature=7))
    episodes_run.clear()
    xr.testing.assert_allclose(run(tmp_path), whole, atol=1e-5)
    assert len(episodes_run) == 4 * 6
    xr.testing.assert_identical(run(tmp_path), sj.load(tmp_path))
    assert len(episodes_run) == 4 * 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"game": GAME.replace(recovery=0.25)}, r"game.recovery was 0.3, and is now 0.25"),
        ({"learner": SHORT.replace(episodes=7)}, "learner.episodes was 6, and is now 7"),
        ({"learner": sj.SemiSGD(episodes=6, episode_length=300)}, 'learner was "sandbox"'),
        ({"learner": SHORT.replace(q_step=lambda count: 0.1)}, "q_step was 5.0, and is now .a schedule"),
        ({"learner": [SHORT]}, 'the form of learner was "a single one"'),
        ({"seeds": 2}, "seed 2, now left out"),
        ({"grid": {"inverse_temperature": [1]}}, "3.0}, now left out"),
        ({"grid": GRID | {"recovery": [0.3]}}, "the grid's keys"),
    ],
)
def test_another_sweep_is_refused_with_the_difference(tmp_path, change, message):
    run(tmp_path)
    before = (tmp_path / "results.nc").read_bytes()
    with pytest.raises(ValueError, match=message):
        run(tmp_path, **change)
    assert (tmp_path / "results.nc").read_bytes() == before


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_edited_game_function_is_refused_and_a_retyped_one_is_not(tmp_path, monkeypatch, upgraded):
    def game(prices, shape=jnp.square):
        return sj.tabular_game(np.full((2, 1, 2), 0.5), lambda mu, _: (prices * shape(mu))[:, None], discount=0.5)

    def attempt(game):
        return run(tmp_path, game=game, errors=False, backend="scan")

    first = attempt(game(np.array([1.0, 2.0])))
    if upgraded:
        monkeypatch.setattr(identity, "version", lambda _: "99")
    for edited in (game(np.array([1.0, 2.1])), game(np.array([1.0, 2.0]), jnp.sqrt)):
        with pytest.raises(ValueError, match="the game's reward has been edited"):
            attempt(edited)
    xr.testing.assert_equal(attempt(game(np.array([1.0, 2.0]))), first)


def queue_game(queue, read="queue"):
    def reward(mean_field, params):
        return -params[read] * mean_field[:, None]

    return sj.tabular_game(np.full((2, 1, 2), 0.5), reward, discount=0.5, params={"price": 0.5, "queue": queue})


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (queue_game, None),
        (lambda queue: queue_game(queue, read="price"), "the game's reward at .* has been edited"),
        (lambda: queue_game(0.5, read="price"), "the keys that the game's function takes"),
    ],
)
def test_a_wider_grid_goes_on_only_with_the_same_function(game, message):
    grids = (make_grid(queue_game, SHORT, 1, {"queue": [0.5]}), make_grid(game, SHORT, 1, {"queue": [0.2, 0.5]}))
    found = identity.differences(*(identity.identity_of(grid, sj.Record(every=1), False) for grid in grids))
    assert re.match(message, found[0]) if message else not found


@pytest.mark.slow
def test_a_sweep_grows_by_shorter_runs_and_from_a_grid_to_a_list(tmp_path, episodes_run):
    first = run(tmp_path, 1, {"episodes": [6]}, record=sj.Record(every=3, step_every=200), errors=False)
    episodes_run.clear()
    listed = [{"episodes": 2}, {"episodes": 6}]
    grown = run(tmp_path, 1, listed, errors=False)
    assert len(episodes_run) == 2
    np.testing.assert_array_equal(grown["history_mean_field"][1], first["history_mean_field"][0])
    assert grown["finished"].all()
    assert grown["history_mean_field"][0].isnull().all()


def test_a_users_own_files_stay_and_a_dropped_sweeps_figures_do_not(tmp_path, saving_every_episode):
    own = [tmp_path / name for name in ("checkpoints/model.npz", "pieces/notes.npz", "figures/mine.png")]
    for path in own:
        path.parent.mkdir()
        path.write_text("mine")
    run(tmp_path)
    files.write_own(tmp_path / "figures" / "error.png", b"drawn")
    run(tmp_path, overwrite=True)
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert not (tmp_path / "figures" / "error.png").exists()


def test_a_mistyped_extension_can_be_taken_back_and_its_runs_serve_later(tmp_path, monkeypatch, whole, episodes_run):
    def interrupt(*_):
        raise KeyboardInterrupt

    run(tmp_path, seeds=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "finish", interrupt)
        run(tmp_path, seeds=5, grid={"inverse_temperature": [1, 3, 9]})
    episodes_run.clear()
    with pytest.raises(ValueError, match="seed 1, now left out"):
        run(tmp_path, seeds=1)
    xr.testing.assert_allclose(run(tmp_path), whole, atol=1e-5)
    assert run(tmp_path, seeds=5)["finished"].all()
    assert not episodes_run


def built(edit):
    """A game's function, and a learner of the user's own, one of which the edit changes out of plain sight."""

    def pay(mean_field, _):
        value = np.full((2, 1), 1 + (edit == "callback"), np.float32)
        return jax.pure_callback(lambda _: value, value, mean_field, vmap_method="sequential")

    def build(level):
        return sj.tabular_game(np.full((2, 1, 2), 0.5), pay, discount=0.5 ** (level if edit == "derived" else 1))

    class Mine(sj.Sandbox):
        def initial_state(self, *arguments):
            state = super().initial_state(*arguments)
            return state._replace(q_values=state.q_values + (100 if edit == "start" else 0))

    return make_grid(build, Mine(episodes=2, episode_length=10), 1, {"level": [1.0, 2.0]})


@pytest.mark.parametrize(
    ("edit", "message"),
    [(None, ""), ("callback", "the game's reward"), ("derived", "game.discount at"), ("start", "the code of learner")],
)
def test_edits_out_of_plain_sight_are_seen(edit, message):
    before, after = (identity.identity_of(built(each), sj.Record(every=1), False) for each in (None, edit))
    found = identity.differences(before, after)
    assert found[0].startswith(message) if edit else not found

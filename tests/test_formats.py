"""What each release has stored opens and resumes. The samples in tests/data are never made again."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import stored_sweep
import xarray as xr

import sandbox_jax as sj
from sandbox_jax import report
from sandbox_jax.learners import LEARNERS
from sandbox_jax.run import driver
from sandbox_jax.storage import checkpoints, schema
from sandbox_jax.storage.rows import FORMAT_VERSION, Rows

DATA = Path(__file__).parent / "data"
SHORT = {"episodes": 6, "episode_length": 300}


def run(out, seeds=2):
    learners = [sj.Sandbox(**SHORT), sj.PlanningSandbox(**SHORT)]
    return sj.sweep(sj.games.sis(), learners, seeds, {"inverse_temperature": [1, 3]}, out, batch_size=2)


def test_results_of_format_1_open_whole():
    results = sj.load(DATA / "format_1" / "finished")
    assert dict(results["policy"].sizes) == {"learner": 2, "inverse_temperature": 2, "seed": 2, "state": 2, "action": 2}
    assert len(results.data_vars) == 30
    assert results["finished"].dtype == bool
    assert results["finished"].all()
    errors = abs(results["mean_field"] - results["exact_mean_field"]).sum("state")
    np.testing.assert_allclose(results["mean_field_error"], errors, atol=1e-6)


@pytest.mark.slow
def test_pieces_and_checkpoints_of_format_1_are_gone_on_from(tmp_path, episodes_run):
    out = shutil.copytree(DATA / "format_1" / "unfinished", tmp_path / "out")
    assert sj.load(out)["finished"].sum() == 2
    resumed = run(out)
    assert len(episodes_run) == 3 * 2 * 3
    expected = sj.load(DATA / "format_1" / "finished")
    found, wanted = (each[["mean_field", "policy"]].sel(learner="sandbox") for each in (resumed, expected))
    xr.testing.assert_allclose(found, wanted, atol=1e-4)
    assert (resumed["mean_field_error"] < resumed["error_bar"]).sel(learner="planning_sandbox").all()


@pytest.mark.slow
def test_runs_of_unlike_versions_are_told_apart_and_named(tmp_path, caplog, capsys):
    out = shutil.copytree(DATA / "format_1" / "unfinished", tmp_path / "out")
    was_finished = sj.load(out)["finished"]
    results = run(out, seeds=3)
    assert "runs of version 1 of planning_sandbox, and goes on with version 4" in caplog.text
    assert results["first_learner_version"].values.reshape(4, 3).tolist() == [[1, 1, 2]] * 2 + [[1, 1, 4]] * 2
    assert ((results["learner_version"].sel(seed=[0, 1]) == 1) == was_finished).all()
    report.print_summary(results)
    for text in capsys.readouterr().out, report.write_report(results, out).read_text(encoding="utf-8"):
        assert "8 of 12 runs were begun by an earlier version" in text

    caplog.clear()
    run(tmp_path / "new")
    report.print_summary(run(tmp_path / "new", seeds=3))
    assert "version" not in caplog.text + capsys.readouterr().out


@pytest.mark.slow
def test_every_learner_goes_on_from_every_format_as_its_own_release_did(tmp_path, episodes_run):
    for version in range(1, FORMAT_VERSION + 1):
        sample = DATA / f"format_{version}" / "every_learner"
        episodes_run.clear()
        resumed = stored_sweep.sweep(shutil.copytree(sample / "unfinished", tmp_path / str(version)))
        assert len(episodes_run) == 6 * 3
        compared = [name for name in resumed if name.startswith("history_") and name != "history_seconds"]
        compared += ["mean_field", "policy", "q_values", "error_bar", "visit_gap", "movement"]
        found, wanted = resumed[compared], sj.load(sample)[compared]
        if version < 3:
            # That planner steered. The next test follows its counts.
            xr.testing.assert_allclose(*(each["history_policy"].sel(episode=2) for each in (found, wanted)))
            found, wanted = (each.drop_sel(learner="planner") for each in (found, wanted))
        xr.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_planner_that_steered_keeps_its_counts_and_its_answer(version):
    game, learner = sj.games.congestion_grid(size=3), sj.PlanningSandbox(**SHORT)
    folder = DATA / f"format_{version}" / "every_learner" / "unfinished" / "checkpoints"
    (rows,) = (each for each in map(Rows.read, folder.iterdir()) if "planner" in each.runs[0][0])
    fresh = jax.tree.map(
        lambda leaf: leaf[None], driver.start(game, learner, np.zeros(2, np.uint32), stored_sweep.RECORD)
    )
    state = jax.tree.map(
        lambda leaf: leaf[0], checkpoints.restored(learner, rows.runs, fresh, {}, [rows], lambda _: game)
    )
    progress = learner.progress(state.learner)
    for name in ("mean_field", "policy", "q_values", "error_bar"):
        np.testing.assert_allclose(getattr(progress, name), rows.arrays[f"window.sums.{name}"][0], atol=1e-6)
    np.testing.assert_allclose(progress.tally.moves, rows.arrays["window.sums.tally.moves"][0], rtol=1e-6)

    run = sj.learn(game, learner.replace(episodes=1000), state=state)
    assert run.converged
    assert sj.exact.mean_field_error(run.mean_field, sj.solve(game, 3.0).mean_field) < 0.01


def test_the_present_format_stores_what_its_sample_holds():
    """If this fails, the format has changed: docs/development.md says what that takes."""
    game, found = sj.games.congestion_grid(size=3), set()
    for path in (DATA / f"format_{FORMAT_VERSION}" / "every_learner" / "unfinished" / "checkpoints").iterdir():
        found.add(frozenset((name, array.shape[1:]) for name, array in Rows.read(path).arrays.items() if "." in name))
    for kind in LEARNERS.values():
        state = driver.blank_state(game, kind(**SHORT), stored_sweep.RECORD)
        named = zip(schema.stored_names(kind(), state), jax.tree.leaves(state), strict=True)
        assert {(name, leaf.shape) for name, leaf in named if "." in (name or "")} in found


@pytest.mark.slow
def test_a_checkpoint_that_no_longer_fits_is_named(tmp_path):
    out = shutil.copytree(DATA / "format_1" / "unfinished", tmp_path / "out")
    for path in (out / "checkpoints").iterdir():
        rows = Rows.read(path)
        rows.arrays["position"] = np.zeros((len(rows.runs), 3))
        with path.open("wb") as file:
            rows.write(file)
    with pytest.raises(ValueError, match=r"no position of shape \(\).*Delete the folder's checkpoints"):
        run(out)

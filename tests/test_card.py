"""The GPU's kernel, its check and `auto`, on a card that the CPU stands in for. tests/h100 compiles for a real one."""

import re
import shutil
import sys

import jax
import mock_card
import numpy as np
import pytest
from generated_simulators import generated
from kernels import (
    NATIVE,
    assert_simulates_like_the_scan,
    assert_survives_hostile_inputs,
    assert_walks_like_the_scan,
    random_game,
)
from mock_card import CARD
from programs import ring

import sandbox_jax as sj
from sandbox_jax.core import compiling
from sandbox_jax.sampling import backends
from sandbox_jax.sampling.native import build, cuda, proof
from sandbox_jax.sweeps import placement, saving, workers
from sandbox_jax.sweeps.trial import Trial

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which(build.cpu_toolchain().command[0]), reason="no C++ compiler"),
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a real card"),
]
GAME, SHORT = sj.games.sis(), sj.Sandbox(episodes=3, episode_length=100)
# Every warp writes the last state, with no barrier between them.
RACE = ("is_live && role == kCounter", "is_live")
SHIFTED_NOISE = ("y = first + i;", "y = first + i + 1;")


@pytest.fixture
def card(monkeypatch, tmp_path):
    mock_card.plug_in(monkeypatch, tmp_path)
    yield
    mock_card.as_a_new_process()


@pytest.fixture
def trials(monkeypatch):
    """The seconds that a batch is found to take, by card; and the cards that have been tried."""
    seconds, seen = {}, []

    def tried(backlog, workers, *_):
        seen.append(workers.machine.card)
        return Trial(0, {workers.machine.batch_size(backlog.group): seconds[workers.machine.card]})

    monkeypatch.setattr(placement, "tried", tried)
    monkeypatch.setattr(placement, "_FEW_PER_CORE", 0)
    return seconds, seen


@pytest.mark.parametrize(
    ("sizes", "shared_bytes"),
    [((25, 4, 5), 64_144), ((33, 4, 5), 61_584), ((200, 4, 3), 22_256), ((150, 3, 0), 6_224), ((2, 11, 0), 16_856)],
    ids=["all staged", "counts in global memory", "only the kernel staged", "nothing staged", "long rows"],
)
def test_the_warps_take_the_scans_steps(sizes, shared_bytes, card):
    rng = np.random.default_rng(sizes[0])
    game = random_game(*sizes, rng)
    # This also passes the check, which has kernels that all paths share.
    backend = backends.choose_backend("native", game, CARD)
    assert backend.kernel.shared_bytes == pytest.approx(shared_bytes, abs=100)
    assert_walks_like_the_scan(game, backend, 35, 10**9, rng)


@pytest.mark.parametrize("form", ["dense", "listed"])
def test_a_thread_takes_a_simulators_steps(form, card):
    game = generated(0, ["choice", "while", "exp and log"], form=form)
    # This also passes the check, whose simulator keeps the moves that it meets.
    assert_simulates_like_the_scan(game, backends.choose_backend("native", game, CARD), np.random.default_rng(0), 35)


def test_a_simulators_kernel_that_fails_its_check_is_not_used(monkeypatch, tmp_path):
    mock_card.plug_in(monkeypatch, tmp_path, ("walk.first_step + done", "walk.first_step"))
    assert "it failed its check" in backends.kernel_for(ring(), CARD)
    mock_card.as_a_new_process()


def test_and_in_float64_with_counts_past_a_byte(card, float64):
    game = random_game(1, 1, 0, rng := np.random.default_rng(0))
    assert_walks_like_the_scan(game, backends.choose_backend("native", game, CARD), 2, 0, rng)


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
@pytest.mark.parametrize("sizes", [(9, 4, 5, False, False), (60, 11, 60, True, True)])
def test_no_input_leads_out_of_bounds_and_no_warps_race(sizes, sanitizers, tmp_path):
    source, sizes = NATIVE / "card_on_cpu.cc", build.Sizes(*sizes)
    assert_survives_hostile_inputs(source, sizes, sanitizers, tmp_path, "-DSHARED_BYTES=65536", "-pthread", trials=12)


def test_a_race_between_warps_would_be_seen(tmp_path):
    (tmp_path / "cuda.cu").write_text((build.SOURCES / "cuda.cu").read_text().replace(*RACE))
    source, sizes = shutil.copy(NATIVE / "card_on_cpu.cc", tmp_path), build.Sizes(9, 4, 5, False, False)
    with pytest.raises(AssertionError, match="data race"):
        assert_survives_hostile_inputs(source, sizes, "thread", tmp_path, "-DSHARED_BYTES=65536", "-pthread", trials=2)


def test_the_check_is_made_once_for_each_driver_and_card(card, monkeypatch):
    checks, agrees = [], proof._agrees
    monkeypatch.setattr(proof, "_agrees", lambda *given: checks.append(given) or agrees(*given))
    other = CARD._replace(kind="Another")
    for driver, each, count in [("1", CARD, 1), ("1", CARD, 1), ("2", CARD, 2), ("2", other, 3), ("1", CARD, 3)]:
        mock_card.as_a_new_process()
        monkeypatch.setattr(cuda, "driver_version", lambda driver=driver: driver)
        assert backends.choose_backend("auto", GAME, each).name == "native"
        assert len(checks) == count


@pytest.mark.parametrize("fault", ["build", "launch", "check"])
def test_a_kernel_that_fails_ends_in_the_cpus_right_answer(fault, monkeypatch, tmp_path, caplog, trials):
    compiled, trials[0][None] = cuda._compiled, 100.0
    mock_card.plug_in(monkeypatch, tmp_path, SHIFTED_NOISE if fault == "check" else None)
    if fault == "build":
        monkeypatch.setattr(cuda, "_compiled", compiled)
        monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    elif fault == "launch":
        monkeypatch.setattr(cuda, "built", lambda *_: cuda.CardKernel("no code", 32, 160, 0))
    results = [sj.sweep(GAME, sj.Sandbox(), seeds=4) for _ in range(2)][-1]
    assert (results.attrs["device"], results.attrs["backend"]) == ("cpu", "native")
    assert np.abs(results["mean_field"].values - np.asarray(sj.solve(GAME, 3.0).mean_field)).sum(-1).max() < 0.02
    (line,) = "\n".join(caplog.messages).splitlines()
    assert "on the CPU, as on Mock H100" in line
    assert {"build": "cuda12 extra", "launch": "did not run", "check": "failed its check"}[fault] in line

    mock_card.as_a_new_process()
    with pytest.raises(ValueError, match="delete .*failed" if fault == "check" else '"native" cannot run'):
        sj.sweep(GAME, SHORT, backend="native")
    assert len(list(tmp_path.glob("check-*"))) == (fault == "check")
    mock_card.as_a_new_process()


def test_a_few_paths_stay_on_the_cpu_untried(card, monkeypatch):
    monkeypatch.setattr(placement, "tried", None)
    monkeypatch.setattr(cuda, "built", None)
    assert "Runs on: the CPU, as 4 paths are too few" in str(sj.dry_run(GAME, SHORT, seeds=4))
    run = sj.learn(GAME, SHORT, jax.random.key(0))
    assert isinstance(run.state.backend.kernel, build.CpuKernel)


def test_a_short_sweep_is_timed_on_the_cpu_alone(card, monkeypatch):
    monkeypatch.setattr(placement, "_FEW_PER_CORE", 0)
    assert "could not compile and end it sooner" in sj.dry_run(GAME, SHORT, seeds=4).placement


@pytest.mark.parametrize(("on_card", "device"), [(50.0, CARD.kind), (5000.0, "cpu")])
def test_a_sweep_goes_where_its_trial_ends_sooner_and_again_later(on_card, device, card, trials):
    trials[0].update({None: 100.0, CARD: on_card})
    results = sj.sweep(GAME, SHORT, seeds=4)
    assert (results.attrs["device"], results.attrs["backend"]) == (device, "native")
    assert trials[1] == [None, CARD]
    with jax.default_device(jax.devices()[0]):
        np.testing.assert_allclose(results["q_values"], sj.sweep(GAME, SHORT, seeds=4)["q_values"], atol=1e-4)

    placement._BATCH_SECONDS.clear()
    assert f"{on_card:,.1f} s on Mock H100" in sj.dry_run(GAME, SHORT, seeds=4).placement
    assert trials[1] == [None, CARD]


def test_episodes_that_call_the_host_never_reach_the_card(card, trials):
    trials[0][None] = 100.0
    game, learner = sj.games.garnet(num_states=201), sj.PlanningSandbox(episodes=1, episode_length=100)
    assert "call back to the host" in sj.dry_run(game, learner, errors=False).placement


def test_a_sweep_on_the_card_resumes_bit_for_bit(card, tmp_path, monkeypatch, episodes_run):
    def interrupt(*_):
        raise KeyboardInterrupt

    def sweep(out):
        return sj.sweep(GAME, SHORT, seeds=4, out=tmp_path / out, backend="native")

    whole = sweep("whole")
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_TURN_SECONDS", 0)
        patch.setattr(saving.Saver, "note", interrupt)
        with pytest.raises(KeyboardInterrupt):
            sweep("paused")
    episodes_run.clear()
    monkeypatch.setattr(compiling, "compiled_for_card", None)
    assert sweep("paused").equals(whole)
    assert (whole.attrs["device"], len(episodes_run)) == (CARD.kind, 4 * 2)


@pytest.mark.parametrize("outer", [lambda function: function, jax.jit], ids=["vmap", "jit of vmap"])
def test_a_callers_batch_takes_the_cards_kernel(outer, card):
    def runs(backend):
        return outer(jax.vmap(lambda seed: sj.learn(GAME, SHORT, jax.random.key(seed), backend=backend)))(np.arange(3))

    found = runs("auto")
    assert isinstance(found.state.backend.kernel, cuda.CardKernel)
    np.testing.assert_allclose(found.q_values, runs("scan").q_values, atol=1e-4)


def test_a_trial_is_not_taken_for_another_games(card, trials):
    trials[0].update({None: 100.0, CARD: 5000.0})
    for reward in (lambda mean_field, _: mean_field, lambda mean_field, _: -mean_field):
        sj.dry_run(sj.tabular_game(np.full((2, 2, 2), 0.5), reward, discount=0.5), SHORT, errors=False)
    assert trials[1] == [None, CARD] * 2


def test_a_real_trial_times_both_devices(card, monkeypatch):
    monkeypatch.setattr(placement, "_FEW_PER_CORE", 0)
    monkeypatch.setattr(placement, "_CARD_COMPILE_SECONDS", -1)
    assert re.search(r"a trial puts it at [\d.]+ s on Mock H100 and", sj.dry_run(GAME, SHORT, seeds=4).placement)

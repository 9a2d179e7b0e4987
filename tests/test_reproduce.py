"""The rule that judges the paper's claims, and the command that measures them. CI runs all of it in quick mode."""

import re
from importlib import resources

import numpy as np
import pytest
from test_cli import invoke
from test_docs import PAGES, ROOT

from sandbox_jax.cli.config import read_config
from sandbox_jax.cli.reproduce.claims import FAILS, HOLDS, HOLDS_WITH_ROOM, fitted_slope

pytestmark = pytest.mark.slow


def test_a_slope_and_its_interval_recover_a_known_power():
    x, rng = np.arange(6.0), np.random.default_rng(0)
    slopes = [fitted_slope(x, 2 ** (3 - 0.5 * x + 0.2 * rng.normal(size=(16, 6)))) for _ in range(100)]
    assert np.mean([slope.value for slope in slopes]) == pytest.approx(-0.5, abs=0.005)
    assert np.mean([slope.low <= -0.5 <= slope.high for slope in slopes]) >= 0.9
    assert [slopes[0].standing(bound) for bound in (-0.25, -0.5, -0.75)] == [HOLDS_WITH_ROOM, HOLDS, FAILS]


def test_every_config_is_valid_and_every_figure_of_the_docs_is_shown():
    files = [file for file in resources.files("sandbox_jax.configs.reproduce").iterdir() if file.suffix == ".toml"]
    assert min(len(read_config(str(file)).expanded.seeds) for file in files) >= 8
    shown = {name for page in PAGES for name in re.findall(r"figures/(\w+\.png)\)", page.read_text("utf-8"))}
    assert shown == {file.name for file in (ROOT / "docs" / "figures").iterdir()}


def test_quick_mode_makes_a_figure_and_judges_nothing(tmp_path):
    outcome = invoke("reproduce", "closed_classes", "--quick", "--out", tmp_path)
    assert outcome.exit_code == 0, outcome.output
    assert (tmp_path / "quick" / "figures" / "closed_classes.png").exists()
    assert "not judged" in (tmp_path / "quick" / "claims.md").read_text("utf-8")
    assert "Did you mean 'lemmas'" in invoke("reproduce", "lemas", "--out", tmp_path).output

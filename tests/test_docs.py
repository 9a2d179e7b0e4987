"""The examples in the README and the docs run, and their own assertions hold."""

import ast
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import LocalCluster

import sandbox_jax as sj
from sandbox_jax.cli.config import read_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


class SlurmOnThisMachine(LocalCluster):
    def __init__(self, cores, processes, memory, walltime):
        super().__init__(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None)

    def scale(self, n=1, jobs=None):
        return super().scale(n)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=SlurmOnThisMachine))
    code = ast.parse("\n".join(blocks(page, "python")))
    # An example that only runs could print anything.
    assert any(isinstance(statement, ast.Assert) for statement in code.body)
    exec(compile(code, page.name, "exec", optimize=0), {})


def test_the_example_policy_file(tmp_path):
    (tmp_path / "p.json").write_text(blocks(ROOT / "docs" / "population.md", "json")[0], encoding="utf-8")
    assert sj.load_policy(tmp_path / "p.json", sj.games.sis()).policy.shape == (2, 2)


def test_the_api_page_names_all_that_is_public():
    assert set(sj.__all__) <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))


def test_the_example_config(tmp_path):
    (tmp_path / "config.toml").write_text(blocks(ROOT / "docs" / "sweeps.md", "toml")[0], encoding="utf-8")
    assert read_config(str(tmp_path / "config.toml")).expanded.shape == (2, 5, 3, 16)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / file).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]

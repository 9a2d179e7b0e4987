"""The commands. Each imports what it needs when it runs, so that --help waits for none of it."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

ConfigArgument = Annotated[str, typer.Argument(help="A TOML file, or the name of an example such as congestion.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Start afresh, in place of what that folder holds.")]


def _console(stderr: bool = False) -> Console:
    # Names from a user's game are text, not markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        _console(stderr=True).print(f"Error: {error}", soft_wrap=True)
        raise typer.Exit(2 if isinstance(error, ValueError) else 1) from None


@app.callback()
def main() -> None:
    """Learn stationary mean-field equilibria along a single sample path."""


@app.command()
def run(
    config: ConfigArgument,
    out: Annotated[Path | None, typer.Option(help="The folder to save in. A sweep that it holds goes on.")] = None,
    overwrite: OverwriteOption = False,
    dry: Annotated[bool, typer.Option("--dry-run", help="Only print paths, steps, memory and time.")] = False,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address, to run on its workers.")] = None,
) -> None:
    """Run a config's sweep, and save its results, figures and report."""
    from sandbox_jax.cli.painters import painters

    with _plain_errors():
        if dry:
            _console().print(str(_swept(config, None if overwrite else out, scheduler, dry=True)), soft_wrap=True)
            return
        if out is None:
            raise ValueError("--out is missing: name a folder for the results, or ask for --dry-run.")
        with painters() as mapping:
            try:
                results = _swept(config, out, scheduler, overwrite=overwrite)
            except KeyboardInterrupt:
                advice = "Run the same command" + (", without --overwrite," if overwrite else "")
                _console(stderr=True).print(f"Stopped. {advice} to go on.")
                raise typer.Exit(130) from None
            _show(results, out, mapping)


def _swept(config: str, out: Path | None, scheduler: str | None, *, overwrite: bool = False, dry: bool = False) -> Any:
    """A config's results; or if `dry`, its estimate."""
    from sandbox_jax import dry_run, sweep
    from sandbox_jax.cli.config import read_config
    from sandbox_jax.sweeps.saving import saved_record

    chosen = read_config(config)
    record = chosen.record
    if out is not None and not (overwrite or chosen.chose_record):
        record = saved_record(out.expanduser()) or record
    arguments = (chosen.game, chosen.learner, chosen.seeds, chosen.grid, out)
    with _client(scheduler) as client:
        options = {"backend": chosen.backend, "record": record, "batch_size": chosen.batch_size, "client": client}
        if dry:
            return dry_run(*arguments, **options)
        return sweep(*arguments, overwrite=overwrite, progress=True, description=chosen.text, **options)


def _show(results: Any, out: Path, mapping: Callable[..., Any]) -> None:
    from sandbox_jax.report import print_summary, write_report
    from sandbox_jax.report.figures import drawn_figures, write_figures
    from sandbox_jax.storage.store import FIGURES_FOLDER, RESULTS_FILE

    console = _console()
    print_summary(results, console)
    console.print(f"Results: {out / RESULTS_FILE}", soft_wrap=True)
    drawn = drawn_figures(results, mapping)
    page = write_report(results, out)
    written = write_figures(drawn, out.expanduser() / FIGURES_FOLDER)
    console.print(f"Figures: {len(written)} in {out / FIGURES_FOLDER}\nReport: {page}", soft_wrap=True)


def _client(scheduler: str | None) -> contextlib.AbstractContextManager[Any]:
    if scheduler is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask: install the extra, as with pip install ".[dask]".') from None
    return Client(scheduler)


@app.command("report")
def report_on(folder: Annotated[Path, typer.Argument(help="A sweep's folder, finished or not.")]) -> None:
    """Write report.html and runs.csv for a sweep's results."""
    from sandbox_jax import report
    from sandbox_jax.storage import store

    with _plain_errors():
        results = store.load(folder)
        page = report.write_report(results, folder.parent if folder.is_file() else folder)
        report.print_summary(results, _console())
        _console().print(f"Report: {page}", soft_wrap=True)


@app.command()
def solve(
    config: ConfigArgument,
    out: Annotated[Path | None, typer.Option(help="A folder to save the equilibria in.")] = None,
    overwrite: OverwriteOption = False,
    nash: Annotated[bool, typer.Option("--nash", help="Find Nash's equilibrium, not that at the learner's λ.")] = False,
) -> None:
    """Solve a config's game for each setting of its grid: exactly from its tables, or from a simulator's samples."""
    from sandbox_jax.cli.config import read_config
    from sandbox_jax.report.listings import print_equilibrium
    from sandbox_jax.report.settings import at_place
    from sandbox_jax.storage import store
    from sandbox_jax.sweeps.equilibria import solve_grid

    console = _console()
    with _plain_errors():
        grid = read_config(config, float64=True).expanded
        with contextlib.nullcontext() if out is None else store.claimed(out) as folder:
            if folder is not None and not overwrite:
                store.require_unused(folder)
            equilibria = solve_grid(grid, nash=nash)
            if folder is not None:
                if overwrite:
                    store.clear(folder)
                store.save(equilibria, folder / store.RESULTS_FILE)
        for place in range(len(grid.settings)):
            print_equilibrium(at_place(equilibria, place), console)
    if not equilibria["converged"].all():
        raise typer.Exit(1)


@app.command()
def check(config: ConfigArgument) -> None:
    """Hold a config's game and learner against the paper's assumptions, and say what to expect."""
    from sandbox_jax import exact
    from sandbox_jax.cli.config import read_config
    from sandbox_jax.report.settings import described

    console = _console()
    with _plain_errors():
        grid = read_config(config, float64=True).expanded
        for setting in grid.settings:
            findings = exact.check(setting.game, learner=setting.learner)
            console.print("\n".join(filter(None, (described(setting.values), f"{findings}\n"))))


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(help="The folder to save in. Sweeps that it holds go on.")] = Path("reproduced"),
    names: Annotated[
        list[str] | None, typer.Argument(help="Experiments, such as paper or lemmas; all by default.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Tiny runs, which only show that it all works.")] = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Remake the docs' figures, and measure the paper's claims."""
    from sandbox_jax.cli.reproduce import EXPERIMENTS, run_experiments

    console = _console()
    with _plain_errors():
        for line in run_experiments(out, names or list(EXPERIMENTS), quick=quick, overwrite=overwrite):
            console.print(line, soft_wrap=True)


@app.command()
def games() -> None:
    """List the catalogue of games, with their parameters."""
    from sandbox_jax.report.listings import print_catalogue

    print_catalogue(_console())

"""The report: one HTML page that needs nothing beside it, and a CSV of the runs."""

import base64
import itertools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import xarray as xr
from matplotlib.figure import Figure

from sandbox_jax.core.messages import describe_regret
from sandbox_jax.report import plots
from sandbox_jax.report.figures import mean_field_figure, png_of
from sandbox_jax.report.rankings import best_of_learner, failures, ranking, runs_table
from sandbox_jax.report.settings import (
    at_place,
    described,
    floor_text,
    game_parameters,
    label,
    parameters,
    score_title,
    share_text,
    shown,
    tidy,
    uncertainty_text,
)
from sandbox_jax.report.statics import statics_figure
from sandbox_jax.run.reasons import REASONS
from sandbox_jax.storage import files, store
from sandbox_jax.storage.results import unlike_versions

# These keep the page readable, and to about a megabyte.
_MOST_ROWS, _MOST_RANKED_IN_FIGURE, _MOST_MAPS, _MOST_SEEDS = 1000, 15, 6, 12
# A spreadsheet runs a cell that begins with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_report(results: xr.Dataset, folder: str | Path) -> Path:
    """Write report.html and runs.csv in a folder, and return the page's path. Files of the user's stay."""
    results = tidy(results)
    folder, table = Path(folder).expanduser(), runs_table(results)
    if "learner" in table:
        table["learner"] = [
            f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text for text in table["learner"]
        ]
    # The mark at the start makes spreadsheets read UTF-8.
    listed = files.write_own(folder / store.TABLE_FILE, table.to_csv(index=False).encode("utf-8-sig"))
    return files.write_own(folder / store.REPORT_FILE, _page(results, listed.name).encode())


def _page(results: xr.Dataset, table_file: str) -> str:
    ranked, failed = ranking(results), dict(failures(results))
    best, finished = ranked.iloc[0], int(results["finished"].sum())
    ranks = {place: rank for rank, place in enumerate(ranked.index, 1)}
    top = ranked.head(_MOST_ROWS)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sandbox_jax.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"score": _score, "shown": shown, "count": "{:,.0f}".format, "share": share_text}
    return environment.get_template("page.html").render(
        attrs=results.attrs,
        table_file=table_file,
        regret=_regret(best),
        floor=floor_text(at_place(results, ranked.index[0])),
        versions=unlike_versions(results),
        score=score_title(results),
        measured="mean_field_error" in results,
        uncertainty=uncertainty_text(results),
        settings=len(ranked),
        games=_over_games(results, ranked),
        is_ranked=ranked["median_rank"].max() > 1,
        seeds=results.sizes["seed"],
        runs=results["finished"].size,
        finished=finished,
        converged=int(results["converged"].sum()),
        best=best.to_dict() | {"label": label(at_place(results, ranked.index[0]))},
        overlapping=int((ranked["median_low"].iloc[1:] <= best["median_high"]).sum()),
        parameters=parameters(results),
        rows=top.to_dict("records"),
        figures=_figures(results, ranked) if finished else {},
        advice=[
            (*REASONS[reason], int(results[reason].sum()))
            for reason in REASONS
            if reason in results and results[reason].any()
        ],
        failures=[
            (
                ranks[place],
                label(at_place(results, place)),
                {name: _seeds(each) for name, each in failed[place].items()},
            )
            for place in sorted(failed, key=lambda place: ranks[place])[:_MOST_ROWS]
        ],
        failed_settings=len(failed),
        details={name: json.loads(results.attrs[f"{name}_settings"]) for name in ("game", "learner")},
    )


def _over_games(results: xr.Dataset, ranked: Any) -> dict[str, Any]:
    """If the game's settings vary: how many they are, the learner's best over them, and its scores and first places."""
    if not (keys := game_parameters(results)):
        return {}
    best = best_of_learner(results, ranked)
    own = ranked[(ranked[list(best)] == list(best.values())).all(axis=1)]
    firsts, count = (int((each["median_rank"] == 1).sum()) for each in (own, ranked))
    medians = (own if count < len(ranked) else ranked)["median"]
    return {
        "keys": keys,
        "count": count,
        "best": described(best),
        "firsts": firsts,
        "scores": medians.agg(["min", "max"]).tolist(),
    }


def _figures(results: xr.Dataset, ranked: Any) -> dict[str, Any]:
    def drawn(plot: Callable[..., Any], size: tuple[float, float], *names: str, **options: Any) -> str:
        figure = Figure(figsize=size, layout="constrained")
        plot(results, *names, ax=figure.subplots(), **options)
        return _image(figure)

    varied = [name for name in parameters(results) if ranked[name].nunique() > 1]
    of_game = game_parameters(results)
    every = [pair for pair in itertools.combinations(varied, 2) if not set(pair) <= set(of_game)]
    pairs = every[:_MOST_MAPS]
    height = 1 + 0.26 * min(len(ranked), _MOST_RANKED_IN_FIGURE)
    clocks: tuple[str, ...] = ("samples", "seconds") if "history_seconds" in results else ("samples",)
    # With one state, μ is always 1.
    clocks = clocks if results.sizes["state"] > 1 else ()
    return {
        "ranking": drawn(plots.plot_ranking, (10, height), most=_MOST_RANKED_IN_FIGURE)
        if len(ranked) > 1 and not of_game
        else "",
        "statics": [(name, _image(statics_figure(results, name))) for name in of_game[:_MOST_MAPS]],
        "maps": [(pair, drawn(plots.plot_heat_map, (5.4, 4), *pair)) for pair in pairs],
        "more_maps": len(every) - len(pairs),
        "curves": [(clock, drawn(plots.plot_error, (10, 4.6), against=clock, most=6)) for clock in clocks],
        "mean_field": _image(mean_field_figure(at_place(results, ranked.index[0]))),
    }


def _image(figure: Figure) -> str:
    return f"data:image/png;base64,{base64.b64encode(png_of(figure, 120)).decode()}"


def _regret(setting: Any) -> str:
    share = setting.get("regret_share", math.nan)
    return "" if math.isnan(share) else describe_regret(share)


def _score(value: float) -> str:
    return "" if math.isnan(value) else "failed" if math.isinf(value) else f"{value:#.3g}"


def _seeds(seeds: list[int]) -> str:
    more = f" and {len(seeds) - _MOST_SEEDS:,} more" if len(seeds) > _MOST_SEEDS else ""
    return ", ".join(map(str, seeds[:_MOST_SEEDS])) + more

"""Rank a sweep's settings, and lay its runs out as a table."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import bdtrc

from sandbox_jax.report.settings import (
    columns_of,
    game_numbers,
    game_parameters,
    grid_keys,
    parameters,
    score_name,
    scores,
    spread,
    tidy,
)
from sandbox_jax.run.reasons import REASONS
from sandbox_jax.storage.outline import RANKING_COLUMNS


def ranking(results: xr.Dataset) -> pd.DataFrame:
    """A row for each setting, the lowest median score first. The index is the setting's flat place in the grid.

    Only a learner's settings compete. The game's follow each other in the grid's order, and `median_rank` counts from
    1 within each.

    The columns are its parameters; `median`, with `median_low` and `median_high` of a 95% bootstrap interval over
    the seeds; the counts `finished` and `converged`; and the median `regret_share`.

    The score is the distance from the equilibrium at the run's own λ, and ∞ for a run that failed. Regret and
    exploitability would favour whatever plays the greediest, wherever it leaves the population.
    """
    results = tidy(results)
    seeds = results.sizes["seed"]
    ordered = np.sort(scores(results).values.reshape(-1, seeds))
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    bounds = np.full((3, len(ordered)), np.nan)
    for count in np.unique(counts[counts > 0]):
        rows = ordered[counts == count, :count]
        bounds[:, counts == count] = np.median(rows, axis=1), *_interval(rows)
    columns = columns_of(results, parameters(results))
    totals = {name: results[name].values.reshape(-1, seeds).sum(1) for name in ("finished", "converged")}
    if "regret_share" in results:
        totals["regret_share"] = spread(results["regret_share"].values.reshape(-1, seeds).T)[1]
    table = pd.DataFrame(columns | dict(zip(RANKING_COLUMNS, bounds, strict=True)) | totals)
    games = game_numbers(results)
    table = table.iloc[np.lexsort((bounds[0], games))]
    return table.assign(median_rank=table.groupby(games[table.index]).cumcount() + 1)


def best_of_learner(results: xr.Dataset, ranked: pd.DataFrame) -> dict[str, Any]:
    """The values of the learner's keys that have the best mean rank over the game's settings, in a `ranking`."""
    own = [name for name in parameters(results) if name not in game_parameters(results)]
    if not own:
        return {}
    mean_ranks = ranked.groupby(own, sort=False)["median_rank"].transform("mean")
    return {name: ranked.at[mean_ranks.idxmin(), name] for name in own}


def _interval(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The percentile bootstrap of the median of sorted rows, with no resampling error.

    A resample's k-th smallest is at most the j-th of the n values when k or more of its draws are, which is binomial.
    For an even n, the lower of the two middle values gives the low end and the upper the high end.
    """
    count = ordered.shape[1]
    if count == 1:
        return (np.full(len(ordered), np.nan),) * 2
    at_most = bdtrc((count - 1) // 2, count, np.arange(1, count + 1) / count)
    first = int(np.argmax(at_most >= 0.025))
    return ordered[:, first], ordered[:, -1 - first]


def runs_table(results: xr.Dataset) -> pd.DataFrame:
    """A row for each run, and a column for each parameter, the seed, and each number, flag and statistic of a run."""
    results = tidy(results)
    leading = (*grid_keys(results), "seed")
    own = [str(name) for name, variable in results.data_vars.items() if variable.dims == leading]
    first = [name for name in ("finished", "converged", score_name(results)) if name in own]
    names = [*parameters(results), "seed", *first, *(name for name in own if name not in first)]
    columns = {name: results[name].broadcast_like(results["converged"]).values.ravel() for name in names}
    for name in ("welfare", "statistics", "exact_welfare", "exact_statistics"):
        if name in results and (dims := results[name].dims[len(leading) :]):
            entries = itertools.product(*(results[dim].values for dim in dims))
            titles = (f"{name}[{', '.join(map(str, entry))}]" for entry in entries)
            columns |= dict(zip(titles, results[name].values.reshape(results["converged"].size, -1).T, strict=True))
    return pd.DataFrame(columns)


def failures(results: xr.Dataset) -> list[tuple[int, dict[str, list[Any]]]]:
    """For each setting with finished runs that did not converge: its flat place, and their seeds by reason."""
    seeds = results["seed"].values
    flags = {
        name: results[reason].values.reshape(-1, len(seeds))
        for reason, (name, _) in REASONS.items()
        if reason in results
    }
    failed = np.flatnonzero(np.any([flag.any(1) for flag in flags.values()], axis=0))
    return [
        (int(place), {name: seeds[flag[place]].tolist() for name, flag in flags.items() if flag[place].any()})
        for place in failed
    ]

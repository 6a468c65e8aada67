"""What only a joint forecast gives: coverage of sums, spreads and daily totals, and path scores.

Paths are scored beside the same values shuffled independently, which have the same marginals.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from tasks import TASKS

import mixcast

SAMPLES, PAIRS = 100, 2000


def weights_for(data: xr.DataArray, rng: np.random.Generator) -> pd.DataFrame:
    """Sums of random outputs, and spreads between random outputs and between the most alike."""
    labels, rows = data[data.dims[1]].values, []
    alike = pd.DataFrame(data.values[:1000]).diff().corr().fillna(-1).to_numpy(copy=True)
    alike[alike > 1 - 1e-9] = -1
    for number in range(40):
        members = rng.choice(len(labels), rng.integers(3, len(labels)), replace=False)
        rows += [(f"sum {number}", labels[member], 1) for member in members]
        one, other = members[:2]
        for kind, partner in (("spread", other), ("neighbours", alike[one].argmax())):
            rows += [
                (f"{kind} {number}", labels[one], 1),
                (f"{kind} {number}", labels[partner], -1),
            ]
    return pd.DataFrame(rows, columns=["aggregate", "output", "weight"])


def coverage(observed: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> str:
    return f"{np.mean((lower <= observed) & (observed <= upper)):.1%}"


def path_scores(paths: np.ndarray, observed: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The energy score, and the variogram score of order 1/2, of (values, samples)."""
    apart = np.linalg.norm(paths - np.roll(paths, 1, axis=1), axis=0).mean()
    energy = np.linalg.norm(paths - observed[:, None], axis=0).mean() - apart / 2
    expected = (np.abs(paths[pairs[0]] - paths[pairs[1]]) ** 0.5).mean(axis=1)
    variogram = np.mean((np.abs(observed[pairs[0]] - observed[pairs[1]]) ** 0.5 - expected) ** 2)
    return np.array([energy, variogram])


def assess(result: xr.Dataset, weights: pd.DataFrame, rng: np.random.Generator) -> dict[str, str]:
    dim, row = result["observed"].dims[-1], {}
    matrix = weights.pivot_table("weight", "output", "aggregate", fill_value=0)
    matrix = matrix.reindex(result[dim].values, columns=result["aggregate"].values, fill_value=0)
    observed, paths = result["observed"].values, result["forecast_sample"].values
    sums, bands = (
        observed @ matrix.values,
        result["aggregate_quantile"].sel(quantile=[0.1, 0.9]).values,
    )
    for kind in ("sum", "spread", "neighbours"):
        own = matrix.columns.str.startswith(kind)
        row[kind] = coverage(sums[..., own], *np.moveaxis(bands[:, :, own], -1, 0))
    totals = np.quantile(paths[:, :24].sum(axis=1), [0.1, 0.9], axis=-1)
    row["daily total"] = coverage(observed[:, :24].sum(axis=1), *totals)

    scale = np.abs(result["observed"] - result["naive"]).mean(["init_time", "lead_time"]).values
    errors = (observed - result["forecast_mean"].values) / scale
    paths = (paths - result["forecast_mean"].values[..., None]) / scale[:, None]
    pairs, joint, shuffled = rng.integers(errors[0].size, size=(2, PAIRS)), 0, 0
    for issue, seen in zip(paths, errors, strict=True):
        flat = issue.reshape(-1, SAMPLES)
        joint += path_scores(flat, seen.ravel(), pairs)
        shuffled += path_scores(rng.permuted(flat, axis=1), seen.ravel(), pairs)
    changes = zip(("energy", "variogram"), joint / shuffled - 1, strict=True)
    return row | {name: f"{change:+.1%}" for name, change in changes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder, rows = parser.parse_args().data, {}
    for name, task in TASKS.items():
        data, settings = task(folder)
        rng = np.random.default_rng(0)
        weights = weights_for(data, rng)
        result = mixcast.backtest(data, samples=SAMPLES, aggregates=weights, **settings)
        rows[name] = assess(result, weights, rng)
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()

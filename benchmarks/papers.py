"""The three tasks on which multi-output processes are usually compared.

    python benchmarks/papers.py --data DIR [--json] [--figure docs/images/eeg.png]

Every family is fitted to the training values by maximum likelihood. The one selected is the best at
the task's own score on folds of the training values. Hidden values are kept apart, for scoring.

Data: the UCI EEG database (Begleiter), the Pacific Exchange Rate Service, and Goovaerts (1997).
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import mixgp as mg
from mixgp import plots
from mixgp.arrays import Array

FAMILIES = [
    "independent",
    "ILMM",
    "ILMM with levels",
    "OILMM",
    "decoupled SLFM",
    "SLFM",
    "separable",
    "convolved",
    "linear GPAR",
]
PUBLISHED = {
    "eeg": "independent 1.75, ILMM and OILMM 0.49, GPAR 0.26",
    "exchange": "independent 0.60, convolved 0.24, OILMM 0.19, GPAR 0.03",
    "jura": "independent 0.574, ICM 0.460, convolved 0.455, GPRN 0.453, GPAR 0.432",
}


@dataclass(frozen=True)
class Task:
    """All that fitting and selection may see."""

    x: Array
    y: Array
    """(n, p), with NaN for the hidden values."""
    names: list[str]
    folds: list[Array]
    """Masks of training values that resemble the hidden ones."""
    score: Callable[[Array, Array, Array], float]
    """Of one output's errors, true values and training values."""
    kernels: dict[str, mg.Kernel]
    """The first is the published choice."""
    too_slow: tuple[str, ...] = ()
    """Families that are left out, as their dense fits would take minutes."""
    rehearsal: int = 0
    """If the task is to extrapolate, so is validation: it refits on this many first rows."""

    def scored(self, predicted: Array, truth: Array, mask: Array) -> float:
        return np.mean(
            [
                self.score((guess - true)[at], true[at], seen)
                for guess, true, seen, at in zip(
                    predicted.T, truth.T, self.y.T, mask.T, strict=True
                )
                if at.any()
            ]
        )


def marked(table: pd.DataFrame, **rows: slice | Array) -> Array:
    mask = np.zeros(table.shape, bool)
    for name, where in rows.items():
        mask[where, table.columns.get_loc(name)] = True
    return mask


def eeg(folder: Path) -> tuple[Task, Array, Array]:
    table = pd.read_csv(folder / "eeg.csv", index_col=0)
    hidden, fold = (marked(table, FZ=at, F1=at, F2=at) for at in (slice(156, 256), slice(96, 156)))
    task = Task(
        np.arange(256.0),
        table.mask(hidden).to_numpy(),
        list(table),
        [fold],
        lambda errors, truth, _: np.mean(errors**2) / truth.var(),
        {"EQ": mg.EQ(5.0), "two scales": 0.5 * mg.EQ(3.0) + 0.5 * mg.Matern12(50.0)},
        too_slow=("convolved",),
        rehearsal=156,
    )
    return task, table.to_numpy(), hidden


def exchange(folder: Path, *, nguyen: bool = True) -> tuple[Task, Array, Array]:
    table = 1 / pd.read_csv(folder / "exchange2007.csv").filter(like="/USD")
    table.columns = table.columns.str[:3]
    first = (99, 149) if nguyen else (49, 49)
    hidden = marked(table, CAD=slice(49, 100), JPY=slice(first[0], 150), AUD=slice(first[1], 200))
    folds = [np.roll(hidden, shift, axis=0) & ~hidden for shift in (50, 100, 150, 200)]
    task = Task(
        np.arange(len(table), dtype=float),
        table.mask(hidden).to_numpy(),
        list(table),
        folds,
        lambda errors, truth, seen: np.mean(errors**2) / np.mean((truth - np.nanmean(seen)) ** 2),
        {"Matern-1/2": mg.Matern12(50.0)},
        too_slow=("SLFM", "convolved"),
    )
    return task, table.to_numpy(), hidden


def jura(folder: Path) -> tuple[Task, Array, Array]:
    train, test = (pd.read_csv(folder / f"jura_{part}.csv") for part in ("train", "test"))
    sites = pd.concat([train, test])
    table = sites[["Ni", "Zn", "Cd"]]
    hidden = marked(table, Cd=slice(len(train), None))
    task = Task(
        sites[["Xloc", "Yloc"]].to_numpy(),
        table.mask(hidden).to_numpy(),
        list(table),
        [marked(table, Cd=np.arange(k, len(train), 10)) for k in range(10)],
        lambda errors, *_: np.abs(errors).mean(),
        {"EQ": mg.EQ(0.3), "two scales": 0.5 * mg.EQ(0.1) + 0.5 * mg.Matern12(1.0)},
    )
    return task, table.to_numpy(), hidden


def triangular(x: Array, y: Array, kernel: mg.Kernel) -> mg.GP:
    """Linear GPAR: each output is a regression on those with more data, plus its own process.

    So H is the inverse of I - slopes, and the likelihood is a product over the outputs.
    """
    order, p = np.argsort(np.isnan(y).sum(0), kind="stable"), y.shape[1]
    slopes, levels, latents, filled = np.zeros((p, p)), np.zeros(p), [kernel] * p, y.copy()
    for place, j in enumerate(order):
        before, seen = order[:place], ~np.isnan(y[:, j])
        design = np.c_[np.ones(len(y)), filled[:, before]]
        # This mean is only ever asked for at the inputs that are fitted.
        mean = mg.LinearMean(lambda _, rows=design[seen]: rows, np.zeros(place + 1))
        fitted = mg.GP(0.5 * kernel + 0.05 * mg.White(), 0.0, mean).fit(x[seen], y[seen, j])
        weights, latents[j] = fitted.prior_mean.weights.value, fitted.kernel
        levels[j], slopes[j, before] = weights[0], weights[1:]
        own = mg.GP(fitted.kernel).condition(x, y[:, j] - design @ weights)
        filled[~seen, j] = design[~seen] @ weights + own.mean(x[~seen])
    matrix = np.linalg.inv(np.eye(p) - slopes)
    return mg.GP(mg.Mixing(matrix, latents), mean=matrix @ levels)


def fitted(family: str, x: Array, y: Array, kernel: mg.Kernel) -> mg.GP:
    """A family with three latents, or two for three outputs, fitted to standardised values."""
    if family == "linear GPAR":
        return triangular(x, y, kernel)
    p, m = y.shape[1], min(3, y.shape[1] - 1)
    basis, variances = mg.principal_components(y, p)
    loadings, noises = basis * variances**0.5, np.full(p, 0.05)
    latents = [v * kernel + 0.05 * mg.White() for v in variances[:m]]
    ilmm = mg.Mixing(loadings[:, :m], [kernel] * m)
    blur = mg.Smoothing(mg.fixed(np.zeros(p)), np.full((p, m), 0.1))
    starts = {
        "independent": mg.GP(mg.Independent([1.0 * kernel] * p), noises),
        "ILMM": mg.GP(ilmm, noises),
        "ILMM with levels": mg.GP(ilmm, noises, np.zeros(p)),
        "OILMM": mg.GP(mg.Orthogonal(basis[:, :m], latents), 0.05),
        "decoupled SLFM": mg.GP(mg.Orthogonal(basis[:, :m], latents, 0.1 * kernel), 0.02),
        "SLFM": mg.GP(ilmm + mg.Independent([0.1 * kernel] * p), noises),
        "separable": mg.GP(mg.Separable(mg.Coregion(loadings), kernel), noises),
        "convolved": mg.GP(mg.DynamicMixing(loadings[:, :m], [kernel] * m, blur), noises),
    }
    return starts[family].fit(x, y, iterations=100)


class Candidate(NamedTuple):
    family: str
    kernel: str
    logarithms: bool

    def __str__(self) -> str:
        return f"{self.family}, {self.kernel}" + ", logarithms" * self.logarithms

    def fit(self, task: Task) -> Callable[[Array], Array]:
        """The function from values with gaps to their posterior medians."""
        there, back = (np.log, np.exp) if self.logarithms else (np.asarray, np.asarray)
        centre, scale = np.nanmean(there(task.y), 0), np.nanstd(there(task.y), 0)
        x, kernel = task.x, task.kernels[self.kernel]
        process = fitted(self.family, x, (there(task.y) - centre) / scale, kernel)
        return lambda y: back(
            process.condition(x, (there(y) - centre) / scale).mean(x) * scale + centre
        )


def candidates(task: Task) -> list[Candidate]:
    """Every family with every kernel, and on logarithms too if all the values are positive."""
    transforms = [False, True] if np.nanmin(task.y) > 0 else [False]
    return [
        Candidate(family, kernel, logarithms)
        for logarithms, kernel, family in product(transforms, task.kernels, FAMILIES)
        if family not in task.too_slow and (family != "convolved" or kernel == "EQ")
    ]


def validate(task: Task, candidate: Candidate, fit: Callable[[Candidate], Callable]) -> float:
    if rows := task.rehearsal:
        fold, truth = task.folds[0][:rows], task.y[:rows]
        past = replace(task, x=task.x[:rows], y=np.where(fold, np.nan, truth))
        return past.scored(candidate.fit(past)(past.y), truth, fold)
    predict = fit(candidate)
    return np.mean(
        [task.scored(predict(np.where(f, np.nan, task.y)), task.y, f) for f in task.folds]
    )


def draw_eeg(task: Task, truth: Array, path: Path) -> None:
    from matplotlib.figure import Figure

    centre, scale = np.nanmean(task.y, 0), np.nanstd(task.y, 0)
    y, shown = (task.y - centre) / scale, [task.names.index(name) for name in ("F2", "F3")]
    unseen = np.where(np.isnan(y), (truth - centre) / scale, np.nan)
    figure = Figure((9, 4.2), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for family, column in zip(("independent", "ILMM"), panels.T, strict=True):
        posterior = fitted(family, task.x, y, task.kernels["EQ"]).condition(task.x, y)
        style = {"outputs": shown, "names": task.names, "samples": 0, "noisy": True}
        plots.bands(posterior, task.x, (task.x, y), axes=column, **style)
        column[0].plot(task.x, unseen[:, shown[0]], ".", color="C1", markersize=3, label="hidden")
        column[0].set_title({"independent": "Independent processes"}.get(family, family))
        column[1].set_xlabel("sample")
    panels[0, 0].legend(frameon=False, loc="lower left")
    figure.supxlabel(
        "Standardised voltages, with 95% bands. Data: UCI EEG database (Begleiter)", size=8
    )
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds papers/")
    parser.add_argument("--json", action="store_true", help="print the selected models' scores")
    parser.add_argument("--figure", type=Path, help="only draw F2 and F3 of the EEG, to this file")
    arguments = parser.parse_args()
    folder, results = arguments.data / "papers", {}
    if arguments.figure:
        return draw_eeg(*eeg(folder)[:2], arguments.figure)
    for load in eeg, exchange, jura:
        name, (task, truth, hidden) = load.__name__, load(folder)
        fit = cache(partial(Candidate.fit, task=task))
        validated = {each: validate(task, each, fit) for each in candidates(task)}
        selected = min(validated, key=validated.__getitem__)
        results[name] = round(task.scored(fit(selected)(task.y), truth, hidden), 4)
        if arguments.json:
            continue
        print(f"\n{name}, published: {PUBLISHED[name]}\n{'':44}validation  hidden")
        for each, score in validated.items():
            line = f"{each!s:44}{score:10.3f}{task.scored(fit(each)(task.y), truth, hidden):8.3f}"
            if load is exchange and not each.logarithms:
                longer, _, unseen = exchange(folder, nguyen=False)
                harder = longer.scored(each.fit(longer)(longer.y), truth, unseen)
                line += f"  ({harder:.3f} on the long split)"
            print(line + "  <- selected" * (each == selected), flush=True)
    if arguments.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()

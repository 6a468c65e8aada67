"""Training the networks, and judging on held-out errors how far to trust and to widen them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from mixcast.stages.calibrate import Calibration
from mixcast.stages.examples import Examples
from mixcast.stages.marginals import TAIL_LEVELS
from mixcast.stages.network import ALL_LEADS, DECILES, MEDIAN, ONE_LEAD, Table, pinball, train
from mixcast.stages.opinion import restore, restrained

_MOST_STEPS = 1_400
_LONG_HISTORY = 600  # in spells
_FLATTERY = 0.95  # of a history of one spell
_TOGETHER = 0.95  # the errors of the networks' average, over those of one that was held out
_LEAST_SECOND = 0.15  # a smaller share is not worth its time
_HANDICAP = 0.3  # of the loss, over the number of spells
_FEWEST_ROWS = 200
_MOST_CHECKED = 10_000
_MANY_OUTPUTS = 5_000


@dataclass(frozen=True)
class Lessons:
    """What the past has to teach. Without examples, `calibration` is already complete."""

    calibration: Calibration
    examples: Examples | None = None
    spells: float = 1.0  # about how many independent forecasts the history holds


@dataclass(frozen=True)
class Member:
    """A network and perhaps a second opinion, with their deciles for errors that neither saw."""

    weights: list[NDArray]
    deciles: NDArray  # (1 or 2, rows, 9)
    targets: NDArray
    importance: NDArray


def ensemble_size(outputs: int) -> int:
    """Networks are most of the cost of a large forecast, and each further one adds little."""
    return 4 if outputs <= _MANY_OUTPUTS else 2


def train_member(lessons: Lessons, number: int, size: int, seed: int) -> Member | None:
    """One of `size` members. Each leaves out other stretches of time."""
    examples, spells = lessons.examples, lessons.spells
    if examples is None:
        return None
    folds = int(np.clip(spells / 40, 4, 12))
    elapsed = examples.origins - examples.origins.min()
    out = elapsed * 4 * folds // (elapsed.max() + 1) % folds == number * folds // size
    rows, checked = examples.rows(~out), examples.rows(out & examples.upright)
    if len(rows) < _FEWEST_ROWS or not len(checked):
        return None

    steps, rng = int(np.clip(5 * spells, 120, _MOST_STEPS)), np.random.default_rng([seed, number])
    errors, checked = _guarded(examples.errors, spells), rng.permutation(checked)[:_MOST_CHECKED]
    networks = [train(ONE_LEAD, errors, rows, steps, rng)]
    deciles = [networks[0].deciles(errors.features[checked])[:, 0]]
    if examples.shapes and 2 * number < size:  # more of them add nothing
        assert examples.links is not None
        shapes, few = _guarded(examples.shapes, spells), examples.links.shape[1]
        networks.append(train(ALL_LEADS, shapes, np.unique(rows // few), 3 * steps // 5, rng))
        cases, case = np.unique(checked // few, return_inverse=True)
        lead, centre, unit = examples.links.reshape(-1, 3)[checked].T
        standard = networks[1].deciles(shapes.features[cases])[case, lead.astype(int)]
        deciles.append(restore(standard, centre, unit))
    held_out = errors.targets[checked, 0], errors.importance[checked, 0]
    return Member([it.weights for it in networks], np.array(deciles), *held_out)


def _guarded(table: Table, spells: float) -> Table:
    """A short history gets more noise, and no stormy spell is allowed to dominate."""
    shortness = max(_LONG_HISTORY / spells, 1) ** 0.25
    noise = shortness * table.noise
    noise = (noise + np.minimum(noise, 0.4) * (shortness - 1) / 2).astype(np.float32)
    some = table.importance[:: 1 + len(table.importance) // _MOST_CHECKED]
    usual = np.median(some[some > 0]) if some.any() else 1
    return replace(table, noise=noise, importance=np.minimum(table.importance, 3 * usual))


def conclude(lessons: Lessons, trained: list[Member | None]) -> Calibration:
    """Blend the networks with the deciles of all errors, and widen the blend until it covers."""
    examples = lessons.examples
    if examples is None:
        return lessons.calibration
    spells, members = lessons.spells, [member for member in trained if member]
    targets = examples.errors.targets[examples.rows(examples.upright), 0]
    pooled = np.quantile(targets, DECILES) + 1e-4 * (DECILES - 0.5)  # never equal
    trust, second, blend = 0.0, 0.0, pooled[None].astype(np.float32)
    opinions = [member.weights[1] for member in members if len(member.weights) > 1]
    if members:
        deciles = np.concatenate([member.deciles[0] for member in members])
        targets = np.concatenate([member.targets for member in members])
        # Together, and given a long history, they deserve more than each earned alone.
        trust = _best_share(blend, deciles, targets, np.ones_like(targets))
        trust += (1 - trust) * trust * spells / (spells + 100)
        blend = trust * deciles + (1 - trust) * blend
    if opinions:  # those members come first
        others = np.concatenate([member.deciles[1] for member in members[: len(opinions)]])
        importance = np.concatenate([member.importance for member in members[: len(opinions)]])
        own = blend[: len(others)]
        others = restrained(others, own)
        # The process was fitted to the held-out steps too, and the second opinion was not.
        second = _best_share(own, others, targets[: len(own)], importance, _HANDICAP / spells)
        second = second if second >= _LEAST_SECOND else 0.0
        own += second * (others - own)
    return replace(
        lessons.calibration,
        networks=np.array([member.weights[0] for member in members]) if trust else None,
        trust=trust,
        opinions=np.array(opinions) if second else None,
        second=second,
        pooled=tuple(pooled.tolist()),
        stretch=tuple(_stretch(blend, targets, spells).tolist()),
    )


def _best_share(
    deciles: NDArray, others: NDArray, targets: NDArray, importance: NDArray, slack: float = 0.0
) -> float:
    """The largest share of `others` in a blend whose loss is within `slack` of the least."""
    shares = np.linspace(0, 1, 11).tolist()
    losses = [importance @ pinball(deciles + it * (others - deciles), targets) for it in shares]
    return max(
        it for it, loss in zip(shares, losses, strict=True) if loss <= min(losses) * (1 + slack)
    )


def _stretch(deciles: NDArray, targets: NDArray, spells: float) -> NDArray:
    """How far out each knot must be for held-out errors to fall beyond it as often as it says."""
    errors, offsets = targets - deciles[:, MEDIAN], deciles - deciles[:, MEDIAN, None]
    scores = errors / np.where(errors > 0, offsets[:, -1], -offsets[:, 0])
    width = max(float(np.quantile(np.abs(scores), 0.8)), 1e-3)

    # Where few errors speak for a tail, a Student-t's does. The last knot is its end.
    levels = TAIL_LEVELS[:-1]
    prior = stdtrit(4, levels) / stdtrit(4, 0.9)
    belief = 1 - 1 / (1 + spells * (1 - levels))
    tails = []
    for side in (-scores, scores):
        edge, *beyond = np.maximum(np.quantile(side, [0.9, *levels]), width / 4)
        tail = np.maximum.accumulate(prior * (np.array(beyond) / edge / prior) ** belief)
        tails.append(np.append(tail, 3 * tail[-1]))
    # The mean and the kernels were fitted to these same steps, which flatters a short history.
    flattery = 1 + _FLATTERY / np.sqrt(spells)
    return (
        _TOGETHER
        * width
        * flattery
        * np.concatenate([tails[0][::-1], np.ones(len(DECILES)), tails[1]])
    )

"""Training the networks, and judging on held-out errors how far to trust and to widen them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from mixcast.stages.calibrate import Calibration
from mixcast.stages.features import NOISE
from mixcast.stages.marginals import TAIL_LEVELS
from mixcast.stages.network import DECILES, MEDIAN, pinball, train

_MOST_STEPS = 1_400
_LONG_HISTORY = 600  # in spells
_FLATTERY = 0.95  # of a history of one spell
_TOGETHER = 0.95  # the errors of the networks' average, over those of one that was held out
_FEWEST_ROWS = 200
_MOST_CHECKED = 10_000
_MANY_OUTPUTS = 5_000


@dataclass(frozen=True)
class Examples:
    features: NDArray
    kinds: list[str]
    targets: NDArray  # errors, in the features' unit
    importance: NDArray
    origins: NDArray
    upright: NDArray  # whether a row is as it happened, and not its mirror image

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        names = vars(parts[0]).keys() - {"kinds"}
        arrays = {name: np.concatenate([vars(part)[name] for part in parts]) for name in names}
        return cls(kinds=parts[0].kinds, **arrays)


@dataclass(frozen=True)
class Lessons:
    """What the past has to teach. Without examples, `calibration` is already complete."""

    calibration: Calibration
    examples: Examples | None = None
    spells: float = 1.0  # about how many independent forecasts the history holds


@dataclass(frozen=True)
class Member:
    """A network, and its deciles for errors that it never saw."""

    weights: NDArray
    deciles: NDArray
    targets: NDArray


def ensemble_size(outputs: int) -> int:
    """Networks are most of the cost of a large forecast, and each further one adds little."""
    return 6 if outputs <= _MANY_OUTPUTS else 2


def train_member(lessons: Lessons, number: int, size: int, seed: int) -> Member | None:
    """One of `size` networks. Each leaves out other stretches of time."""
    examples, spells = lessons.examples, lessons.spells
    if examples is None:
        return None
    folds = int(np.clip(spells / 40, 3, 12))
    elapsed = examples.origins - examples.origins.min()
    out = elapsed * 4 * folds // (elapsed.max() + 1) % folds == number * folds // size
    rows, checked = np.flatnonzero(~out), np.flatnonzero(out & examples.upright)
    if len(rows) < _FEWEST_ROWS or not len(checked):
        return None

    shortness = max(_LONG_HISTORY / spells, 1) ** 0.25
    noise = shortness * np.array([NOISE[kind] for kind in examples.kinds])
    noise = (noise + np.minimum(noise, 0.4) * (shortness - 1) / 2).astype(np.float32)
    steps, rng = int(np.clip(5 * spells, 120, _MOST_STEPS)), np.random.default_rng([seed, number])
    importance = np.minimum(examples.importance, 3 * np.median(examples.importance))
    network = train(examples.features, examples.targets, importance, noise, rows, steps, rng)
    checked = rng.permutation(checked)[:_MOST_CHECKED]
    deciles = network.deciles(examples.features[checked])
    return Member(network.weights, deciles, examples.targets[checked])


def conclude(lessons: Lessons, trained: list[Member | None]) -> Calibration:
    """Blend the networks with the deciles of all errors, and widen the blend until it covers."""
    if lessons.examples is None:
        return lessons.calibration
    spells, members = lessons.spells, [member for member in trained if member]
    targets = lessons.examples.targets[lessons.examples.upright]
    pooled = np.quantile(targets, DECILES) + 1e-4 * (DECILES - 0.5)  # never equal
    trust, blend = 0.0, pooled[None]
    if members:
        deciles = np.concatenate([member.deciles for member in members])
        targets = np.concatenate([member.targets for member in members])
        shares = np.linspace(0, 1, 11)
        losses = [pinball(it * deciles + (1 - it) * pooled, targets).sum() for it in shares]
        # Together, and given a long history, they deserve more than each earned alone.
        trust = float(shares[np.argmin(losses)])
        trust += (1 - trust) * trust * spells / (spells + 100)
        blend = trust * deciles + (1 - trust) * pooled
    return replace(
        lessons.calibration,
        networks=np.array([member.weights for member in members]) if trust else None,
        trust=trust,
        pooled=tuple(pooled.tolist()),
        stretch=tuple(_stretch(blend, targets, spells).tolist()),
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

"""Training the networks, and judging on held-out errors how far to trust and to widen them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from mixcast.stages.calibrate import Calibration
from mixcast.stages.features import NOISE
from mixcast.stages.marginals import TAIL_LEVELS
from mixcast.stages.network import DECILES, MEDIAN, pinball, train

_MOST_STEPS = 1_400
_LONG_HISTORY = 600  # in spells
_FLATTERY = 4.0  # in spells
_FEWEST_ROWS = 200
_MOST_CHECKED = 20_000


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


def fit_ensemble(
    examples: Examples, spells: float, members: int, rng: np.random.Generator
) -> Calibration:
    """`spells` is about how many independent forecasts the history holds."""
    pooled = np.quantile(examples.targets[examples.upright], DECILES)
    pooled += 1e-4 * (DECILES - 0.5)  # never equal
    networks, deciles, targets = _cross_fit(examples, spells, members, rng)
    trust = 0.0
    if networks is None:
        targets = examples.targets[examples.upright]
    else:
        shares = np.linspace(0, 1, 11)
        losses = [pinball(it * deciles + (1 - it) * pooled, targets).sum() for it in shares]
        # Together, and given a long history, they deserve more than each earned alone.
        trust = float(shares[np.argmin(losses)])
        trust += float((1 - trust) * trust * spells / (spells + 100))
    deciles = trust * deciles + (1 - trust) * pooled[None]
    stretch = _stretch(deciles, targets, spells)
    kept = networks if trust else None
    return Calibration(networks=kept, trust=trust, pooled=tuple(pooled), stretch=tuple(stretch))


def _cross_fit(
    examples: Examples, spells: float, members: int, rng: np.random.Generator
) -> tuple[NDArray | None, NDArray, NDArray]:
    """Networks that each leave out some stretches of time, and their deciles and errors there."""
    folds = int(np.clip(spells / 40, 3, 12))
    elapsed = examples.origins - examples.origins.min()
    fold = elapsed * 4 * folds // (elapsed.max() + 1) % folds
    shortness = max(_LONG_HISTORY / spells, 1) ** 0.25
    noise = np.array([NOISE[kind] for kind in examples.kinds], np.float32)
    noise = noise * shortness + np.minimum(noise * shortness, 0.4) * (shortness - 1) / 2
    steps = int(np.clip(5 * spells, 120, _MOST_STEPS))
    importance = np.minimum(examples.importance, 3 * np.median(examples.importance))

    weights, deciles, targets = [], [], []
    for member in range(members):
        out = fold == member * folds // members
        rows, checked = np.flatnonzero(~out), np.flatnonzero(out & examples.upright)
        if len(rows) < _FEWEST_ROWS or not len(checked):
            return None, np.zeros(()), np.zeros(())
        network = train(
            examples.features, examples.targets, importance, noise.astype("f"), rows, steps, rng
        )
        checked = rng.permutation(checked)[:_MOST_CHECKED]
        weights.append(network.weights)
        deciles.append(network.deciles(examples.features[checked]))
        targets.append(examples.targets[checked])
    return np.array(weights), np.concatenate(deciles), np.concatenate(targets)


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
    flattery = min(1 + _FLATTERY / spells, 1.25)
    return width * flattery * np.concatenate([tails[0][::-1], np.ones(len(DECILES)), tails[1]])

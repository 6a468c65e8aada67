"""The spread added where outputs that could stand in for each other are missing together.

An output's own block of the precision then understates its variance, since it takes the others as
known. Exact joint draws of the gaps at those crowded times supply the remainder.
"""

from dataclasses import dataclass

import numpy as np

from mixgp.arrays import Array, root
from mixgp.decoupled.joint import JointGaps
from mixgp.decoupled.patterns import Gaps, group, pack
from mixgp.decoupled.scalars import PRIVATE, Scalars

FEWEST_DRAWS, MOST_DRAWS = 64, 512
INFLATION = 1.1
"""A time is crowded if the other gaps there raise some gap's variance by this factor."""
MEMORY = 5_000_000
"""The numbers in any one array of draws."""


@dataclass(frozen=True)
class Crowd:
    """Draws of the errors that the gaps at crowded times cause at some of the targets."""

    times: Array
    """Marks the crowded times in the context."""
    places: Array
    """(t,): which of the targets."""
    gaps: Gaps
    latent: Array
    """(t, m, samples): the error that comes through the latents."""
    own: Array
    """(c, t, samples): the error that comes from the gaps of each of the c rows in `gaps`."""
    control: Array
    """The same, had that row's gaps been drawn from G alone, with the same random numbers."""
    control_variance: Array
    """(c, t): the variance of `control`, which is known exactly."""

    def errors(self, missing: Array, rows: Array) -> tuple[Array, Array]:
        """A block's added variance (t, b), and draws (t, b, samples) of the part that is shared."""
        shared, known = rows @ self.latent, np.zeros((len(self.places), len(rows)))
        count = len(self.gaps.rows)
        order, starts, _ = group(
            np.vstack([self.gaps.patterns, pack(missing & self.times[:, None])])
        )
        for members in np.split(order, starts[1:]):
            sources, outputs = members[members < count], members[members >= count] - count
            if not (len(sources) and len(outputs)):
                continue
            # Each output is a blend of the rows that stand for its pattern, plus a private rest.
            blend = rows[outputs] @ np.linalg.pinv(self.gaps.rows[sources], rcond=1e-8)
            total = shared[:, outputs] + blend @ self.own[sources].swapaxes(0, 1)
            control = blend @ self.control[sources].swapaxes(0, 1)
            slope = (total * control).sum(2) / (control**2).sum(2).clip(1e-300)
            shared[:, outputs] = total - slope[..., None] * control
            covered = (blend**2).sum(1).clip(max=1)
            private = self.control_variance[sources[0], :, None]
            known[:, outputs] = (slope**2 * covered + 1 - covered) * private
        return known + (shared**2).mean(2), shared


def draw_crowd(scalars: Scalars, gaps: Gaps, rng: np.random.Generator) -> Crowd | None:
    """Draws for the crowded times, if there are any that matter to the targets."""
    crowded, m = _crowded(scalars, gaps), gaps.rows.shape[1]
    while len(crowded):
        times = np.isin(np.arange(len(scalars.context)), scalars.kept[crowded])
        within = gaps.within(times)
        height = len(crowded) + len(scalars.targets)
        room = MEMORY // (height * max(len(within.rows), m))
        if len(crowded) == 1 or (room >= FEWEST_DRAWS and m * len(crowded) ** 2 <= 4 * MEMORY):
            samples = int(np.clip(room // 8, FEWEST_DRAWS, MOST_DRAWS))
            return _draw(scalars, within, times, crowded, samples, rng)
        crowded = crowded[len(crowded) // 4 + 1 :]  # the latest matter most to a forecast
    return None


def _crowded(scalars: Scalars, gaps: Gaps) -> Array:
    """Positions among the kept times, judged as if every Q_i were a multiple of Q_e."""
    # Over a long gap the multiple tends to the inverse ratio of the kernels' variances.
    *variances, private = (kernel.diagonal(scalars.context[-1:])[0] for kernel in scalars.kernels)
    excess = private / np.maximum(variances, 1e-12 * private) - 1
    norms = (gaps.rows**2).sum(1)
    probes = gaps.rows * np.sqrt(gaps.leverage / norms.clip(1e-300))[:, None]
    reach = gaps.rows**2 @ np.abs(excess)

    def is_crowded(position: int) -> bool:
        byte, bit = divmod(int(scalars.kept[position]), 8)
        absent = np.flatnonzero(gaps.patterns[:, byte] & (128 >> bit))
        if reach[absent].sum() < 0.25:
            return False
        rows, some = gaps.rows[absent], probes[absent]
        coupled = np.linalg.solve(np.eye(len(excess)) + rows.T @ rows * excess, some.T)
        together = 1 - np.einsum("ji,ij->j", some * excess, coupled)
        return bool((together * (1 + some**2 @ excess)).max() > INFLATION)

    if not scalars.smoothing:
        weights = (scalars.predictor(i).weights for i in [*scalars.latents, PRIVATE])
        weighty = np.any([(np.abs(own) > 0.03).any(0) for own in weights], axis=0)
        if not any(map(is_crowded, np.flatnonzero(weighty).tolist())):
            return np.zeros(0, int)
    return np.flatnonzero([is_crowded(position) for position in range(len(scalars.kept))])


def _draw(
    scalars: Scalars,
    gaps: Gaps,
    times: Array,
    crowded: Array,
    samples: int,
    rng: np.random.Generator,
) -> Crowd:
    """Solve Q_mm d = r for draws r whose covariance is Q_mm, so that d has the inverse."""
    (count, m), size, joint = gaps.rows.shape, len(crowded), JointGaps(scalars, gaps, crowded)
    entries = joint.times, joint.outputs
    private = scalars.solver(PRIVATE).precision(crowded)
    precisions = np.stack([scalars.solver(i).precision(crowded) for i in scalars.latents])

    def correlated(factor: Array, white: Array) -> Array:
        return np.tensordot(factor, white, 1)

    white = rng.standard_normal((size, count, samples))
    others = root(np.eye(m) - gaps.rows.T @ gaps.rows) @ rng.standard_normal((size, m, samples))
    factor = root(private)
    alone = correlated(factor, white)[entries]
    latent = (root(precisions) @ rng.standard_normal((m, size, samples))).swapaxes(0, 1)
    swapped = latent - correlated(factor, gaps.rows.T @ white + others)
    precisions -= private
    draws = joint.solve(
        lambda series: (precisions @ series.swapaxes(0, 1)).swapaxes(0, 1),
        alone + joint.spread(swapped),
        tolerance=1e-3,
    )

    def weights(i: int) -> Array:
        predicted = scalars.predictor(i).weights[:, crowded]
        return np.vstack([predicted, np.eye(size)]) if scalars.smoothing else predicted

    def at_targets(values: Array) -> Array:
        filled = np.zeros((count, size, samples))
        filled[entries[::-1]] = values
        return own_weights @ filled

    own_weights, series = weights(PRIVATE), joint.project(draws)
    through = np.stack([(weights(i) - own_weights) @ series[:, i] for i in scalars.latents], axis=1)
    variance = np.zeros((count, len(own_weights)))
    for batch in joint.batches:
        on_gaps = own_weights.T[np.searchsorted(crowded, batch.times)]
        variance[batch.outputs] = (on_gaps * batch.apply(on_gaps)).sum(1)[:, None]
    places = np.arange(len(own_weights))
    if scalars.smoothing:
        places = np.r_[scalars.silent, scalars.kept[crowded]]
    control = at_targets(joint.private(alone))
    return Crowd(times, places, gaps, through, at_targets(draws), control, variance)

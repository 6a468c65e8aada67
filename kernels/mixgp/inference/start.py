"""A start for fitting, in the units of the data. A search from far off ruins the lengths."""

from typing import Any

import numpy as np

from mixgp.means import Level, per_output

NEAR = 30.0
"""A start is left as it is if its variance is within this factor of the data's."""


def in_units_of_data(process: Any) -> Any:
    """A conditioned `GP`, or if that is likelier the same with its levels and variances moved."""
    if 1 / NEAR < _misfit(process) < NEAR:
        return process
    return max(process, _rescaled(_levelled(process)), key=lambda start: start._evidence())


def _misfit(process: Any) -> float:
    variances = process.kernel.diagonal(process.observed.x) + process._noise()[0]
    return np.mean(process._residual**2) / variances.mean() or 1.0


def _levelled(process: Any) -> Any:
    if not isinstance(process.prior_mean, Level):
        return process
    level, residual = process.prior_mean.level.value, process._residual
    total = per_output(level, process.observed.x)[1]
    shift = total(residual) / np.maximum(total(np.ones(len(residual))), 1)
    return _moved(process, {"prior_mean.level": level + shift})


def _rescaled(process: Any) -> Any:
    """Scale whatever raises the variance: variances themselves, and weights by the root."""
    variances, pullback = process.kernel.evaluate(process.observed.x, process.observed.x)
    slopes = pullback(np.full(len(variances), 1 / (variances.sum() or 1)))
    ratio, raising, degree = _misfit(process), [], 0.0
    for (name, p), slope in zip(process.kernel.parameters().items(), slopes, strict=True):
        share = np.sum(p.value * slope)
        if share > 1e-9 and not p.fixed and (p.is_variance or not p.logarithmic):
            raising.append((name, p.value, power := 1.0 if p.logarithmic else 0.5))
            degree += power * share  # above 1 where such parameters multiply each other
    values = {f"kernel.{n}": v * ratio ** (power / max(degree, 1)) for n, v, power in raising}
    return _moved(process, values | {"noise": process.noise.value * ratio})


def _moved(process: Any, values: dict[str, Any]) -> Any:
    free = ((name, p) for name, p in process.parameters().items() if name in values and not p.fixed)
    return process.with_values({name: np.clip(values[name], p.low, p.high) for name, p in free})

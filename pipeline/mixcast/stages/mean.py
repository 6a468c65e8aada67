"""Each output's mean: a ridge regression on regressors that all share, and on its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mixcast.stages import regressors
from mixcast.stages.inputs import Known, State

_GAP_ROUNDS = 3
_FEW_GAPS = 0.02  # the share of the history up to which one round is enough


@dataclass(frozen=True)
class Regression:
    """The shared regressors over a window and its span. The first is the constant."""

    known: Known
    matrix: NDArray
    half_life: float | None  # in steps, of an observation's weight

    def learn(self, values: NDArray, covariates: NDArray | None) -> State:
        """Coefficients for a block (window, outputs), given its outputs' own covariates."""
        steps, gaps = len(values), np.isnan(values)
        missing = gaps.sum(axis=0)
        level = np.nansum(values, axis=0) / np.maximum(steps - missing, 1).astype("f")
        centred = np.where(gaps, 0, values - level)
        if covariates is None:
            state = {"mean": self._solve(centred)}
            # Gaps are filled with the fit, again and again, which tends to the fit without them.
            rounds = np.where(missing > _FEW_GAPS * steps, _GAP_ROUNDS, missing > 0)
            for done in range(rounds.max()):
                due = slice(None) if (rounds > done).all() else np.flatnonzero(rounds > done)
                fitted = self.matrix[:steps] @ state["mean"][due].T
                state["mean"][due] = self._solve(np.where(gaps[:, due], fitted, centred[:, due]))
        else:
            centre, spread = regressors.moments(covariates[:steps])
            state = {"own_centre": centre, "own_spread": spread}
            both = [
                self._solve_with_own(centred[:, at], gaps[:, at], self._own(covariates, state, at))
                for at in range(len(level))
            ]
            state["mean"], state["own"] = (np.array(it, "f") for it in zip(*both, strict=True))
        state["mean"][:, 0] += level
        return state

    def predict(self, state: State, covariates: NDArray | None) -> NDArray:
        """The mean over the window and its span, (steps, outputs)."""
        mean = self.matrix @ state["mean"].T
        if covariates is not None:
            for at, coefficients in enumerate(state["own"]):
                mean[:, at] += self._own(covariates, state, at) @ coefficients
        return mean

    @cached_property
    def _weights(self) -> NDArray:
        ages = np.arange(len(self.matrix) - self.known.span)[::-1, None]
        return (0.5 ** np.minimum(ages / (self.half_life or np.inf), 20)).astype(np.float32)

    @property
    def _penalty(self) -> float:
        return float(np.clip(len(self._weights) / 100, 0.2, 10))

    @cached_property
    def _inverse_gram(self) -> NDArray:
        # In double precision, because the profiles and the splines are collinear.
        parts = np.array_split(np.arange(len(self._weights)), 1 + len(self._weights) // 4096)
        rooted = (self.matrix[at] * np.sqrt(self._weights[at], dtype=float) for at in parts)
        penalties = np.append(1e-6, np.full(self.matrix.shape[1] - 1, self._penalty))
        return np.linalg.inv(sum((part.T @ part for part in rooted), np.diag(penalties)))

    def _moments(self, values: NDArray) -> NDArray:
        return (values * self._weights).T @ self.matrix[: len(values)]

    def _solve(self, values: NDArray) -> NDArray:
        return (self._moments(values) @ self._inverse_gram).astype(np.float32)

    def _own(self, covariates: NDArray, state: State, at: int) -> NDArray:
        centre, spread = state["own_centre"][at], state["own_spread"][at]
        standard = regressors.standardised(covariates[:, at], centre, spread)
        return regressors.own_covariates(standard, self.known)

    def _solve_with_own(
        self, values: NDArray, gaps: NDArray, own: NDArray
    ) -> tuple[NDArray, NDArray]:
        """One output's shared and own coefficients, by eliminating the shared ones."""
        own, shared = own[: len(values)], self.matrix[: len(values)]
        through = self._solve(own)
        apart = (own - shared @ through.T).astype(float)
        weighted = (apart * self._weights).T
        inverse = np.linalg.inv(weighted @ own + self._penalty * np.eye(own.shape[1]))
        for _ in range(1 + _GAP_ROUNDS * gaps.any()):
            mine = (inverse @ (weighted @ values)).astype(np.float32)
            ours = self._solve(values[:, None])[0] - mine @ through
            values = np.where(gaps, shared @ ours + own @ mine, values)
        return ours, mine

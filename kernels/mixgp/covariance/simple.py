"""Kernels with no parameter of their own."""

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Kernel, Stationary
from mixgp.covariance.terms import INSTANT, Terms


class White(Stationary):
    """1 between equal inputs, else 0. It is part of the process, so predictions include it."""

    states = 1

    def terms(self) -> Terms:
        return {complex(INSTANT): np.ones((1, 1))}

    def at_lag(self, lag: Array) -> Evaluation:
        return (lag == 0).all(-1).astype(float), lambda weights: []


class Linear(Kernel):
    """The dot product: a random plane through the origin."""

    def formula(self, a: Array, b: Array) -> Evaluation:
        return (a * b).sum(-1), lambda weights: []

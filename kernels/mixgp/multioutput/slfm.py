"""The semiparametric latent factor model, in which every part is a process of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation
from mixgp.covariance.parameters import Value
from mixgp.means import Mean, as_mean
from mixgp.multioutput.mixing import Independent, Kronecker, Mixing, pull_back
from mixgp.multioutput.pairs import gather
from mixgp.process import GP


class Means(Mean):
    """The means of the latents and of the private processes."""

    def __init__(self, latent: Sequence[Any], private: Sequence[Any]) -> None:
        self.latent, self.private = tuple(map(as_mean, latent)), tuple(map(as_mean, private))


class SLFM(GP):
    """f = H x + e, for independent latents x and a private process e_j for each output.

    Each is a scalar `GP`, which gives its kernel and its mean. The covariance is H K_x H' + K_e.
    """

    def __init__(
        self,
        matrix: Value | Kronecker,
        latents: Sequence[GP],
        private: Sequence[GP],
        noise: Value = 0.0,
        **options: Any,
    ) -> None:
        for part in [*latents, *private]:
            if not isinstance(part, GP) or part.observed or part.noise.value.any():
                raise ValueError("each part of an SLFM must be a GP: a prior without noise")
        kernel = Mixing(matrix, [x.kernel for x in latents]) + Independent(
            [e.kernel for e in private]
        )
        means = Means([x.prior_mean for x in latents], [e.prior_mean for e in private])
        super().__init__(kernel, noise, means, **options)

    def _prior_mean(self, x: Any) -> Evaluation:
        matrix = vars(self.kernel)["parts"][0].matrix
        means: Any = self.prior_mean
        parts = [mean.evaluate(x.points) for mean in (*means.latent, *means.private)]
        table, m = np.stack([value for value, _ in parts], axis=1), len(means.latent)
        value, scatter = gather(table[:, :m] @ matrix.value.T + table[:, m:], x.index, x.output)

        def pullback(weights: Array) -> list[Array]:
            summed = scatter(weights)
            on_parts = zip(parts, np.c_[summed @ matrix.value, summed].T, strict=True)
            in_means = [gradient for (_, back), column in on_parts for gradient in back(column)]
            in_matrix = pull_back(matrix, summed.T @ table[:, :m])
            others = len(self.kernel.parameters()) - len(in_matrix) + 1
            return [*in_matrix, *[np.zeros(())] * others, *in_means]

        return value, pullback

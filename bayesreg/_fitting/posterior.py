"""The joint posterior of the coefficients, as users see it."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.encoding import legible
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import Facade
from bayesreg._core.joint import Joint
from bayesreg._core.options import SEED, check_count, check_seed

_MAX_DRAWN = 2 * 10**8  # numbers in one array of joint draws


class Posterior(Facade[Joint]):
    """The joint posterior of the coefficients: a finite mixture of Gaussians or Student t's.

    A conjugate prior gives one component, a prior on g one for each quadrature node, and an
    average those of every model. A moment that does not exist is NaN.
    """

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients, in order."""
        return self._inner.names

    @property
    def accuracy(self) -> Accuracy:
        """How quantiles, probabilities and draws are obtained."""
        return self._inner.accuracy

    @property
    def mean(self) -> pd.Series:
        """The coefficients' means."""
        return pd.Series(self._inner.marginals().mean, self._inner.index, name="mean")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        return pd.DataFrame(self._inner.covariance(), self._inner.index, self._inner.index)

    def sample(self, draws: int = 1, *, seed: int = SEED) -> pd.DataFrame:
        """Return independent joint draws of the coefficients, one in each row.

        `to_datatree` gives them with σ.

        Parameters
        ----------
        draws : int
        seed : int
        """
        count = check_count("draws", draws, maximum=_MAX_DRAWN // len(self.names))
        drawn = self._inner.draw_components(count, np.random.default_rng(check_seed(seed)))
        return pd.DataFrame(drawn["coefficients"], columns=self._inner.index)

    def logpdf(self, coefficients: ArrayLike) -> Floats:
        """Return the log density of a single model's coefficients, with σ and g integrated out.

        Parameters
        ----------
        coefficients : (..., k) array
            Points, in the order of `names`.
        """
        points, size = np.asarray(coefficients, dtype=float), len(self.names)
        if points.shape[-1:] != (size,):
            raise BayesregError(f"Each point needs {size} values; got {points.shape}.")
        return self._inner.single().logpdf(points.reshape(-1, size)).reshape(points.shape[:-1])

    def __repr__(self) -> str:
        return legible(f"Posterior, {self.accuracy}\n{self._inner.marginals().summary()!r}")

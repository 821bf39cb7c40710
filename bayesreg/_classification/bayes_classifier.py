"""The Bayes classifier of known class densities, which no other can beat."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, softmax

from bayesreg._classification.labels import ClassPriors, read_class_priors
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError
from bayesreg._core.gaussian import Gaussian
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data import limits
from bayesreg._data.formula.contrasts import as_levels
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted

_GRID = ndtr(np.linspace(-8, 8, 4001))
_DRAWN_AT_ONCE = 100_000


class BayesClassifier(Result):
    """The classifier with the least possible error rate, for class densities that are known.

    It is the yardstick in a simulation: `sample` gives data to fit and test on, and `error_rate`
    is the best that any method could do. That rate is exact for two Gaussians with one covariance
    and for any densities in one dimension. Otherwise it is sampled, with a standard error.

    Parameters
    ----------
    densities : dict
        For each class, a `Gaussian` or a frozen continuous SciPy distribution.
    class_priors : dict or "equal"
    draws : int
        The number of points behind a sampled error rate.
    seed : int

    Attributes
    ----------
    classes : tuple
    columns : tuple of str
        ``x1``, ``x2`` and so on, as `sample` names them. It names the class ``y``.
    """

    def __init__(
        self,
        densities: Mapping[Any, Any],
        class_priors: ClassPriors = "equal",
        *,
        draws: int = 1_000_000,
        seed: int = SEED,
    ) -> None:
        if not isinstance(densities, Mapping) or len(densities) < 2:
            raise BayesregError("densities must be a dict with a density for two or more classes.")
        self.classes = as_levels(list(densities))
        self._densities = [_as_density(*pair) for pair in densities.items()]
        self._priors = read_class_priors(class_priors, self.classes)
        self._draws, self._seed = check_count("draws", draws, 100, 10**9), check_seed(seed)
        rng = np.random.default_rng(self._seed)
        sizes = {_draw(density, 2, rng).shape[1] for density in self._densities}
        if len(sizes) > 1:
            raise BayesregError(f"The densities differ in their dimensions: {sorted(sizes)}.")
        self.columns = tuple(f"x{j + 1}" for j in range(sizes.pop()))

    @property
    def error_rate(self) -> float:
        """The probability that the most probable class is the wrong one."""
        return self._error[0]

    @property
    def accuracy(self) -> Accuracy:
        """How `error_rate` was obtained, with its standard error if it was sampled."""
        return self._error[1]

    def predict(self, new: pd.DataFrame | ArrayLike) -> pd.DataFrame:
        """Return a column of true probabilities for each class, ready for `decide`.

        Parameters
        ----------
        new : DataFrame or (n, d) array_like
            A DataFrame needs the columns that `columns` names.
        """
        size, labelled = len(self.columns), isinstance(new, pd.DataFrame)
        try:
            points = np.asarray(pd.DataFrame(new)[list(self.columns)] if labelled else new, float)
            points = points.reshape(-1, size) if points.ndim < 2 else points
            usable = points.shape[1:] == (size,) and points.size and np.isfinite(points).all()
        except (KeyError, TypeError, ValueError):
            usable = False
        if not usable:
            raise BayesregError(f"new must have finite numbers for {', '.join(self.columns)}.")
        with np.errstate(invalid="ignore"):  # where no class can be, there is no answer
            p = softmax(self._log_joint(points), axis=1)
        return pd.DataFrame(p, pd.DataFrame(new).index if labelled else None, list(self.classes))

    def sample(self, draws: int = 1, *, seed: int = SEED) -> pd.DataFrame:
        """Return independent points, with their classes in the column ``y``.

        Parameters
        ----------
        draws : int
        seed : int
            Use different ones for a training set and a test set.
        """
        draws = check_count("draws", draws, 1, limits.REPEATED_CELLS // len(self.columns))
        points, codes = self._sample(draws, np.random.default_rng(check_seed(seed)))
        return pd.DataFrame(points, columns=self.columns).assign(y=pd.Index(self.classes)[codes])

    def _sample(self, draws: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        codes = rng.choice(len(self.classes), draws, p=self._priors)
        points = np.empty((draws, len(self.columns)))
        for j in np.unique(codes):
            points[codes == j] = _draw(self._densities[j], int(np.sum(codes == j)), rng)
        return points, codes

    def _log_joint(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            each = [np.reshape(d.logpdf(points), len(points)) for d in self._densities]
        return np.column_stack(each) + np.log(self._priors)

    @cached_property
    def _error(self) -> tuple[float, Accuracy]:
        first, second, *others = self._densities
        if all(hasattr(density, "ppf") for density in self._densities):
            return self._error_on_a_line(), Accuracy("exact", "cdfs between the crossing points")
        gaussian = isinstance(first, Gaussian) and isinstance(second, Gaussian)
        if others or not gaussian or not np.allclose(first.cov, second.cov, rtol=1e-13, atol=0):
            return self._error_by_sampling()
        distance = np.linalg.norm(first.whiten(second.mean))
        if not distance:
            return float(self._priors.min()), CLOSED_FORM
        shift = np.log(self._priors[0] / self._priors[1]) / distance
        return float(self._priors @ ndtr(np.array([-shift, shift]) - distance / 2)), CLOSED_FORM

    def _error_on_a_line(self) -> float:
        def best(x: Floats) -> Ints:
            return self._log_joint(x[:, None]).argmax(axis=1)

        # Bisecting every cell of the grid finds any change of the best class within it.
        grid = np.unique([density.ppf(_GRID) for density in self._densities])
        grid = grid[np.isfinite(grid)]
        low, high, left = grid[:-1], grid[1:], best(grid[:-1])
        for _ in range(60):
            middle = low / 2 + high / 2
            same = best(middle) == left
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        edges = np.unique(np.r_[grid, low])
        masses = np.array([np.diff(d.cdf(np.r_[-np.inf, edges, np.inf])) for d in self._densities])
        return float(np.sort(self._priors[:, None] * masses, axis=0)[:-1].sum())

    def _error_by_sampling(self) -> tuple[float, Accuracy]:
        """Average each point's own chance of error, which varies less than counting errors."""
        rng, total, squares = np.random.default_rng(self._seed), 0.0, 0.0
        for some in blocks(self._draws, 1, _DRAWN_AT_ONCE):
            points, _ = self._sample(some.stop - some.start, rng)
            errors = np.sort(softmax(self._log_joint(points), axis=1), axis=1)[:, :-1].sum(axis=1)
            total, squares = total + errors.sum(), squares + errors @ errors
        mean = total / self._draws
        error = np.sqrt(max(squares / self._draws - mean**2, 0) / (self._draws - 1))
        return float(mean), Accuracy("sampled", f"{self._draws:,} draws", float(error))

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Bayes classifier of {len(self.classes)} known densities"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        return [
            f"No classifier can expect an error rate below {self.error_rate:.4g}. That figure is "
            f"{self.accuracy}.",
            f"Always choosing the commonest class gives {1 - self._priors.max():.4g}.",
        ]

    def tables(self) -> dict[str, Table]:
        """Return the table ``classes``."""
        frame = pd.DataFrame({"prior": self._priors}, pd.Index(self.classes, name="class"))
        table = Table("Classes", frame, Accuracy("exact", "as supplied"))
        heads = {"prior": "Prior probability"}
        return {"classes": formatted(table, probabilities("prior"), heads, ["Class"])}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        priors = dict(zip(self.classes, self._priors, strict=True))
        return plain(
            {"class_priors": priors, "error_rate": self.error_rate, "accuracy": self.accuracy}
        )


def _as_density(label: Any, density: Any) -> Any:
    """Return a Gaussian in whichever form has an exact error rate, and any other as it is."""
    from scipy import stats

    if isinstance(density, type(stats.multivariate_normal(0))):
        density = Gaussian(density.mean, density.cov)
    if isinstance(density, Gaussian):
        return density if len(density.mean) > 1 else stats.norm(density.mean[0], density.sd[0])
    if callable(density) or not (hasattr(density, "logpdf") and hasattr(density, "rvs")):
        raise BayesregError(
            f"The density of {label!r} must be a Gaussian or a frozen continuous SciPy "
            f"distribution, such as scipy.stats.norm(0, 1); got {type(density).__name__}."
        )
    if hasattr(density, "ppf") and not (np.ndim(m := density.ppf(0.5)) == 0 and np.isfinite(m)):
        raise BayesregError(f"The density of {label!r} needs one valid value for each parameter.")
    return density


def _draw(density: Any, count: int, rng: np.random.Generator) -> Floats:
    if isinstance(density, Gaussian):
        return density.sample(count, seed=int(rng.integers(2**32)))
    return np.reshape(density.rvs(size=count, random_state=rng), (count, -1))

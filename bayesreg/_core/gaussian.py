"""The multivariate normal distribution and its identities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED, check_count, check_seed


class PrincipalAxes(NamedTuple):
    """The variances along a Gaussian's axes, largest first, and the axes as columns."""

    variances: Floats
    directions: Floats


class Gaussian:
    """A multivariate normal distribution, N(mean, cov).

    It is immutable, and every operation returns another ``Gaussian``, so that operations chain.
    They work on triangular square roots by QR and never subtract one covariance from another.

    Parameters
    ----------
    mean : (d,) array_like
    cov, precision : (d, d) array_like, (d,) array_like or float
        Give one. A vector is a diagonal, and a number is a multiple of the identity.

    Examples
    --------
    >>> prior = Gaussian([0, 0], 4.0)
    >>> prior.update([[1, 0]], [3], noise_cov=4.0).mean.round(3).tolist()
    [1.5, 0.0]
    """

    _mean: Floats
    _root: Floats  # lower triangular with a positive diagonal; cov = root @ root.T

    def __init__(
        self, mean: ArrayLike, cov: ArrayLike | None = None, *, precision: ArrayLike | None = None
    ) -> None:
        self._mean = _frozen(_array("mean", mean, (None,)))
        root = _square_root(("cov", cov), ("precision", precision), len(self._mean))
        self._root = _as_matrix(root)

    @classmethod
    def _from_root(cls, mean: Floats, root: Floats) -> Self:
        new = cls.__new__(cls)
        vars(new).update(_mean=_frozen(mean), _root=root * np.sign(np.diag(root)))
        return new

    @classmethod
    def fit(cls, rows: ArrayLike, *, unbiased: bool = False) -> Self:
        """Return the maximum-likelihood Gaussian of some observations.

        Parameters
        ----------
        rows : (N, d) or (N,) array_like
        unbiased : bool
            The maximum-likelihood covariance divides by N, so its expectation is (N − 1)/N of the
            true one. True divides by N − 1.
        """
        x = _numbers("rows", rows)
        x = _array("rows", x[:, None] if x.ndim == 1 else x, (None, None))
        count, size = x.shape
        # Measuring from the first row leaves a constant column exactly zero.
        shifted = x - x[0]
        centre = shifted.mean(axis=0)
        root = _triangle((shifted - centre).T)
        lengths = np.linalg.norm(root, axis=1)
        if count <= size or np.any(np.abs(np.diag(root)) <= 1e-13 * lengths):
            raise BayesregError(
                f"These {count} rows do not span {size} dimensions, so their covariance is "
                "singular. Give more rows, or drop a column that is constant or follows others."
            )
        return cls._from_root(x[0] + centre, root / np.sqrt(count - bool(unbiased)))

    @property
    def mean(self) -> Floats:
        """The mean, of shape (d,)."""
        return self._mean

    @cached_property
    def cov(self) -> Floats:
        """The covariance matrix, of shape (d, d)."""
        return _frozen(self._root @ self._root.T)

    @cached_property
    def precision(self) -> Floats:
        """The inverse of the covariance matrix."""
        inverse = _solve(self._root, np.eye(len(self._mean)))
        return _frozen(inverse.T @ inverse)

    @property
    def sd(self) -> Floats:
        """The standard deviation of each element."""
        return np.linalg.norm(self._root, axis=1)

    def logpdf(self, x: ArrayLike) -> Any:
        """Return the log density at a point (d,), or at each of many points (..., d)."""
        squares = np.sum(self.whiten(x) ** 2, axis=-1)
        log_determinant = 2 * np.log(np.diag(self._root)).sum()
        return -(squares + log_determinant + len(self._mean) * np.log(2 * np.pi)) / 2

    def pdf(self, x: ArrayLike) -> Any:
        """Return the density at a point (d,), or at each of many points (..., d)."""
        return np.exp(self.logpdf(x))

    def sample(self, draws: int = 1, *, seed: int = SEED) -> Floats:
        """Return independent draws, of shape (draws, d)."""
        shape = check_count("draws", draws), len(self._mean)
        noise = np.random.default_rng(check_seed(seed)).standard_normal(shape)
        return self._mean + noise @ self._root.T

    def principal_axes(self) -> PrincipalAxes:
        """Return ``(variances, directions)``: the covariance's eigenvalues and eigenvectors.

        The largest variance comes first. Column i of ``directions`` is its unit axis, signed so
        that its largest element is positive.
        """
        directions, lengths, _ = np.linalg.svd(self._root)
        largest = directions[np.abs(directions).argmax(axis=0), np.arange(len(lengths))]
        return PrincipalAxes(lengths**2, directions * np.sign(largest))

    def whiten(self, x: ArrayLike) -> Floats:
        """Map points (..., d) to coordinates in which this distribution is N(0, I).

        The map is C⁻¹(x − mean), with C the lower Cholesky factor of the covariance.
        """
        points, size = np.atleast_1d(_numbers("x", x)), len(self._mean)
        if points.shape[-1] != size:
            raise BayesregError(f"x must have shape (..., {size}); got {points.shape}.")
        white = _solve(self._root, (points - self._mean).reshape(-1, size).T)
        return white.T.reshape(points.shape)

    def marginal(self, indices: int | Sequence[int]) -> Self:
        """Return the distribution of the elements at ``indices``, in that order."""
        kept = self._positions(indices)
        return self._from_root(self._mean[kept], _triangle(self._root[kept]))

    def condition(self, indices: int | Sequence[int], values: ArrayLike) -> Self:
        """Return the distribution of the other elements, given ``values`` at ``indices``."""
        given = self._positions(indices)
        rest, k = np.setdiff1d(np.arange(len(self._mean)), given), len(given)
        if not rest.size:
            raise BayesregError("Conditioning on every element leaves nothing. Give fewer indices.")
        root = _triangle(self._root[np.concatenate([given, rest])])
        surprise = _solve(root[:k, :k], _array("values", values, (k,)) - self._mean[given])
        return self._from_root(self._mean[rest] + root[k:, :k] @ surprise, root[k:, k:])

    def predict(
        self,
        matrix: ArrayLike,
        *,
        offset: ArrayLike = 0.0,
        noise_cov: ArrayLike | None = None,
        noise_precision: ArrayLike | None = None,
    ) -> Self:
        """Return the marginal distribution of y = matrix @ x + offset + noise.

        Its ``logpdf`` at the observed y is the log evidence.

        Parameters
        ----------
        matrix : (m, d) array_like
        offset : (m,) array_like or float
        noise_cov, noise_precision : (m, m) array_like, (m,) array_like or float
            Give one: the covariance of the zero-mean Gaussian noise, or its inverse.
        """
        a, centre, noise = self._observation(matrix, offset, noise_cov, noise_precision)
        return self._from_root(centre, _triangle(np.hstack([a @ self._root, _as_matrix(noise)])))

    def update(
        self,
        matrix: ArrayLike,
        y: ArrayLike,
        *,
        offset: ArrayLike = 0.0,
        noise_cov: ArrayLike | None = None,
        noise_precision: ArrayLike | None = None,
    ) -> Self:
        """Return the posterior of x after observing y = matrix @ x + offset + noise.

        Parameters
        ----------
        matrix : (m, d) array_like
        y : (m,) array_like
        offset : (m,) array_like or float
        noise_cov, noise_precision : (m, m) array_like, (m,) array_like or float
            Give one: the covariance of the zero-mean Gaussian noise, or its inverse.
        """
        a, centre, noise = self._observation(matrix, offset, noise_cov, noise_precision)
        size = len(self._mean)
        data = np.column_stack([a @ self._root, _array("y", y, (len(a),)) - centre])
        data = data / noise[:, None] if noise.ndim == 1 else _solve(noise, data)
        # Least squares in the prior's white coordinates. Taking those in reverse order makes
        # the precision's factor lower triangular, and so the new root too.
        rows = np.vstack([data, np.eye(size, size + 1)])[:, [*range(size)[::-1], size]]
        r = np.linalg.qr(_largest_first(rows, rows[:, :size]), mode="r")[:size][::-1]
        root = self._root @ _solve(r[:, :size][:, ::-1], np.eye(size))
        return self._from_root(self._mean + root @ r[:, size], root)

    def __repr__(self) -> str:
        mean = np.array2string(self.mean, separator=", ", prefix="    mean=")
        cov = np.array2string(self.cov, separator=", ", prefix="    cov=")
        return f"Gaussian(\n    mean={mean},\n    cov={cov},\n)"

    def _positions(self, indices: int | Sequence[int]) -> Ints:
        chosen, size = np.atleast_1d(indices), len(self._mean)
        whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        if not whole or np.any((chosen < -size) | (chosen >= size)):
            raise BayesregError(f"indices must be positions from 0 to {size - 1}; got {indices!r}.")
        if len(set(chosen % size)) < len(chosen):
            raise BayesregError(f"indices must not repeat; got {indices!r}.")
        return chosen % size

    def _observation(
        self,
        matrix: ArrayLike,
        offset: ArrayLike,
        cov: ArrayLike | None,
        precision: ArrayLike | None,
    ) -> tuple[Floats, Floats, Floats]:
        """Return a linear observation's matrix, its expected value and the root of its noise."""
        a = _array("matrix", matrix, (None, len(self._mean)))
        shift = _numbers("offset", offset)
        shift = _array("offset", shift, (len(a),) if shift.ndim else ())
        noise = _square_root(("noise_cov", cov), ("noise_precision", precision), len(a))
        return a, a @ self._mean + shift, noise


def _numbers(name: str, value: ArrayLike) -> Floats:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise BayesregError(f"{name} must be an array of numbers: {error}") from error
    if not np.isfinite(array).all():
        raise BayesregError(f"{name} has a missing or infinite value.")
    return array


def _array(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> Floats:
    """Return finite numbers of a given shape, in which None stands for any length."""
    given = _numbers(name, value)
    array = np.array(given, ndmin=len(shape))
    fits = array.ndim == len(shape) and all(
        wanted in (None, actual) for wanted, actual in zip(shape, array.shape, strict=True)
    )
    if not fits or not array.size:
        wanted = str(shape).replace("None", "any")
        raise BayesregError(f"{name} must have shape {wanted}; got {given.shape}.")
    return array


def _square_root(
    cov: tuple[str, ArrayLike | None], precision: tuple[str, ArrayLike | None], size: int
) -> Floats:
    """Return the covariance's lower Cholesky factor, or its diagonal alone if that is all."""
    given = [(name, value) for name, value in (cov, precision) if value is not None]
    if len(given) != 1:
        raise BayesregError(f"Give one of {cov[0]} and {precision[0]}.")
    name, inverted = given[0][0], cov[1] is None
    matrix = _numbers(*given[0])
    matrix = _array(name, matrix, (size, size)[: matrix.ndim])
    diagonal = np.diag(matrix) if matrix.ndim == 2 else np.broadcast_to(matrix, size)
    if np.any(diagonal <= 0):
        raise BayesregError(f"{name} must be positive definite, but its diagonal is not positive.")
    scale = np.sqrt(diagonal)
    if matrix.ndim < 2:
        return 1 / scale if inverted else scale
    # The slack admits a matrix that came from inverting another.
    if np.any(np.abs(matrix - matrix.T) > 1e-6 * np.outer(scale, scale)):
        raise BayesregError(f"{name} must be symmetric.")
    matrix = (matrix + matrix.T) / 2
    try:
        if not inverted:
            return np.linalg.cholesky(matrix)
        # With precision = U @ U.T and U upper triangular, the root is the inverse of U.T.
        return _solve(np.linalg.cholesky(matrix[::-1, ::-1])[::-1, ::-1].T, np.eye(size))
    except np.linalg.LinAlgError as error:
        raise BayesregError(f"{name} must be positive definite.") from error


def _triangle(wide: Floats) -> Floats:
    """Return a lower triangular T with T @ T.T equal to wide @ wide.T."""
    return np.linalg.qr(_largest_first(wide.T, wide.T), mode="r").T


def _largest_first(rows: Floats, measure: Floats) -> Floats:
    """Order rows by size, which keeps Householder QR accurate when their sizes differ widely."""
    return rows[np.argsort(-np.abs(measure).max(axis=1), kind="stable")]


def _as_matrix(root: Floats) -> Floats:
    return np.diag(root) if root.ndim == 1 else root


def _solve(lower: Floats, right: Floats) -> Floats:
    return solve_triangular(lower, right, lower=True)


def _frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array

"""The greatest likelihoods behind BIC, found a second time. NaN stands for one that was not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, special
from scipy.linalg import lapack

from bayesreg._core.arrays import Bools, Floats, Ints

_BLOCK = 2**21  # numbers in one array for a block of models
_STEPS = 60


def family_maxima(
    family: str, x: Floats, columns: Bools, y: Floats, trials: Floats, offset: Floats,
    counts: Floats, intercept: float, dispersion: float,
) -> Floats:  # fmt: skip
    """Return m models' greatest log likelihoods, climbing from the fit without slopes."""
    x = x - np.append(0, x[:, 1:].mean(axis=0))
    x = x / np.abs(x).max(axis=0).clip(1e-300)
    data = _Family(family, y, trials, counts)
    blocks = np.array_split(columns, min(len(columns), 1 + len(columns) * x.size // _BLOCK))
    with np.errstate(all="ignore"):
        found = [data.climb(x * b[:, None], intercept + offset, dispersion**-2) for b in blocks]
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class _Family:
    name: str
    y: Floats
    trials: Floats
    counts: Floats

    def height(self, eta: Floats, size: Floats) -> Floats:
        """Return (m,) log likelihoods. The (m, 1) ``size`` is the dispersion to the power −2."""
        y, n = self.y, self.trials
        if self.name == "binomial":
            each = (
                y * eta - n * np.logaddexp(0, eta) - special.betaln(y + 1, n - y + 1) - np.log1p(n)
            )
        elif self.name == "poisson":
            each = y * eta - np.exp(eta) - special.gammaln(y + 1)
        elif self.name == "gamma":
            log_ratio = np.log(size * y) - eta
            each = size * log_ratio - np.exp(log_ratio) - special.gammaln(size) - np.log(y)
        else:
            odds, ways = eta - np.log(size), special.betaln(y + 1, size) + np.log(y + size)
            each = y * odds - (y + size) * np.logaddexp(0, odds) - ways
        return np.nan_to_num(each @ self.counts, nan=-np.inf)

    def derivatives(self, eta: Floats, size: Floats) -> tuple[Floats, Floats]:
        """Return each row's slope and curvature in its linear predictor."""
        if self.name == "poisson":
            return self.y - np.exp(eta), np.exp(eta)
        if self.name == "gamma":
            return size * (self.y * np.exp(-eta) - 1), size * self.y * np.exp(-eta)
        n, odds = self.trials, eta
        if self.name != "binomial":
            n, odds = self.y + size, eta - np.log(size)
        return self.y - n * special.expit(odds), n * special.expit(odds) * special.expit(-odds)

    def climb(self, x: Floats, start: Floats, first_size: float) -> Floats:
        """Take Newton's steps in the coefficients of (m, n, K) columns and in the size, in turn."""
        eta, size = np.tile(start, (len(x), 1)), np.full((len(x), 1), min(first_size, 1e3))
        ridge = 1e-13 * np.eye(x.shape[2])
        height, rise = self.height(eta, size), np.full(len(x), np.inf)
        for _ in range(_STEPS):
            if not len(at := np.flatnonzero(rise > 1e-10)):
                break
            own, (slope, bend) = x[at], self.derivatives(eta[at], size[at])
            information = own.mT * (self.counts * bend)[:, None] @ own
            information += ridge * information[:, :1, :1]
            step = np.linalg.solve(information, np.vecmat(self.counts * slope, own)[..., None])
            before = height[at]
            self._advance(at, eta, size, height, (own @ step)[..., 0], np.zeros((len(at), 1)))
            if self.name in ("gamma", "negative-binomial"):
                # The likelihood flattens as the size outgrows the counts, and needs a wider look.
                h = (1e-3 * np.sqrt(size[at] / self._plenty * 1e5)).clip(1e-3, 0.1)
                up, down = (self.height(eta[at], size[at] * np.exp(each)) for each in (h, -h))
                turn = (up - down) / np.abs(2 * height[at] - up - down).clip(1e-300) / 2
                self._advance(at, eta, size, height, 0 * slope, (h * turn[:, None]).clip(-2, 2))
            rise[at] = height[at] - before
        if (far := size[:, 0] > self._plenty / 10).any():
            # Without overdispersion the maximum is Poisson's, at a size that no step reaches.
            limit = _Family("poisson", self.y, self.trials, self.counts)
            found = np.nan if self.name == "gamma" else limit.climb(x[far], start, 1.0)
            height[far], rise[far] = found, 0
        return np.where(rise > 1e-10, np.nan, height)

    @property
    def _plenty(self) -> float:
        """A size beyond which rounding swamps the likelihood."""
        return 1e7 if self.name == "gamma" else 1e5 * (1 + self.y.mean())

    def _advance(
        self, at: Ints, eta: Floats, size: Floats, height: Floats, move: Floats, turn: Floats
    ) -> None:
        """Take a step in some models, halved until it does not descend."""
        for _ in range(20):
            new = eta[at] + move, np.minimum(size[at] * np.exp(turn), self._plenty)
            better = (found := self.height(*new)) >= height[at]
            eta[at[better]], size[at[better]] = new[0][better], new[1][better]
            height[at[better]], left = found[better], found < height[at] - 1e-10
            if not left.any():
                break
            at, move, turn = at[left], move[left] / 2, turn[left] / 2


@dataclass(frozen=True, eq=False)
class Profile:
    """A Gaussian likelihood with group effects or a series, at its best coefficients and σ.

    Attributes
    ----------
    columns
        Those of the group effects, those of the coefficients, and last the response.
    blocks
        For each group term, its effects for one level, its levels, and whether they are correlated.
    steps
        For a series, the row before each and the time since then.
    """

    columns: Floats
    precision: Floats
    blocks: Sequence[tuple[int, int, bool]]
    steps: tuple[Ints, Floats] | None

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Where each parameter stands in the root of the effects' covariance, and its start."""
        entries, starts, at = list[tuple[Any, Any, int]](), list[float](), 0
        for width, levels, correlated in self.blocks:
            pairs = np.tril_indices(width) if correlated else np.diag_indices(width)
            for a, b in zip(*pairs, strict=True):
                row, column = at + a * levels, at + b * levels
                entries += [(row + j, column + j, len(starts)) for j in range(levels)]
                starts.append(float(a == b))
            at += width * levels
        rows, columns, which = np.array(entries, np.intp).reshape(-1, 3).T
        return rows, columns, which, np.array(starts)

    @property
    def size(self) -> int:
        """The number of parameters of the covariance, apart from σ."""
        return len(self._entries[3]) + (self.steps is not None)

    def maximum(self, fixed: Bools) -> float:
        """Return the greatest log likelihood with some of the coefficients."""
        (n, total), (rows, places, which, start) = self.columns.shape, self._entries
        count = total - len(fixed) - 1
        given = self.columns[:, np.r_[np.ones(count, bool), fixed, True]]
        given = given * np.sqrt(self.precision)[:, None]
        # Orthonormal coefficients' columns, and their residual, leave the products little to lose.
        basis, triangle = np.linalg.qr(given[:, count:])
        lengths = np.abs(np.diag(triangle))
        if n < len(triangle.T) or np.any(lengths < 1e-9 * np.linalg.norm(triangle, axis=0)):
            return np.nan
        given = np.hstack([given[:, :count] / self._scales[:count], basis])
        plain, unit = given.T @ given, np.diag(1.0 * (np.arange(len(given.T)) < count))

        def deviance(theta: Floats) -> float:
            products, log_det, root = plain, 0.0, np.eye(len(plain))
            if self.steps is not None:
                (before, gaps), rho = self.steps, np.tanh(theta[-1].clip(-12, 12))
                carried = (gaps > 0) * rho**gaps
                white = (given - carried[:, None] * given[before]) / np.sqrt(1 - carried**2)[
                    :, None
                ]
                products, log_det = white.T @ white, np.log1p(-(carried**2)).sum()
            root[rows, places] = np.sinh(theta.clip(-12, 12))[which]
            lower, failed = lapack.dpotrf(root.T @ products @ root + unit, lower=True)
            logs = np.log(np.abs(lower.diagonal()))
            return np.inf if failed else log_det + 2 * (logs[:count].sum() + n * logs[-1])

        with np.errstate(all="ignore"):
            least = self._least(deviance, start) if self.size else deviance(start)
        constant = n * (np.log(2 * np.pi * lengths[-1] ** 2 / n) + 1) - np.log(self.precision).sum()
        return float(-(least + constant) / 2)

    @cached_property
    def _scales(self) -> Floats:
        """The typical length of each group term's weighted columns."""
        squares, found = self.precision @ self.columns**2, list[float]()
        for width, levels, _ in self.blocks:
            for _ in range(width):
                found += [np.sqrt(squares[len(found) :][:levels].mean())] * levels
        return np.array(found)

    def _least(self, deviance: Callable[[Floats], float], start: Floats) -> float:
        """Descend from small and from large group effects, since each may have its own peak."""
        rho = [0.0] * (self.steps is not None)
        starts = [np.r_[scale * start, rho] for scale in ([0.4, 2.5] if len(start) else [0])]
        options = {"method": "BFGS", "jac": "3-point", "options": {"gtol": 1e-5}}
        best = min((optimize.minimize(deviance, s, **options) for s in starts), key=lambda r: r.fun)
        reached = np.abs(best.x).max() < 9 and np.abs(best.jac).max() < 1e-3
        return float(best.fun) if reached else np.nan

"""The blocked equations under ``spread``, where each value of θ gives the rows other weights."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._models.solvers.blocked import Blocked
from bayesreg._models.terms.series import powers

_MOST_HELD = 50_000_000  # numbers in the rows
_WORKING = 400_000  # numbers in a working array


class Reweighted(Blocked):
    """It keeps the rows, or a triangular factor for each set of rows that share a scale."""

    def _multiply(self, basis: Floats, scale: Floats) -> None:
        """Keep the rows: the leading effects' loadings, the crossed effects' and then [X y]."""
        super()._multiply(basis, scale)
        effects, spread, n = self.covariance.effects, self.covariance.spread, len(basis)
        assert spread is not None
        if n * (width := self.width + self.n_crossed + basis.shape[1]) > _MOST_HELD:
            raise BayesregError(
                f"With {spread.code}, the rows times the columns and crossed effects are limited "
                f"to {_MOST_HELD:,}. Use fewer terms, or give precision weights instead."
            )
        blocks = [effects[j].z for j in self.leading]
        blocks += [effects[j].indicators().toarray() for j in self.crossed]
        rows = np.hstack([*(block * scale[:, None] for block in blocks), basis])
        levels = effects[self.leading[0]].codes if self.leading else np.zeros(n, np.intp)
        kept = np.arange(n)
        if self.covariance.times is None:
            rows, kept = _compressed(rows, np.column_stack([levels, spread.z]))
        self._rows, self._z = rows, spread.z[kept]
        ones, shape = np.ones(len(kept)), (max(self.levels, 1), len(kept))
        self._summing = sparse.csr_array((ones, (levels[kept], np.arange(len(kept)))), shape)
        self._sparse = False
        self.cost += rows.size * (4 + 4 * self.width + width / 10)
        self.step = max(1, _WORKING // (rows.size * (1 + self.width) + width**2))

    def _whitened(self, theta: Floats) -> Floats:
        """Return the (q, rows, columns) rows with independent noise of one scale."""
        rows = self._rows * np.exp(-self.covariance.log_scales(theta, self._z))[:, :, None]
        if (series := self.covariance.times) is not None:
            _, later, before = series.steps
            gaps = np.searchsorted(self.gaps, series.times[later] - series.times[before])
            carried, _, fresh = (each[:, gaps, None] for each in powers(theta[:, -1], self.gaps))
            rows[:, later] = (rows[:, later] - carried * rows[:, before]) / np.sqrt(fresh)
        return rows

    def _products(self, theta: Floats, root: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the sums of products. Since z is centred, the scales leave |R| as it is."""
        rows, q, s, levels = self._whitened(theta), len(theta), self.width, self.levels
        rest = rows[..., s:]
        each = np.einsum("qna,qnf->nqaf", rows[..., :s], rows).reshape(rows.shape[1], -1)
        sums = (self._summing @ each)[:levels].reshape(levels, q, s, rows.shape[2])
        own = (root.mT @ sums[..., :s] @ root).transpose(2, 3, 1, 0)
        cross = sums[..., s:].transpose(1, 3, 2, 0).reshape(q, rest.shape[2], s * levels)
        return np.ascontiguousarray(own), cross, rest.mT @ rest


def _compressed(rows: Floats, keys: Floats) -> tuple[Floats, Ints]:
    """Replace many rows that have one key by their factor. Also return a row like each new one."""
    cells = pd.DataFrame(keys).groupby(list(range(keys.shape[1]))).ngroup().to_numpy()
    large = np.bincount(cells) > 2 * rows.shape[1]
    kept = [np.flatnonzero(~large[cells])]
    found = [rows[kept[0]]]
    for cell in np.flatnonzero(large):
        own = np.flatnonzero(cells == cell)
        found.append(np.linalg.qr(rows[own], mode="r"))
        kept.append(own[: rows.shape[1]])
    return np.vstack(found), np.concatenate(kept)

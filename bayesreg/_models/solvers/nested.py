"""The blocked equations when the leading levels lie within those of the first crossed term.

Classes in schools are an example. Eliminating the classes links no two schools, so these *outer*
effects are eliminated level by level too, and only the other crossed ones need a dense factor.
"""

import numpy as np
from scipy import sparse

from bayesreg._core.arrays import Floats
from bayesreg._models.solvers.blocked import WORKING, Blocked, Elimination
from bayesreg._models.solvers.patterns import whiten_rows


class Nested(Blocked):
    """It gives factors, but does not keep what `expect` needs to predict the leading effects."""

    _patterns = None

    @staticmethod
    def suits(solver: Blocked) -> bool:
        """Say whether some equations are nested, with no control among their crossed terms."""
        terms, first = solver.covariance.effects, solver.leading[:1] + solver.crossed[:1]
        if len(first) < 2 or any(terms[j].is_flat for j in solver.crossed):
            return False
        inner, outer = (terms[j] for j in first)
        pairs = np.unique([inner.codes, outer.codes], axis=1)
        return outer.count > 1 and bool(np.diff(pairs[0]).all())

    def _multiply(self, basis: Floats, scale: Floats) -> None:
        """Fold the outer levels into one, which loses nothing since a leading level meets one."""
        super()._multiply(basis, scale)
        inner, outer = (self.covariance.effects[own[0]] for own in (self.leading, self.crossed))
        self.n_outer, level = outer.width * outer.count, np.zeros(inner.count, np.intp)
        level[inner.codes] = outer.codes
        self._members = sparse.eye_array(outer.count, format="csc")[:, np.tile(level, self.width)]
        others = len(self._rest[0]) - self.n_outer
        fold = sparse.block_diag(
            [np.ones((1, outer.count))] * outer.width + [sparse.eye_array(others)]
        )
        folded = fold @ self._rest[0]
        self._outer = folded[:, : self.n_outer].reshape(-1, outer.width, outer.count)
        self._cross = sparse.csr_array(fold @ self._cross[0]).toarray()[None]
        self._rest, self._sparse = (fold @ folded.T)[None], False
        self.cost = self._cross.size * (10 * outer.width + others / 20) + others**3 / 60
        self.step = max(1, WORKING // (self._cross.size * outer.width))

    def eliminate(self, theta: Floats) -> Elimination:
        """Factorise the equations at no more than ``step`` values of θ."""
        (inverse, reach, left, log_det), q = self._absorb(theta), len(theta)
        root, s = self.covariance.roots(theta)[self.crossed[0]], self._outer.shape[1]
        taken = (reach[:, :, None] * reach[:, None, :s]).reshape(-1, reach.shape[2])
        rows = self._outer - (taken @ self._members.T).reshape(q, *self._outer.shape)
        rows, unit = np.einsum("qba,qfbj->afqj", root, rows), np.eye(s)[..., None, None]
        own, rows[:, :s] = np.einsum("abqj,qbc->acqj", rows[:, :s], root) + unit, unit
        log_det = log_det + whiten_rows(own, rows, np.ones(s)).sum(axis=1)
        border = rows[:, s:].transpose(2, 1, 0, 3).reshape(q, -1, self.n_outer)
        lower, log_det = self._factor(theta, left[:, s:, s:] - border @ border.mT, log_det)
        lower = np.dstack([self.rescale(border.mT, theta, first=self.n_outer).mT, lower])
        return Elimination(theta, inverse, reach, lower, log_det, rows[:, :s])

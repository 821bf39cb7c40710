"""The maximum of a logistic likelihood, or the separation of the classes that prevents one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design import Encoder
from bayesreg._display.wording import listing
from bayesreg._models.logistic.newton import Objective

_ROWS = 1000
_RANK = 1e-12  # of the largest singular value
_ZERO = 1e-6  # a margin, on columns whose mean square is 1; the programme is solved to 1e-7


@dataclass(frozen=True, eq=False)
class Maximum:
    """The maximum-likelihood fit. If ``separation`` has a sentence, there is none."""

    theta: Floats
    root: Floats
    log_likelihood: float
    rank: int
    separation: str


def maximise_likelihood(objective: Objective, encoder: Encoder) -> Maximum:
    """Fit on orthogonal columns, so that the conditioning of the user's does not matter."""
    n, share = len(objective.z), objective.counts / objective.counts.sum()
    triangle = np.linalg.qr(objective.z * np.sqrt(share)[:, None], mode="r")
    _, values, axes = np.linalg.svd(triangle, full_matrices=False)
    kept = values > _RANK * values[0]
    if not kept.any():
        raise BayesregError("Every column of the model is zero, so there is nothing to fit.")
    basis = axes[kept].T / values[kept]
    plain = objective.without_prior(objective.z @ basis)
    everything = np.ones((1, kept.sum()), bool)
    theta = plain.maximise(everything)
    # Centring the tiny ridge on that answer removes what little it pulled.
    theta = replace(plain, mean=theta[0]).maximise(everything, theta)
    signed, separation = plain.z * plain.signs[:, None], ""
    if np.all(signed @ theta[0] > 0):
        separation = _describe(objective, encoder, basis @ theta[0], n)
    elif not _overlaps(signed, plain.counts * expit(-plain.margins(theta)[0])):
        direction = _separating_direction(signed)
        if split := int(np.sum(signed @ direction > _ZERO)):
            separation = _describe(objective, encoder, basis @ direction, split)
    root = basis @ plain.laplace(theta, everything)[1][0]
    value = float(plain.log_likelihood(theta)[0])
    return Maximum(basis @ theta[0], root, value, int(kept.sum()), separation)


def _overlaps(signed: Floats, misses: Floats) -> bool:
    """Return whether the fit itself proves that nothing separates, which saves the programme.

    Along a unit direction that separates, the gradient would be a sum of non-negative terms, and
    so at least the smallest singular value of the matrix whose rows it adds up.
    """
    terms = signed * misses[:, None]
    gradient = np.linalg.norm(terms.sum(axis=0)) + 1e-14 * np.abs(terms).sum()
    return bool(np.linalg.svd(terms, compute_uv=False)[-1] > 2 * gradient)


def _separating_direction(signed: Floats) -> Floats:
    """Maximise the total margin while no row's is negative. Only zero does if classes overlap."""
    from scipy.optimize import linprog

    # Few rows bind, so start with some and add those that the answer gets most wrong.
    held, total = np.zeros(len(signed), bool), signed.mean(axis=0)
    held[:: 1 + len(signed) // _ROWS] = True
    while True:
        solved = linprog(-total, A_ub=-signed[held], b_ub=np.zeros(held.sum()), bounds=(-1, 1))
        if not solved.success:
            raise BayesregError(
                f"Cannot tell whether the terms separate the classes: {solved.message} "
                "Use fewer terms."
            )
        margins = np.where(held, 0, signed @ solved.x)
        if margins.min() > -_ZERO / 10:
            return solved.x
        held[np.argsort(margins)[:_ROWS]] = True


def _describe(objective: Objective, encoder: Encoder, direction: Floats, split: int) -> str:
    sizes = np.abs(direction) * objective.z.std(axis=0)
    first, second = objective.z[objective.signs < 0], objective.z[objective.signs > 0]
    alone = (first.max(axis=0) < second.min(axis=0)) | (second.max(axis=0) < first.min(axis=0))
    if encoder.has_intercept and alone.any():
        sizes, split = np.eye(1, len(alone), alone.argmax())[0], len(objective.z)
    terms, chief = (
        [encoder.terms[j] for j in np.unique(encoder.owner[sizes >= least * sizes.max()]) if j >= 0]
        for least in (_ZERO, 0.1)
    )
    cause = terms[0] if len(terms) == 1 else f"a combination of {listing(terms)}"
    if chief != terms:
        cause = f"a combination of terms, chiefly {listing(chief)},"
    if split == len(objective.z):
        return f"There is perfect separation: {cause} predicts the class of every row without error"
    return (
        f"There is quasi-complete separation: {cause} predicts the class of at least {split:,} of "
        f"the {len(objective.z):,} rows without error"
    )

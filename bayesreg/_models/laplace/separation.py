"""The maximum of a likelihood, or the separation of the rows that prevents one."""

from dataclasses import dataclass

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._data.design.design import Design, Encoder
from bayesreg._display.wording import listing
from bayesreg._models.laplace.series import Problem
from bayesreg._models.likelihoods.newton import NEGLIGIBLE, Quadratics, Responses, maximise

_ROWS = 1000
_RANK = 1e-12  # of the largest singular value
_ZERO = 1e-6  # a margin, on columns whose mean square is 1; the programme is solved to 1e-7


@dataclass
class SeparatedError(Exception):
    """The model with these columns has infinite evidence."""

    columns: Ints


@dataclass(frozen=True, eq=False)
class Maximum:
    """The maximum-likelihood fit. If ``separation`` has a sentence, there is none.

    ``root`` is a root of the large-sample covariance of the user's ``coefficients``.
    """

    coefficients: Floats
    root: Floats
    log_likelihood: float
    rank: int
    separation: str
    dispersion: float


def maximise_likelihood(data: Responses, design: Design) -> Maximum:
    """Fit a design's columns after making them orthogonal, so that their conditioning is moot."""
    encoder, x = design.encoder, design.rows.x
    centre = np.where(encoder.has_intercept & (encoder.owner >= 0), x.mean(axis=0), 0.0)
    scale = np.maximum(np.abs(x - centre).max(axis=0), 1e-300)
    z = (x - centre) / scale
    share = data.counts / data.counts.sum()
    triangle = np.linalg.qr(z * np.sqrt(share)[:, None], mode="r")
    _, values, axes = np.linalg.svd(triangle, full_matrices=False)
    kept = values > _RANK * values[0]
    if not kept.any():
        raise BayesregError("Every column of the model is zero, so there is nothing to fit.")
    basis = axes[kept].T / values[kept]
    x, ridge = z @ basis, np.full(1, NEGLIGIBLE * data.counts @ data.precision / data.unit**2)
    theta, phi = np.zeros((1, x.shape[1])), np.zeros(1)
    if data.family.is_linear:
        theta += data.null[0] * share @ x
    elif not data.family.bounded:
        start = data.family.link(data.y + data.y.mean() / 2 + 1e-300)
        theta += (share * (start - data.offset)) @ x
    # Centring the tiny ridge on the last answer removes what little it pulled.
    for tolerance in (1e-11, 1e-11, np.inf):
        peak = maximise(
            data,
            x.T[None],
            ridge,
            theta,
            phi,
            mean=theta,
            tolerance=tolerance,
            dispersion_prior=False,
        )
        theta, phi = peak.mode, peak.phi
    pull, separation = data.family.pull(data.y, data.trials), ""
    # A row that is not at an end of its range pins the linear predictor from both sides.
    pinned = x[(pull == 0) & (data.trials > 0)]
    signed = np.vstack([(x * pull[:, None])[pull != 0], pinned, -pinned])
    if np.all(signed @ theta[0] > 0):
        separation = _describe(data, z, encoder, basis @ theta[0], len(z))
    elif not _overlaps(x, pull, data.slopes(theta @ x.T + data.offset, peak.phi)[0][0]):
        direction = _separating_direction(signed)
        if split := int(np.sum(signed @ direction > _ZERO)):
            separation = _describe(data, z, encoder, basis @ direction, split)
    curvature = peak.information[0] + ridge * np.eye(x.shape[1])
    root = basis @ np.linalg.inv(np.linalg.cholesky(curvature)).T
    value, d = float(peak.value[0]), float(np.exp(phi[0]))
    users = np.diag(1 / scale) - np.outer(np.eye(len(scale), 1), centre / scale)
    return Maximum(users @ basis @ theta[0], users @ root, value, int(kept.sum()), separation, d)


def moment_orders(
    problem: Problem, columns: Ints, x: Floats, top: Quadratics
) -> tuple[Floats, Floats]:
    """Return (m, k, k) projections on the unbounded directions, and where their moments stop.

    ``top`` is near the upper limit of each likelihood. With r such directions and s slopes, the
    evidence given a large g goes as g^((r - s)/2). The flat intercept lets r reach s + 1.
    """
    data, (_, k, _) = problem.responses, x.shape
    score = data.slopes((top.theta[:, None] @ x)[:, 0] + data.offset, top.phi)[0]
    perfect = (data.family.pull(data.y, data.trials) != 0) & (np.abs(score) < 1e-5 / data.unit)
    some, free = np.flatnonzero(perfect.any(axis=1)), np.zeros(top.information.shape)
    rest = x[some] * (~perfect[some] & (data.trials * data.counts > 0))[:, None]
    _, values, axes = np.linalg.svd(np.linalg.qr(rest.mT, mode="r"))
    free[some] = (axes.mT * (values <= 1e-9 * values[:, :1])[:, None]) @ axes
    rank = np.round(np.einsum("mii->m", free))
    order = np.where(rank > 0, k - 1 - rank + problem.line(k - 1).tail - 2, np.inf)
    if order.min() <= 0:
        raise SeparatedError(columns[order.argmin()])
    return free, order


def parts_categories(family: Ordinal, y: Floats, x: Floats) -> bool:
    """Return whether some columns sort the categories so well that cutpoints can drift apart."""
    codes, cuts = family.codes(y), np.eye(len(family.categories) - 1)
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)
    under, over = codes < len(cuts), codes > 0
    signed = np.block(
        [
            [cuts[codes[under]], -x[under]],
            [-cuts[codes[over] - 1], x[over]],
            [np.diff(cuts, axis=0), np.zeros((len(cuts) - 1, x.shape[1]))],
        ]
    )
    return float(np.ptp(_separating_direction(signed)[: len(cuts)])) > 1e3 * _ZERO


def _overlaps(x: Floats, pull: Floats, score: Floats) -> bool:
    """Return whether the fit itself proves that nothing separates, which saves the programme.

    Along a unit direction that separates, the gradient would be a sum of non-negative terms, and
    so at least the smallest singular value of the matrix whose rows it adds up.
    """
    terms = x * score[:, None]
    gradient = np.linalg.norm(terms.sum(axis=0)) + 1e-14 * np.abs(terms).sum()
    return not pull.any() or bool(np.linalg.svd(terms, compute_uv=False)[-1] > 2 * gradient)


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


def _describe(data: Responses, z: Floats, encoder: Encoder, direction: Floats, split: int) -> str:
    sizes = np.abs(direction) * z.std(axis=0)
    if data.family.bounded and encoder.has_intercept:
        first, second = z[data.y < data.trials], z[data.y > 0]
        alone = (first.max(axis=0) < second.min(axis=0)) | (second.max(axis=0) < first.min(axis=0))
        if alone.any():
            sizes, split = np.eye(1, len(alone), alone.argmax())[0], len(z)
    terms, chief = (
        [encoder.terms[j] for j in np.unique(encoder.owner[sizes >= least * sizes.max()]) if j >= 0]
        for least in (_ZERO, 0.1)
    )
    cause = terms[0] if len(terms) == 1 else f"a combination of {listing(terms)}"
    if chief != terms:
        cause = f"a combination of terms, chiefly {listing(chief)},"
    if not data.family.bounded:
        counts = data.family.discrete and not data.family.categories
        return (
            f"There is separation: {cause} picks out at least {split:,} of the {len(z):,} rows, "
            f"whose {'counts' if counts else 'responses'} are {data.family.ends}"
        )
    if split == len(z):
        return f"There is perfect separation: {cause} predicts the class of every row without error"
    return (
        f"There is quasi-complete separation: {cause} predicts the class of at least {split:,} of "
        f"the {len(z):,} rows without error"
    )

"""Signs that a fit should not be taken at face value."""

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.options import SEED
from bayesreg._core.subsets import AliasedError, Solution, solve_models
from bayesreg._data.codes import labelled_codes, suspected_codes
from bayesreg._data.design import Design
from bayesreg._display.cautions import Caution, suffixed
from bayesreg._display.wording import listing
from bayesreg._models import advice
from bayesreg._models.linear.dependence import unmodelled_dependence
from bayesreg._models.linear.stack import Stack
from bayesreg._models.residual_tests import MOST_COLUMNS, MOST_ROWS, UNUSUAL
from bayesreg.priors import Prior, ZellnerSiow
from bayesreg.priors._g import GPrior

_RARE = 1e-3  # how surprising a prior must find the data
_NEARLY_ALIASED = 1e-5  # the share of a column's spread that the others leave
ALIASED = Caution(
    "Some terms are aliased, so only the prior separates their coefficients. "
    "Read those coefficients together, or drop a term.",
    "aliased",
)


def rounding(fit: Solution) -> list[Caution]:
    """Say if float64 cannot hold the data well enough for this fit."""
    if fit.error[0] <= 1e-6:
        return []
    return [
        Caution(
            "The columns are so nearly collinear, or the fit so nearly exact, that rounding the "
            f"data to float64 may change results by up to about {fit.error[0]:.0e} of their size. "
            "Centre the predictors, and write any powers as in poly(x, 3).",
            "rounding",
        )
    ]


def near_aliases(design: Design) -> list[Caution]:
    """Name the columns of the largest model that come closest to being linearly dependent."""
    encoder, factor = design.encoder, design.factor
    columns = np.flatnonzero(encoder.candidates[np.argmax(encoder.candidates.sum(axis=1))])
    slopes = columns[encoder.owner[columns] >= 0]
    centred = len(slopes) < len(columns)
    if len(slopes) < 2 or len(columns) >= factor.n:
        return []
    try:
        root = solve_models(factor, columns[None], centred).root[0]
    except AliasedError:
        return []
    lengths = np.linalg.norm((factor.r if centred else factor.uncentred)[:, slopes], axis=0)
    root = root * lengths[:, None]
    inflation = np.linalg.norm(root, axis=1)
    if inflation.max() * _NEARLY_ALIASED < 1:
        return []
    parts = np.abs(root @ root[np.argmax(inflation)])
    names = np.array(encoder.names)[slopes[parts > parts.max() / 1000]]
    return [
        Caution(
            f"Nearly aliased: {listing(names)}. The others give one of these columns to within "
            f"{1 / inflation.max():.0e} of its spread, so their separate coefficients may rest on "
            "how the data were rounded. Drop one or, for powers, use poly().",
            "nearly-aliased",
        )
    ]


def prior_and_rounding(design: Design, prior: Prior, stack: Stack) -> list[Caution]:
    """Compare the posterior with least squares, from the factor alone."""
    factor, size = design.factor, len(design.encoder.names)
    df = factor.n - size
    if df < 1:
        return []
    try:
        fit = solve_models(factor, np.arange(size)[None], design.encoder.has_intercept)
    except AliasedError:
        return [ALIASED]
    found = near_aliases(design) + rounding(fit)
    residual = np.sqrt(fit.rss[0] / df)
    believed = float(np.sqrt(stack.expect(stack.noise)[0]))
    ratio = residual / believed
    tail = min(special.chdtr(df, df * ratio**2), special.chdtrc(df, df * ratio**2))
    if tail < _RARE and not 2 / 3 < ratio < 3 / 2:
        effect = "inflates" if ratio < 1 else "understates"
        default = "; the default, zellner-siow, adapts by itself"
        default *= not isinstance(prior, ZellnerSiow)
        found.append(
            Caution(
                f"Prior-data conflict: the prior {prior.name} {effect} σ, to about {believed:.3g} "
                f"against {residual:.3g} from the residuals. Intervals are too "
                f"{'wide' if ratio < 1 else 'narrow'} unless you believe this prior. Widen it or "
                f"match it to the data's scale{default}.",
                "prior-conflict",
            )
        )
    elif residual > 0:
        mean = np.zeros(size)
        mean[stack.columns[0]] = stack.expect(stack.u)[0] * stack.shift[0]
        mean[0] += stack.centring.level - stack.centring.means @ mean
        misfit = np.sum((factor.uncentred @ np.r_[mean, -1]) ** 2) - fit.rss[0]
        on_intercept = design.encoder.has_intercept and not isinstance(prior, GPrior)
        if special.fdtrc(size, df, max(misfit, 0) / size / residual**2) < _RARE:
            found.append(
                Caution(
                    f"Prior-data conflict: the prior {prior.name} pulls the coefficients outside "
                    "the region that the data support. Widen it unless you believe it."
                    + " It applies to the intercept too."
                    * on_intercept,
                    "prior-conflict",
                )
            )
    return found


def other_family(design: Design, with_offset: bool) -> list[Caution]:
    """Point to the family, if the response looks like counts or 0/1.

    An offset then makes the answer wrong and not merely rough, so that is asked for apart.
    """
    if not design.can_sample or bool(design.encoder.offset) != with_offset:
        return []
    y = design.sample_rows(MOST_ROWS, SEED).y
    if y is None or len(y) < 8 or y.min() < 0 or not np.ptp(y) or (y != np.round(y)).any():
        return []
    if y.max() == 1:
        text = (
            "The response is always 0 or 1, so its noise is not Gaussian and predictions can fall "
            "outside that range. For odds ratios and risks, use the family binomial; for "
            "decisions, use classify."
        )
        return [Caution(text, "family")]
    skew = np.mean(((y - y.mean()) / y.std()) ** 3)
    if not (
        with_offset or (y.min() == 0 and skew > 0.3) or (y.min() < y.mean() / 4 and skew > 0.8)
    ):
        return []
    text = "The response looks like counts, for which Gaussian noise is a poor model."
    if with_offset:
        text = (
            "The response looks like counts, but a Gaussian model adds the offset to the count "
            "and not to its log, so it does not model a rate and even its signs may be wrong."
        )
    return [Caution(f"{text} Use the family poisson or negative-binomial.", "family")]


def residual_patterns(design: Design, dependence: bool = False) -> list[Caution]:
    """Look for codes among the values and, if none would distort them, at the residuals."""
    found = suspected_codes(design) or [
        *(unmodelled_dependence(design) if dependence else ()),
        *_residual_patterns(design),
    ]
    return [*labelled_codes(design), *other_family(design, with_offset=False), *found]


def _residual_patterns(design: Design) -> list[Caution]:
    """Look for influential rows, outliers, curvature and uneven spread under least squares."""
    size = len(design.encoder.names)
    if size > MOST_COLUMNS or design.factor.n < size + 5 or not design.can_sample:
        return []
    rows = design.sample_rows(MOST_ROWS, SEED)
    if rows.y is not None and np.array_equal(np.unique(rows.y), [0, 1]):
        return []
    root = np.sqrt(rows.precision)
    x, y = rows.x * root[:, None], rows.target * root
    left, gains, _ = np.linalg.svd(
        x / np.maximum(np.abs(x).max(axis=0), 1e-300), full_matrices=False
    )
    basis = left[:, gains > 1e-13 * gains[0]]
    n, rank = basis.shape
    residuals = y - basis @ (basis.T @ y)
    if np.linalg.norm(residuals) <= 1e-10 * np.linalg.norm(y) or n < rank + 5 or rank == 0:
        return []
    df, found, labels = n - rank, [], design.row_labels(rows.index)
    leverage = np.sum(basis**2, axis=1)
    room = np.maximum(1 - leverage, 1e-10)
    standard = residuals / np.sqrt(residuals @ residuals / df * room)
    influential = (standard**2 * leverage / (rank * room) > 1) | (leverage > 1 - 1e-8)
    if influential.any():
        found.append(
            Caution(
                f"Influential rows: {advice.row_list(design, labels[influential])}. Each moves "
                "the fit by more than its uncertainty (Cook's distance above 1) or alone fixes a "
                "coefficient. Check them, and refit without them to see what depends on them.",
                "influential-rows",
            )
        )
    outlying = special.betaincc(0.5, (df - 1) / 2, np.minimum(standard**2 / df, 1)) < UNUSUAL / n
    if (outlying & ~influential).any():
        found.append(advice.outlying_rows(design, labels[outlying & ~influential]))
    fitted = (y - residuals) / root
    if np.ptp(fitted) > 1e-8 * np.abs(fitted).max():
        fitted = (fitted - fitted.mean()) / fitted.std()
        bend = root * fitted**2
        bend -= basis @ (basis.T @ bend)
        if np.linalg.norm(bend) > 1e-6 * np.linalg.norm(root) and _related(bend, residuals, df - 1):
            text = "Residual pattern: the residuals curve with the fitted values."
            found.append(Caution(f"{text} {advice.for_curvature(design)}", "curved-residuals"))
        if _related(fitted, excess := standard**2 - np.mean(standard**2), n - 2):
            found.append(advice.uneven_spread(design, rows.y, fitted @ excess > 0))
    sampled = f" (Seen in a random {n:,} of the rows.)" if n < design.factor.n else ""
    return [suffixed(caution, sampled) for caution in found]


def _related(a: Floats, b: Floats, df: int) -> bool:
    """Return whether two vectors are more correlated than chance allows."""
    lengths = (a @ a) * (b @ b)
    return bool(
        lengths > 0 and special.betaincc(0.5, df / 2, min((a @ b) ** 2 / lengths, 1)) < UNUSUAL
    )

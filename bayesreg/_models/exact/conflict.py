"""Signs that rounding, or a prior at odds with least squares, decides a Gaussian fit."""

import numpy as np
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._core.subsets import AliasedError, Solution, solve_models
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.coefficients.base import Coefficients
from bayesreg._models.coefficients.independent import NormalCoefficients, Scales
from bayesreg._models.solvers.stack import Stack
from bayesreg.priors import Prior, ZellnerSiow
from bayesreg.priors._g import GPrior

_RARE, _RARE_Z = 1e-3, 3.3  # how surprising a prior must find the data, as a chance and in sds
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


def prior_and_rounding(coefficients: Coefficients, posterior: Stack) -> list[Caution]:
    """Compare the posterior with least squares, from the factor alone."""
    design = coefficients.design
    factor, size = design.factor, len(design.encoder.names)
    if factor.n <= size:
        return []
    try:
        fit = solve_models(factor, np.arange(size)[None], design.encoder.has_intercept)
    except AliasedError:
        return [ALIASED]
    found = near_aliases(design) + rounding(fit)
    if isinstance(coefficients, NormalCoefficients):
        return found + _contradicted(design, coefficients.scales, fit)
    return found + _moved(design, coefficients.prior, posterior, fit)


def _moved(design: Design, prior: Prior, stack: Stack, fit: Solution) -> list[Caution]:
    """Say if a prior that scales with σ moves it, or the coefficients, far from least squares."""
    factor, size, found = design.factor, len(design.encoder.names), []
    df = factor.n - size
    residual = np.sqrt(fit.rss[0] / df)
    believed = float(np.sqrt(stack.weights[0] @ stack.noise[0]))
    ratio = residual / believed
    tail = min(special.chdtr(df, df * ratio**2), special.chdtrc(df, df * ratio**2))
    if tail < _RARE and not 2 / 3 < ratio < 3 / 2:
        effect = "inflates" if ratio < 1 else "understates"
        default = "; the default, zellner-siow, adapts by itself"
        default = "" if isinstance(prior, ZellnerSiow) else default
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
        mean[stack.columns[0]] = stack.mean[0]
        mean[0] -= stack.origin @ mean
        misfit = np.sum((factor.uncentred @ np.r_[mean, -1]) ** 2) - fit.rss[0]
        on_intercept = design.encoder.has_intercept and not isinstance(prior, GPrior)
        if special.fdtrc(size, df, max(misfit, 0) / size / residual**2) < _RARE:
            found.append(
                Caution(
                    f"Prior-data conflict: the prior {prior.name} pulls the coefficients outside "
                    "the region that the data support. Widen it unless you believe it."
                    + (" It applies to the intercept too." if on_intercept else ""),
                    "prior-conflict",
                )
            )
    return found


def _contradicted(design: Design, scales: Scales, fit: Solution) -> list[Caution]:
    """Say if least squares is far from independent priors."""
    factor, encoder = design.factor, design.encoder
    sigma = np.sqrt(fit.rss[0] / (factor.n - len(encoder.names)))
    estimate, error = fit.coefficients[0], sigma * np.linalg.norm(fit.root[0], axis=1)
    if encoder.has_intercept:
        estimate = np.r_[factor.means[-1], estimate]
        error = np.r_[sigma / np.sqrt(factor.weight), error]
    far_sigma = sigma > -np.log(_RARE) * scales.sigma
    others = [f"σ (about {scales.sigma:.3g}, against {sigma:.3g})"] if far_sigma else []
    return far_from_prior(design, scales, estimate, error, "least squares", others)


def far_from_prior(
    design: Design, scales: Scales, estimate: Floats, error: Floats, source: str, others: list[str]
) -> list[Caution]:
    """Name the held coefficients whose estimates their independent priors make implausible."""
    encoder = design.encoder
    far = np.flatnonzero(np.abs(estimate - scales.mean) > _RARE_Z * np.hypot(scales.sd, error))
    odd = [
        f"{encoder.names[j]} ({scales.mean[j]:.3g} ± {scales.sd[j]:.2g}, against "
        f"{estimate[j]:.3g} ± {error[j]:.2g})"
        for j in far
    ]
    if not odd + others:
        return []
    text = (
        f"Prior-data conflict: the prior disagrees with {source} on {listing(odd + others)}. "
        "Check its units, and widen it unless you believe it."
    )
    if 0 in far and encoder.has_intercept:
        text += " Its Intercept is the fit at the predictors' means."
    return [Caution(text, "prior-conflict")]

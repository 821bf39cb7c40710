"""Gaussian class densities: plugged in, or integrated over a normal-inverse-Wishart posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import gammaln, log_softmax, multigammaln

from bayesreg._classification.priors import NormalInverseWishart
from bayesreg._classification.settings import Settings
from bayesreg._classification.trained import PLUGGED_IN, Trained, class_sizes
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Arrays, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.options import check_count, check_level, check_seed
from bayesreg._core.shapes import StudentT
from bayesreg._data import limits
from bayesreg._data.design.design import Design, Encoder, Rows
from bayesreg._data.formula.contrasts import Level
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.formats import probabilities
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.predictor import ScaledEvidence
from bayesreg._models.solvers.aliasing import dependence, factor_of

_MOST_CELLS = 50_000_000  # classes × columns²


class Wishart(NamedTuple):
    """Each class's Σ ~ InvWishart(df, root @ root.T), and its mean given Σ ~ N(mean, Σ / kappa)."""

    mean: Floats
    kappa: Floats
    df: Floats
    root: Floats


def _features(encoder: Encoder) -> Ints:
    return np.flatnonzero(encoder.owner >= 0)


def _lower_root(*blocks: Floats) -> Floats:
    """Return the Cholesky factor of the sum of the blocks' cross-products, without forming it."""
    r = np.linalg.qr(np.vstack(blocks), mode="r")
    return r.T * np.sign(np.diag(r))


def _half_log_det(roots: Floats) -> Floats:
    return np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Generative(Trained):
    """A density for each class, with centre ``means`` and scale matrix ``roots @ roots.T``.

    It is Gaussian, or under ``qda-bayes`` Student's t.
    """

    data: Design
    arrays: Mapping[str, np.ndarray]  # all that was fitted; `shapes` lists them

    @property
    def design(self) -> Design:
        """The data that it was fitted to."""
        return self.data

    @classmethod
    def of(cls, design: Design, settings: Settings) -> Self:
        """Fit each class's density."""
        sizes = class_sizes(design)
        encoder, rows, classes = design.encoder, design.rows, design.encoder.classes or ()
        features, codes = _features(encoder), rows.codes
        if not len(features):
            raise BayesregError(f"{settings.method} needs at least one predictor.")
        if len(classes) * len(features) ** 2 > _MOST_CELLS:
            raise BayesregError(
                f"The covariances would be past the limit of {_MOST_CELLS:,} values. "
                "Use fewer terms."
            )
        factors = [factor_of(rows.take(codes == j)) for j in range(len(classes))]
        bayesian = isinstance(settings.prior, NormalInverseWishart)
        given = settings.class_priors
        shares = np.array(given) if given else (sizes + bayesian) / np.sum(sizes + bayesian)
        if isinstance(settings.prior, NormalInverseWishart):
            arrays = _integrate(factors, encoder, settings.prior)
            # Unless they are given, the class proportions have a uniform prior.
            uniform = gammaln(len(sizes)) + gammaln(sizes + 1).sum() - gammaln(np.sum(sizes + 1))
            arrays["log_evidence"] += sizes @ np.log(shares) if given else uniform
        else:
            means = np.array([factor.means[features] for factor in factors])
            roots = _covariance_roots(factors, encoder, settings.method)
            arrays = {"means": means, "roots": roots, "log_evidence": np.array(np.nan)}
        best = np.nan
        if not bayesian or not any(_singular(factor, encoder) for factor in factors):
            roots = _covariance_roots(factors, encoder, "qda") if bayesian else arrays["roots"]
            constant = len(features) * (1 + np.log(2 * np.pi)) / 2
            fitted = shares if given else sizes / sizes.sum()
            best = sizes @ (np.log(fitted) - _half_log_det(roots) - constant)
        # One memory layout, as after loading, so that the rounding in predictions is the same.
        arrays = {name: np.array(values, order="C") for name, values in arrays.items()}
        return cls(
            settings=settings,
            class_sizes=sizes,
            max_log_likelihood=float(best),
            data=design,
            arrays=arrays | {"class_priors": shares},
        )

    @staticmethod
    def shapes(design: Design, settings: Settings) -> dict[str, tuple[int, ...]]:
        """Return the shape of each fitted array but the log evidence."""
        c, d = len(design.encoder.classes or ()), len(_features(design.encoder))
        shapes: dict[str, tuple[int, ...]] = {
            "means": (c, d),
            "roots": (c, d, d),
            "class_priors": (c,),
        }
        return shapes | ({"prior_mean": (d,), "prior_sd": (d,)} if settings.prior else {})

    @property
    def columns(self) -> list[str]:
        """The names of the predictors' columns."""
        encoder = self.design.encoder
        return [encoder.names[j] for j in _features(encoder)]

    @property
    def _prior(self) -> Wishart:
        assert isinstance(self.settings.prior, NormalInverseWishart)
        return _wishart(self.settings.prior, self.arrays["prior_mean"], self.arrays["prior_sd"])

    @cached_property
    def posterior(self) -> Wishart:
        """The posterior under ``qda-bayes``."""
        prior, sizes = self._prior, self.class_sizes
        kappa, df = prior.kappa + sizes, prior.df + sizes
        widening = _widening(kappa, df, len(prior.mean))
        return Wishart(self.arrays["means"], kappa, df, self.arrays["roots"] / widening)

    @cached_property
    def df(self) -> Floats:
        """The degrees of freedom of each class's predictive density."""
        if not self.settings.prior:
            return np.full(len(self.classes), np.inf)
        return self.posterior.df - len(self.columns) + 1

    def log_densities(self, points: Floats) -> Floats:
        """Return the (n, classes) log predictive densities."""
        means, roots, d = self.arrays["means"], self.arrays["roots"], points.shape[1]
        result = np.empty((len(points), len(means)))
        for j, (mean, root, df) in enumerate(zip(means, roots, self.df, strict=True)):
            white = solve_triangular(root, (points - mean).T, lower=True, check_finite=False)
            squares = np.sum(white**2, axis=0)
            if np.isinf(df):
                result[:, j] = -(squares + d * np.log(2 * np.pi)) / 2
            else:
                constant = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(df * np.pi)
                result[:, j] = constant - (df + d) / 2 * np.log1p(squares / df)
        return result - _half_log_det(roots)

    def _predict(self, rows: Rows) -> Floats:
        points, means = rows.x[:, _features(self.design.encoder)], self.arrays["means"]
        if self.method == "lda":
            # The shared quadratic term would swamp the differences far from the data.
            root, origin = self.arrays["roots"][0], means.mean(axis=0)
            white, centres = (
                solve_triangular(root, (each - origin).T, lower=True, check_finite=False)
                for each in (points, means)
            )
            scores = white.T @ centres - np.sum(centres**2, axis=0) / 2
        else:
            scores = self.log_densities(points)
        return log_softmax(scores + np.log(self.arrays["class_priors"]), axis=1)

    @cached_property
    def mean_scales(self) -> Floats:
        """The (classes, d) scales of the means' t posteriors, or their standard errors."""
        sizes = self.posterior.kappa + 1 if self.settings.prior else self.class_sizes
        return np.linalg.norm(self.arrays["roots"], axis=2) / np.sqrt(sizes)[:, None]

    def summary(self, level: float | None) -> pd.DataFrame:
        """Return the estimate of each class's mean of each column, and its interval."""
        tail = (1 - (self.settings.level if level is None else check_level(level))) / 2
        shapes, means, scales = map(StudentT, self.df), self.arrays["means"], self.mean_scales
        sd, cut = np.array([[s.variance**0.5, s.cut(tail, upper=True)] for s in shapes]).T[
            ..., None
        ]
        columns = [means, sd * scales, means - cut * scales, means + cut * scales]
        index = pd.MultiIndex.from_product([self.classes, self.columns], names=["class", "column"])
        values = np.column_stack([column.ravel() for column in columns])
        return pd.DataFrame(values, index, ["mean", "sd", "lower", "upper"])

    @property
    def class_priors(self) -> pd.Series:
        """Each class's probability before the predictors are seen."""
        index = pd.Index(self.classes, name="class")
        return pd.Series(self.arrays["class_priors"], index, name="prior", copy=True)

    @property
    def covariances(self) -> dict[Level, pd.DataFrame]:
        """Each class's covariance matrix, or its posterior mean."""
        roots, names = self.arrays["roots"], self.columns
        if self.settings.prior:
            posterior = self.posterior
            roots = posterior.root / np.sqrt(posterior.df - len(names) - 1)[:, None, None]
        pairs = zip(self.classes, roots, strict=True)
        return {label: pd.DataFrame(root @ root.T, names, names) for label, root in pairs}

    def sample(self, draws: int, seed: int) -> pd.DataFrame:
        """Draw new points with their classes, each on its own from the predictive distribution."""
        draws = check_count("draws", draws, 1, limits.REPEATED_CELLS // len(self.columns))
        rng = np.random.default_rng(check_seed(seed))
        codes = rng.choice(len(self.classes), draws, p=self.arrays["class_priors"])
        points = rng.standard_normal((draws, len(self.columns)))
        if self.settings.prior:
            points *= np.sqrt(self.df[codes] / rng.chisquare(self.df[codes]))[:, None]
        for j, root in enumerate(self.arrays["roots"]):
            points[codes == j] = self.arrays["means"][j] + points[codes == j] @ root.T
        frame = pd.DataFrame(points, columns=self.columns)
        frame[self.design.encoder.response] = pd.Index(self.classes)[codes]
        return frame

    @property
    def evidence(self) -> ScaledEvidence | None:
        """That of the classes and the predictors together, under ``qda-bayes``."""
        log = float(self.arrays["log_evidence"]) if self.settings.prior else None
        return None if log is None else ScaledEvidence(log, CLOSED_FORM, "proper", self.method)

    @property
    def modelled(self) -> frozenset[str]:
        """The predictors, whose density is part of the likelihood."""
        return frozenset(self.columns)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        c, d = self.arrays["means"].shape
        covariances = (1 if self.method == "lda" else c) * d * (d + 1) // 2
        return c * d + covariances + (0 if self.settings.class_priors else c - 1)

    @property
    def accuracy(self) -> Accuracy:
        """How the class probabilities are obtained."""
        return CLOSED_FORM if self.settings.prior else PLUGGED_IN

    def describe(self) -> str:
        """Return the model and its prior."""
        shares = "their proportions in the data"
        if self.settings.class_priors:
            shares = f"as supplied, {listing(f'{p:.3g}' for p in self.settings.class_priors)}"
        elif self.settings.prior:
            shares = "the posterior means of their proportions under a uniform prior"
        covariance = "a shared covariance" if self.method == "lda" else "its own covariance"
        how = "fitted by maximum likelihood"
        if self.settings.prior:
            how = (
                f"under the normal-inverse-Wishart prior {self.settings.prior}, so that its "
                "predictive density is exactly Student's t"
            )
        return f"Each class is Gaussian with {covariance}, {how}. The class priors are {shares}."

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        factors = listing(self.design.summary.factors)
        return super().cautions() + coded(
            not_gaussian=factors
            and f"The columns that code {factors} are treated as Gaussian, which they cannot be. "
            "The method logistic assumes nothing about the predictors."
        )

    def tables(self) -> dict[str, Table]:
        """Return the tables ``classes`` and ``means``."""
        classes = self.class_priors.to_frame().rename(index=str)
        classes.insert(0, "n", self.class_sizes.astype(np.int64))
        columns, means = pd.Index(self.columns, name="column"), {}
        heads: dict[str, str] = {}
        for j, (label, covariance) in enumerate(self.covariances.items()):
            heads |= {f"mean ({label})": f"Mean ({label})", f"sd ({label})": f"SD ({label})"}
            means[f"mean ({label})"] = self.arrays["means"][j]
            means[f"sd ({label})"] = np.sqrt(np.diag(covariance))
        caption = "Each class's centre, and the sd of its members about it."
        return {
            "classes": formatted(
                Table("Classes", classes, CLOSED_FORM, "Each class's size and prior."),
                probabilities("prior"),
                {"n": "Size", "prior": "Prior probability"},
                ["Class"],
            ),
            "means": formatted(
                Table("Class densities", pd.DataFrame(means, columns), CLOSED_FORM, caption),
                heads=heads,
                stub=["Column"],
            ),
        }

    def record(self) -> dict[str, Any]:
        """Return the classes' priors, means and covariances."""
        means = pd.DataFrame(self.arrays["means"], list(self.classes), self.columns)
        return {
            "class_priors": self.class_priors.to_dict(),
            "means": means.to_dict("index"),
            "covariances": {c: cov.to_dict("index") for c, cov in self.covariances.items()},
        }


def _singular(factor: Factor, encoder: Encoder) -> str:
    features = _features(encoder)
    if factor.n <= len(features):
        return f"it has only {counted(factor.n, 'row')} for {counted(len(features), 'column')}"
    return dependence(factor, encoder, features, centred=True)


def _covariance_roots(factors: Sequence[Factor], encoder: Encoder, method: str) -> Floats:
    """Return the roots of the maximum-likelihood covariances, if none is singular."""
    features, classes = _features(encoder), encoder.classes or ()
    if method == "lda":
        pooled = replace(reduce(Factor.merge, factors), r=np.vstack([f.r for f in factors]))
        if pooled.n < len(features) + len(classes):
            raise BayesregError(
                f"There are too few rows: lda needs {len(features) + len(classes):,}, one for each "
                f"column and each class, and has {pooled.n:,}. Use fewer terms, or qda-bayes."
            )
        if cause := _singular(pooled, encoder):
            raise BayesregError(
                f"The shared covariance is singular: within the classes, {cause}. Drop a term."
            )
        factors = [pooled]
    else:
        for label, factor in zip(classes, factors, strict=True):
            if factor.n <= len(features):
                raise BayesregError(
                    f"The class {label!r} has too few rows: {factor.n:,}, where qda needs "
                    f"{len(features) + 1:,} to estimate its covariance. Use fewer terms, or the "
                    "method lda or qda-bayes."
                )
            if cause := _singular(factor, encoder):
                raise BayesregError(
                    f"The covariance of the class {label!r} is singular: in that class, {cause}. "
                    "Drop a term, or use the method qda-bayes."
                )
    roots = np.array([_lower_root(f.r[:, features] / np.sqrt(f.n)) for f in factors])
    return np.repeat(roots, len(classes) // len(roots), axis=0)


def _wishart(prior: NormalInverseWishart, mean: Floats, sd: Floats) -> Wishart:
    df = prior.freedom(len(mean))
    root = np.diag(prior.scale * sd * np.sqrt(df - len(mean) - 1))
    return Wishart(mean, np.array(prior.kappa), np.array(df), root)


def _widening(kappa: Floats, df: Floats, size: int) -> Floats:
    """Return what turns the roots of the Wishart's scale into those of the predictive t's."""
    return np.sqrt((kappa + 1) / kappa / (df - size + 1))[:, None, None]


def _integrate(factors: Sequence[Factor], encoder: Encoder, choice: NormalInverseWishart) -> Arrays:
    """Return each class's predictive t, and the evidence of the predictors given the classes."""
    features, whole = _features(encoder), reduce(Factor.merge, factors)
    for column in features[:, None]:
        if cause := dependence(whole, encoder, column, centred=True):
            raise BayesregError(f"The covariances are singular: {cause} in every row. Drop it.")
    sd = np.linalg.norm(whole.r[:, features], axis=0) / np.sqrt(whole.n - 1)
    prior, d = _wishart(choice, whole.means[features], sd), len(features)
    sizes = np.array([factor.n for factor in factors], float)
    kappa, df = prior.kappa + sizes, prior.df + sizes
    gaps = np.array([factor.means[features] for factor in factors]) - prior.mean
    pulls = gaps * np.sqrt(prior.kappa * sizes / kappa)[:, None]
    roots = np.array(
        [
            _lower_root(prior.root, factor.r[:, features], pull)
            for factor, pull in zip(factors, pulls, strict=True)
        ]
    )
    evidence = (
        multigammaln(df / 2, d)
        - multigammaln(prior.df / 2, d)
        + prior.df * _half_log_det(prior.root)
        - df * _half_log_det(roots)
        + d / 2 * (np.log(prior.kappa / kappa) - sizes * np.log(np.pi))
    )
    return {
        "means": prior.mean + gaps * (sizes / kappa)[:, None],
        "roots": roots * _widening(kappa, df, d),
        "prior_mean": prior.mean,
        "prior_sd": sd,
        "log_evidence": np.array(evidence.sum()),
    }

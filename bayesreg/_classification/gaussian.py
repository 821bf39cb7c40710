"""Gaussian class densities: plugged in, or integrated over a normal-inverse-Wishart posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import gammaln, log_softmax, multigammaln

from bayesreg._classification.aliasing import dependence, factor_of
from bayesreg._classification.classifier import Arrays, Classifier, Shapes, codes_of
from bayesreg._classification.priors import NormalInverseWishart
from bayesreg._classification.settings import Settings
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.options import SEED, check_count, check_level, check_seed
from bayesreg._core.shapes import StudentT
from bayesreg._data import limits
from bayesreg._data.contrasts import Level
from bayesreg._data.design import Design, Encoder
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing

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


@dataclass(frozen=True, eq=False, repr=False)
class Generative(Classifier):
    """A density for each class, with centre ``means`` and scale matrix ``roots @ roots.T``.

    It is Gaussian, or under ``qda-bayes`` Student's t.
    """

    _NAMES: ClassVar = {
        "lda": "Linear discriminant analysis",
        "qda": "Quadratic discriminant analysis",
        "qda-bayes": "Bayesian quadratic discriminant analysis",
    }

    @classmethod
    def _fit(cls, design: Design, settings: Settings) -> tuple[Arrays, list[str]]:
        encoder, rows, classes = design.encoder, design.rows, design.encoder.classes or ()
        features, codes = _features(encoder), codes_of(rows)
        if not len(features):
            raise BayesregError(f"{settings.method} needs at least one predictor.")
        if len(classes) * len(features) ** 2 > _MOST_CELLS:
            raise BayesregError(
                f"The covariances would be past the limit of {_MOST_CELLS:,} values. "
                "Use fewer terms."
            )
        factors = [factor_of(rows.take(codes == j)) for j in range(len(classes))]
        sizes = np.array([factor.n for factor in factors], float)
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
        return arrays | {"class_priors": shares, "max_log_likelihood": np.array(best)}, []

    @classmethod
    def _shapes(cls, design: Design, settings: Settings, arrays: Mapping[str, Any]) -> Shapes:
        c, d = len(design.encoder.classes or ()), len(_features(design.encoder))
        shapes: Shapes = {"means": (c, d), "roots": (c, d, d), "class_priors": (c,)}
        return shapes | ({"prior_mean": (d,), "prior_sd": (d,)} if settings.prior else {})

    @property
    def _columns(self) -> list[str]:
        encoder = self._design.encoder
        return [encoder.names[j] for j in _features(encoder)]

    @property
    def _prior(self) -> Wishart:
        assert isinstance(self._settings.prior, NormalInverseWishart)
        return _wishart(self._settings.prior, self._arrays["prior_mean"], self._arrays["prior_sd"])

    @cached_property
    def _posterior(self) -> Wishart:
        prior, sizes = self._prior, self._arrays["class_sizes"]
        kappa, df = prior.kappa + sizes, prior.df + sizes
        widening = _widening(kappa, df, len(prior.mean))
        return Wishart(self._arrays["means"], kappa, df, self._arrays["roots"] / widening)

    @cached_property
    def _df(self) -> Floats:
        """The degrees of freedom of each class's predictive density."""
        if not self._has_posterior:
            return np.full(len(self.classes), np.inf)
        return self._posterior.df - len(self._columns) + 1

    def _log_densities(self, points: Floats) -> Floats:
        """Return the (n, classes) log predictive densities."""
        means, roots, d = self._arrays["means"], self._arrays["roots"], points.shape[1]
        result = np.empty((len(points), len(means)))
        for j, (mean, root, df) in enumerate(zip(means, roots, self._df, strict=True)):
            white = solve_triangular(root, (points - mean).T, lower=True, check_finite=False)
            squares = np.sum(white**2, axis=0)
            if np.isinf(df):
                result[:, j] = -(squares + d * np.log(2 * np.pi)) / 2
            else:
                constant = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(df * np.pi)
                result[:, j] = constant - (df + d) / 2 * np.log1p(squares / df)
        return result - _half_log_det(roots)

    def _predict(self, x: Floats, offset: Floats) -> Floats:
        points, means = x[:, _features(self._design.encoder)], self._arrays["means"]
        if self.method == "lda":
            # The shared quadratic term would swamp the differences far from the data.
            root, origin = self._arrays["roots"][0], means.mean(axis=0)
            white, centres = (
                solve_triangular(root, (rows - origin).T, lower=True, check_finite=False)
                for rows in (points, means)
            )
            scores = white.T @ centres - np.sum(centres**2, axis=0) / 2
        else:
            scores = self._log_densities(points)
        return log_softmax(scores + np.log(self._arrays["class_priors"]), axis=1)

    @cached_property
    def _mean_scales(self) -> Floats:
        """The (classes, d) scales of the means' t posteriors, or their standard errors."""
        sizes = self._posterior.kappa + 1 if self._has_posterior else self._arrays["class_sizes"]
        return np.linalg.norm(self._arrays["roots"], axis=2) / np.sqrt(sizes)[:, None]

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return the estimate of each class's mean of each column, and its interval."""
        tail = (1 - (self.level if level is None else check_level(level))) / 2
        shapes, means, scales = map(StudentT, self._df), self._arrays["means"], self._mean_scales
        sd, cut = np.array([[s.variance**0.5, s.cut(tail, upper=True)] for s in shapes]).T[
            ..., None
        ]
        columns = [means, sd * scales, means - cut * scales, means + cut * scales]
        index = pd.MultiIndex.from_product([self.classes, self._columns], names=["class", "column"])
        values = np.column_stack([column.ravel() for column in columns])
        return pd.DataFrame(values, index, ["mean", "sd", "lower", "upper"])

    @property
    def class_priors(self) -> pd.Series:
        """Each class's probability before the predictors are seen."""
        index = pd.Index(self.classes, name="class")
        return pd.Series(self._arrays["class_priors"], index, name="prior", copy=True)

    @property
    def covariances(self) -> dict[Level, pd.DataFrame]:
        """Each class's covariance matrix, or its posterior mean."""
        roots, names = self._arrays["roots"], self._columns
        if self._has_posterior:
            posterior = self._posterior
            roots = posterior.root / np.sqrt(posterior.df - len(names) - 1)[:, None, None]
        pairs = zip(self.classes, roots, strict=True)
        return {label: pd.DataFrame(root @ root.T, names, names) for label, root in pairs}

    def sample(self, draws: int = 1, *, seed: int = SEED) -> pd.DataFrame:
        """Draw new points with their classes, each on its own from the predictive distribution."""
        draws = check_count("draws", draws, 1, limits.REPEATED_CELLS // len(self._columns))
        rng = np.random.default_rng(check_seed(seed))
        codes = rng.choice(len(self.classes), draws, p=self._arrays["class_priors"])
        points = rng.standard_normal((draws, len(self._columns)))
        if self._has_posterior:
            points *= np.sqrt(self._df[codes] / rng.chisquare(self._df[codes]))[:, None]
        for j, root in enumerate(self._arrays["roots"]):
            points[codes == j] = self._arrays["means"][j] + points[codes == j] @ root.T
        frame = pd.DataFrame(points, columns=self._columns)
        frame[self._design.encoder.response] = pd.Index(self.classes)[codes]
        return frame

    @property
    def _n_parameters(self) -> int:
        c, d = self._arrays["means"].shape
        covariances = (1 if self.method == "lda" else c) * d * (d + 1) // 2
        return c * d + covariances + (0 if self._settings.class_priors else c - 1)

    @property
    def _accuracy(self) -> Accuracy:
        return CLOSED_FORM if self._has_posterior else Accuracy("exact", "the estimate plugged in")

    def _describe(self) -> str:
        shares = "their proportions in the data"
        if self._settings.class_priors:
            shares = f"as supplied, {listing(f'{p:.3g}' for p in self._settings.class_priors)}"
        elif self._has_posterior:
            shares = "the posterior means of their proportions under a uniform prior"
        covariance = "a shared covariance" if self.method == "lda" else "its own covariance"
        how = "fitted by maximum likelihood"
        if self._has_posterior:
            how = (
                f"under the normal-inverse-Wishart prior {self._settings.prior}, so that its "
                "predictive density is exactly Student's t"
            )
        return f"Each class is Gaussian with {covariance}, {how}. The class priors are {shares}."

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        if not (factors := self._design.summary.factors):
            return super().cautions()
        return [
            *super().cautions(),
            f"The columns that code {listing(factors)} are treated as Gaussian, which they cannot "
            "be. The method logistic assumes nothing about the predictors.",
        ]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``classes``, ``means`` and ``confusion``."""
        classes = self.class_priors.to_frame().rename(index=str)
        classes.insert(0, "n", self._arrays["class_sizes"].astype(np.int64))
        columns, means = pd.Index(self._columns, name="column"), {}
        for j, (label, covariance) in enumerate(self.covariances.items()):
            means[f"mean ({label})"] = self._arrays["means"][j]
            means[f"sd ({label})"] = np.sqrt(np.diag(covariance))
        caption = "Each class's centre, and the sd of its members about it."
        return {
            "classes": formatted(
                Table("Classes", classes, CLOSED_FORM, "Each class's size and prior."),
                probabilities("prior"),
            ),
            "means": Table("Class densities", pd.DataFrame(means, columns), CLOSED_FORM, caption),
        } | super().tables()

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        means = pd.DataFrame(self._arrays["means"], list(self.classes), self._columns)
        return super().to_dict() | plain(
            {
                "class_priors": self.class_priors.to_dict(),
                "means": means.to_dict("index"),
                "covariances": {c: cov.to_dict("index") for c, cov in self.covariances.items()},
            }
        )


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

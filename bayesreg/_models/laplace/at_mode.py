"""A normal at the mode, with no correction: maximum likelihood, or a classifier's plug-in fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._display.cautions import Caution
from bayesreg._models.laplace.plain import PlainFitter
from bayesreg._models.laplace.series import locate, mix, most_likely
from bayesreg._models.likelihoods.newton import by_size, maximise
from bayesreg._models.method import KINDS_OF_NUMBER, Method, pass_seconds
from bayesreg._models.parts import Parts
from bayesreg._models.posterior.cloud import Cloud
from bayesreg._models.results import LeftOut, ModelScores
from bayesreg._models.solvers.aliasing import dependence, factor_of


class Modes(NamedTuple):
    """Some fitted models, each N(mode, root @ root.T) with zeros for the columns that it lacks.

    ``scores`` has a row of `ModelScores` for each. Coefficient 0 is the fit at ``origin``.
    """

    columns: Bools
    scores: Floats
    modes: Floats
    roots: Floats
    origin: Floats


@dataclass(frozen=True, eq=False)
class AtMode(Method):
    """Under the prior flat this is maximum likelihood. ``saved`` stands in for rows not saved."""

    saved: Modes | None = None

    negligible = 1e-6

    @cached_property
    def fitter(self) -> PlainFitter:
        """The problem, and its maximum likelihood."""
        return PlainFitter(self.parts)

    @property
    def _has_prior(self) -> bool:
        return self.parts.coefficients.evidence_scale is not None

    @property
    def accuracies(self) -> Mapping[str, Accuracy]:
        """No number has a known error."""
        method = "Laplace's method" if self._has_prior else "large-sample normal theory"
        return dict.fromkeys(KINDS_OF_NUMBER, Accuracy("approximate", method))

    @property
    def most_refitted(self) -> int:
        """About a minute's worth."""
        return 2**16

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models."""
        return 5e-3 + models * (1e-4 + 10 * pass_seconds(self.design))

    def check_identified(self) -> None:
        """Refuse data for which no one set of coefficients maximises the likelihood."""
        if self._has_prior or self.saved is not None:
            return
        remedy = "use the Bayesian fit, method logistic, which stays finite"
        top = self.fitter.maximum
        if top.separation:
            raise BayesregError(
                f"{top.separation}. Maximum likelihood would make a coefficient infinite, "
                f"so {remedy}."
            )
        encoder, factor = self.design.encoder, factor_of(self.design.rows)
        columns = np.arange(len(encoder.names))
        cause = dependence(factor, encoder, columns, centred=encoder.has_intercept)
        if cause or top.rank < len(columns):
            raise BayesregError(
                f"Some terms are aliased, to within rounding{f': {cause}' if cause else ''}. "
                f"Drop a term, or {remedy}."
            )

    def _fit(self, columns: Bools) -> Modes:
        """Fit some models, or look them up."""
        if self.saved is not None:
            places = {bytes(model): j for j, model in enumerate(self.saved.columns)}
            if all(bytes(model) in places for model in columns):
                chosen = [places[bytes(model)] for model in columns]
                return Modes._make([*(each[chosen] for each in self.saved[:4]), self.saved.origin])
        return self._afresh(columns)

    def _afresh(self, columns: Bools) -> Modes:
        (m, size), top = columns.shape, self.fitter.maximum
        if not self._has_prior:
            scores = np.array([[np.nan, top.log_likelihood, top.rank]])
            return Modes(columns, scores, top.coefficients[None], top.root[None], np.zeros(size))
        problem, data = self.fitter.problem, self.parts.responses
        scores, modes, roots = np.zeros((m, 3)), np.zeros((m, size)), np.zeros((m, size, size))
        for models, own in by_size(columns, len(data.y)):
            white, one = problem.whitened(own), np.ones(1)
            peaks = locate(problem, white)[0]
            for tolerance in (1e-11, np.inf):  # the second call only expands at the mode
                peaks = maximise(
                    data, white.x, one, peaks.mode, mean=white.mean, tolerance=tolerance
                )
            mixed, best = mix(peaks, white, problem.line(0)), most_likely(problem, white.x, peaks)
            free = np.full(len(own), top.rank if own.shape[1] == size else own.shape[1])
            scores[models] = np.c_[
                mixed.log_evidence + problem.log_unit, best.value + best.rise, free
            ]
            modes[models[:, None], own] = np.matvec(white.back, peaks.mode)
            roots[models[:, None, None], own[..., None], own[:, None]] = white.back @ mixed.root()
        return Modes(columns, scores, modes, roots, problem.origin)

    def score(self, columns: Bools) -> ModelScores:
        """Score m models."""
        return ModelScores(*self._fit(columns).scores.T)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Cloud]]:
        """Yield positions among the models, with their posteriors."""
        for models, own in by_size(columns, self.design.summary.n_rows):
            fit, each = self._fit(columns[models]), np.arange(len(own))[:, None]
            if not np.isfinite(fit.modes).all():  # format 1 has only scores for improbable models
                fit = self._afresh(columns[models])
            mode = fit.modes[each, own]
            root = fit.roots[each[..., None], own[..., None], own[:, None]]
            cloud = Cloud.normal(own, fit.scores[:, 0], mode, root, fit.origin)
            yield models, replace(cloud, peak=mode[0])

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Refuse, since there are no weighted points."""
        raise BayesregError(
            "Leave-one-out has no closed form for a logistic regression at its mode. Use the "
            "method logistic, or assess with folds='loo'."
        )

    def cautions(self, posterior: Components | None) -> list[Caution]:
        """Say if some terms separate the classes."""
        if not (self.design.has_rows and self._has_prior and self.fitter.maximum.separation):
            return []
        text = (
            f"{self.fitter.maximum.separation}. The fit is finite, but only the prior limits its "
            "coefficients, and a normal at the mode is poor for so skewed a posterior. Use the "
            "method logistic, which corrects it."
        )
        return [Caution(text, "separation")]

    def for_submodel(self, parts: Parts, columns: Ints | None) -> Self:
        """Return the method of one model on its own, with its saved mode if there is one."""
        if self.saved is None or self.design.has_rows or columns is None:
            return type(self)(parts)
        own = self._fit(np.isin(np.arange(len(self.saved.origin)), columns)[None])
        modes, roots = own.modes[:, columns], own.roots[:, columns][:, :, columns]
        return type(self)(
            parts, Modes(own.columns[:, columns], own.scores, modes, roots, own.origin[columns])
        )

    def state(self, columns: Bools) -> Arrays:
        """Return these models' modes, which nothing but the rows would give again."""
        return self._fit(columns)._asdict()

    def restored(self, state: Arrays) -> Self:
        """Return the method of a saved result, trusting none of its arrays."""
        saved, k = Modes(**state), len(self.design.encoder.names)
        m = len(saved.columns)
        shaped = [each.shape for each in saved] == [(m, k), (m, 3), (m, k), (m, k, k), (k,)]
        # Format version 1 has no modes or scores for some of the less probable models.
        finite = [np.isfinite(each).all() for each in (saved.roots, saved.origin)]
        finite += [np.isfinite(each).any() for each in (saved.modes, saved.scores)]
        if not (shaped and all(finite) and saved.columns.dtype == bool):
            raise ValueError("the modes do not fit the models")
        return replace(self, saved=saved)

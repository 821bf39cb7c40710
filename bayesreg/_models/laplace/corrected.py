"""Laplace's approximation, corrected by importance sampling where the models matter."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.progress import LONG, announce, duration
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted, listing, percent
from bayesreg._models.coefficients.independent import IndependentCoefficients
from bayesreg._models.diagnostics.advice import for_sparsity
from bayesreg._models.exact.conflict import far_from_prior
from bayesreg._models.laplace import refinement, reweighting
from bayesreg._models.laplace.estimates import GOAL, MOST_K, Estimate, batches
from bayesreg._models.laplace.fitter import REMEDY, Fitter
from bayesreg._models.laplace.general import GeneralFitter
from bayesreg._models.laplace.plain import PlainFitter
from bayesreg._models.laplace.refinement import Effort
from bayesreg._models.laplace.sampled import Sampled
from bayesreg._models.laplace.saved import Saved
from bayesreg._models.method import KINDS_OF_NUMBER, MOST_SECONDS, Method
from bayesreg._models.parts import Parts
from bayesreg._models.posterior.cloud import Cloud
from bayesreg._models.results import LeftOut, ModelScores, Refinement
from bayesreg._models.solvers.aliasing import check_rank
from bayesreg._models.terms.cautions import about_terms, coded_controls
from bayesreg.priors import MixtureOfG


@dataclass(frozen=True, eq=False)
class Corrected(Method):
    """The method of every likelihood but the Gaussian.

    ``effort`` is None for a fit, which is corrected in full. In an average it is empty during the
    search, which uses plain Laplace, and then holds the `Effort` that `refine` chose.
    """

    fitter: Fitter = field(kw_only=True)
    effort: Arrays | None = None
    saved: Saved | None = None

    negligible = refinement.NEGLIGIBLE
    is_rough = True

    @classmethod
    def of(cls, parts: Parts) -> Self:
        """Take the fast path for independent rows, with no parameter but a dispersion."""
        family = parts.likelihood
        simple = family.dispersed or not (family.parameters or family.is_linear)
        plain = simple and parts.design.encoder.dependence is None
        return cls(parts, fitter=PlainFitter(parts) if plain else GeneralFitter(parts))

    @property
    def _is_plain(self) -> bool:
        return isinstance(self.fitter, PlainFitter)

    @property
    def observations(self) -> int:
        """The rows, or the binomial trials."""
        return (self.saved or self.parts.responses).observations

    @property
    def most_refitted(self) -> int:
        """Limit the models, and their time."""
        affordable = MOST_SECONDS / (self.seconds(2**12 + 1) - self.seconds(2**12)) / 2
        size = self.design.summary.n_rows * len(self.design.encoder.names)
        most = min(2**16, 2 * 10**10 // size) if self._is_plain else min(2**12, int(affordable))
        return max(1, most)

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models."""
        return self.fitter.seconds(models)

    def foresee(self, models: int) -> None:
        """Announce the fitting of some models if it will be long, or refuse it."""
        seconds = 0 if self.saved else self.seconds(models)
        doing = f"Fitting {counted(models, 'model')}"
        if seconds > MOST_SECONDS:
            raise BayesregError(
                f"{doing} would take about {duration(seconds)}. Use fewer rows, group slopes or "
                "crossed effects. In an average, set max_size or always."
            )
        if seconds > LONG:
            announce(f"{doing} should take about {duration(seconds)}.")

    def for_submodel(self, parts: Parts, columns: Ints | None) -> Self:
        """Return the method of one model on its own, with its saved posterior if there is one."""
        if self.saved is None or columns is None:
            return self.of(parts)
        model = np.isin(np.arange(len(self.design.encoder.names)), columns)
        return replace(self.of(parts), saved=self.saved.of_model(model))

    def check_identified(self) -> None:
        """Refuse columns that the data cannot tell apart, unless the prior can."""
        if self.saved is None and self.parts.coefficients.needs_full_rank:
            rows = self.design.rows
            factor = Factor.from_rows(rows.x, np.zeros(len(rows)), None, rows.frequencies)
            check_rank(self.design, REMEDY, replace(factor, rounding=self.design.encoder.rounding))

    def with_effort(self, effort: Arrays) -> Self:
        """Return the method as an average has it."""
        m, k = len(effort.get("columns", ())), self.design.encoder.listed.shape[1]
        shapes = [(m, k), (m,), (m,), (4,), (), (k + 1,)]
        for name, shape in zip(Effort._fields, shapes, strict=True) if effort else ():
            if effort[name].shape != shape or not np.isfinite(effort[name]).all():
                raise ValueError("the record of the corrections is damaged")
        return replace(self, effort=effort)

    def _poor(self, text: str, code: str) -> Caution:
        """Return a caution about a poor correction, with what to do."""
        other = " or the prior g" if isinstance(self.parts.coefficients.prior, MixtureOfG) else ""
        return Caution(f"{text} Use fewer terms{other}, and run check.", code)

    def refine(self, columns: Bools, weights: Floats, log_evidence: Floats) -> Refinement:
        """Correct the models that carry an average."""
        evidence, effort, doubtful = refinement.allot(self.fitter, columns, weights, log_evidence)
        cautions = []
        if doubtful > 0.01:
            text = (
                f"Importance sampling is unreliable in models that hold {percent(doubtful)} of the "
                f"probability (Pareto k above {MOST_K}), so the errors may be larger than stated."
            )
            cautions.append(self._poor(text, "pareto-k"))
        if effort.errors[0] > 0.01:
            text = (
                "Laplace's approximation is poor here, and there were too many models to correct "
                f"them all, so probabilities have errors of {effort.errors[0]:.1g}."
            )
            cautions.append(self._poor(text, "large-errors"))
        return Refinement(evidence - log_evidence, effort._asdict(), tuple(cautions))

    @cached_property
    def _allotted(self) -> dict[bytes, tuple[int, int]]:
        """By model that has more than plain Laplace: its draws, and the points that it keeps."""
        effort = self.effort or dict.fromkeys(["columns", "draws", "points"], np.zeros(0))
        pairs = zip(effort["draws"].tolist(), effort["points"].tolist(), strict=True)
        return dict(zip(map(bytes, effort["columns"]), pairs, strict=True))

    def estimates(self, columns: Bools) -> list[Estimate]:
        """Return what is known of m models."""
        keys = list(map(bytes, columns))
        if self.saved and all(key in self.saved.estimates for key in keys):
            return [self.saved.estimates[key] for key in keys]
        if self.effort is None:
            return [self.fitter.sampled(model) for model in columns]
        found, slope = self.fitter.series(columns), float(self.effort.get("slope", 0))
        for j, (key, each) in enumerate(zip(keys, found, strict=True)):
            draws, points = self._allotted.get(key, (0, 0))
            if draws:
                each = self.fitter.sampled(columns[j], draws)
                # A posterior that is far from normal needs all its points.
                posterior = each.posterior if each.roughness > 0.5 else each.posterior.fewer(points)
            else:
                log_evidence = each.posterior.log_evidence + slope * each.skew**2
                posterior = replace(each.posterior, log_evidence=log_evidence)
            found[j] = each._replace(posterior=posterior)
        return found

    def score(self, columns: Bools) -> ModelScores:
        """Score m models."""
        known = self.saved.likelihoods if self.saved else {}
        corrected = np.full(len(columns), bool(known) or self.effort is None)
        if known and all(key in known for key in map(bytes, columns)):
            evidence, likelihood = np.array([[known[key] for key in map(bytes, columns)]] * 2)
        else:
            evidence, likelihood = self.fitter.laplace(columns)
            if self.effort:
                evidence += refinement.traits(columns) @ self.effort["trend"]
                corrected[:] = [key in self._allotted for key in map(bytes, columns)]
        if corrected.any():
            evidence[corrected] = [each.log_evidence for each in self.estimates(columns[corrected])]
        free = columns[:, : len(self.design.encoder.names)].sum(1, float)
        for rows, optional in () if self._is_plain else self.parts.by_terms(columns):
            solver = self.parts.solver(optional)
            free[rows] += solver.covariance.size + solver.n_controls
        return ModelScores(evidence, likelihood, free + len(self.parts.likelihood.parameters))

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Cloud]]:
        """Yield positions among the models, with their posteriors."""
        for models, cloud in batches(self.estimates(columns)):
            if len(columns) == 1 and isinstance(self.fitter, PlainFitter) and not self.saved:
                cloud = replace(cloud, density=partial(self.fitter.log_density, cloud))
            yield models, cloud

    @cached_property
    def _whole(self) -> Estimate:
        return self.estimates(self.design.encoder.listed[:1] | True)[0]

    @cached_property
    def accuracies(self) -> dict[str, Accuracy]:
        """How each kind of number is obtained, with its error."""
        if self.effort:
            sampled = np.count_nonzero(self.effort["draws"])
            method = f"Laplace's method, with {sampled:,} models importance-sampled"
            errors, draws = self.effort["errors"].tolist(), True
        else:
            found = self._whole
            # The shape of their tail says nothing about weights that are all alike.
            moot = found.pareto_k > MOST_K and not found.doubtful
            guard = "no large weight" if moot else f"Pareto k {found.pareto_k:.2f}"
            method = f"importance sampling, {found.draws:,} draws, {guard}"
            if isinstance(found.posterior, Sampled):
                (sample,) = found.posterior.samples
                if sample.model.levels is not None:
                    method += f", quadrature on {sample.work.order} nodes for each group's effect"
            method = method if found.draws else "Laplace's method to second order"
            errors, draws = [0.0, *found.errors], bool(found.draws)
        units = ["", "", "; in posterior sds", "; in posterior sds"]
        return {
            kind: Accuracy("sampled" if draws else "approximate", method + unit, error)
            for kind, unit, error in zip(KINDS_OF_NUMBER, units, errors, strict=True)
        }

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, reweighting m models, with the prior held fixed."""
        weights = softmax(log_prior + self.score(columns).log_evidence)
        kept = weights > self.negligible / len(weights)
        columns, weights = columns[kept], weights[kept] / weights[kept].sum()
        found, way = self.estimates(columns), self.accuracies["intervals"]
        return reweighting.leave_one_out(self.fitter, columns, found, weights, way)

    def _separation(self) -> list[Caution]:
        """Say if some terms separate the rows."""
        # More columns than rows always separate, but no model has them all.
        too_many = len(self.design.encoder.names) > self.design.summary.n_rows
        if self.saved or too_many or not (found := self.fitter.maximum.separation):
            return []
        advice = for_sparsity(self.design)
        if isinstance(self.parts.coefficients.prior, MixtureOfG):
            advice = "A mean or an sd that is not shown does not exist, so use the intervals. "
            advice += for_sparsity(self.design, "use the prior g, whose tails are light")
        text = f"{found}. Only the prior limits those coefficients on one side. {advice}"
        return [Caution(text, "separation")]

    def _conflict(self) -> list[Caution]:
        """Say if independent priors are far from maximum likelihood."""
        prior = self.parts.coefficients
        if self.saved or not (self._is_plain and isinstance(prior, IndependentCoefficients)):
            return []
        if (top := self.fitter.maximum).separation or top.rank < len(prior.origin):
            return []
        held = np.eye(top.rank) + np.outer(np.eye(top.rank, 1), prior.origin)
        estimate, error = held @ top.coefficients, np.linalg.norm(held @ top.root, axis=1)
        return far_from_prior(self.design, prior.scales, estimate, error, "the likelihood", [])

    def cautions(self, posterior: Components | None) -> list[Caution]:
        """Say if the rows are separated, the prior decides much, or the correction failed."""
        found = self._separation() + coded_controls(self.design)
        if not isinstance(posterior, Cloud):
            return found
        found, whole = found + self._conflict(), self._whole
        if isinstance(posterior, Sampled):
            (sample,), prior = posterior.samples, self.parts.coefficients.prior
            weighted = sample.model.split(sample.points)[2], posterior.weights[0]
            found += about_terms(
                self.design, prior, posterior.covariance, *weighted, posterior.order_of
            )
        if self.saved and posterior.loose.any():
            names = np.array(self.design.encoder.names)[posterior.loose[0].any(axis=1)]
            text = f"There is separation: only the prior limits {listing(names)} on one side."
            found.append(Caution(text, "separation"))
        if whole.doubtful:
            text = (
                f"Importance sampling is unreliable here: the weights' Pareto k is "
                f"{whole.pareto_k:.2f}, above {MOST_K}, so the errors may be larger than stated."
            )
            found.append(self._poor(text, "pareto-k"))
        elif np.greater(whole.errors, np.multiply(10, GOAL)).any():
            text = (
                f"The posterior is far from normal, so the errors are large: "
                f"{whole.errors.evidence:.1g} in the log evidence, and {whole.errors.moments:.1g} "
                f"and {whole.errors.intervals:.1g} sds in the moments and the intervals."
            )
            found.append(self._poor(text, "large-errors"))
        return found

    def state(self, columns: Bools) -> Arrays:
        """Return these models' posteriors, which nothing but the rows would give again."""
        if self.parts.likelihood.is_linear:
            raise BayesregError(
                f"The {self.parts.likelihood.title} family cannot be saved without its rows. Save "
                "it with rows=True."
            )
        if not self._is_plain:
            return super().state(columns)
        if self.saved:
            return self.saved.to_state()
        keys, found = list(map(bytes, columns)), self.estimates(columns)
        # The most probable model is among those that keep the most points.
        points = np.array([each.posterior.weights.size for each in found])
        for j in np.flatnonzero(points == points.max())[:8]:
            ((_, cloud),) = self.condition(columns[[j]])
            found[j] = found[j]._replace(posterior=replace(cloud, peak=cloud.mode()))
        likelihoods = dict(zip(keys, self.fitter.laplace(columns)[1].tolist(), strict=True))
        return Saved(dict(zip(keys, found, strict=True)), likelihoods, self.observations).to_state()

    def restored(self, state: Arrays) -> Self:
        """Return the method of a result that was saved without its rows, trusting no array."""
        return replace(self, saved=Saved.from_state(state, len(self.design.encoder.names)))

"""The class of binomial, Poisson, negative binomial and gamma models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
from scipy.special import softmax

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.families import Family
from bayesreg._core.joint import Joint
from bayesreg._core.options import LEVEL
from bayesreg._data.codes import labelled_codes, suspected_codes
from bayesreg._data.design import Design, Encoder
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing, percent
from bayesreg._models.advice import for_sparsity
from bayesreg._models.curves import FixedG, IntegratedG
from bayesreg._models.families import omission, refinement, residuals
from bayesreg._models.families.cautions import like_poisson, linearised, misfits
from bayesreg._models.families.cloud import DISPERSION, Cloud, clouds
from bayesreg._models.families.estimates import MOST_K, USUAL_DRAWS, Estimate, density_of
from bayesreg._models.families.fitter import GOAL, REMEDY, Fitter
from bayesreg._models.families.newton import Likelihood
from bayesreg._models.families.predictive import predicted
from bayesreg._models.families.saved import Saved
from bayesreg._models.g_prior import SlopePrior
from bayesreg._models.interface import LeftOut, ModelClass, ModelScores, PriorDraws, Refinement
from bayesreg._models.linear.aliasing import check_rank
from bayesreg._models.linear.dependence import unmodelled_dependence
from bayesreg._models.residual_tests import Found
from bayesreg.priors import G, HyperG, HyperGN, MixtureOfG, Prior, Robust, ZellnerSiow

_KINDS = ("probabilities", "log_evidence", "moments", "intervals")


@dataclass(frozen=True, eq=False)
class FamilyModels(ModelClass[G | MixtureOfG]):
    """Laplace's approximation under the g family, corrected by importance sampling.

    ``effort`` is None for a fit, which is corrected in full. In an average it is empty during the
    search, which uses plain Laplace, and then records what `refine` chose.
    """

    fitter: Fitter = field(kw_only=True)
    effort: Arrays | None = None
    saved: Saved | None = None

    priors: ClassVar[tuple[type[Prior], ...]] = (G, ZellnerSiow, HyperG, HyperGN, Robust)
    negligible = refinement.NEGLIGIBLE
    is_rough = True

    @classmethod
    def suits(cls, design: Design, prior: Prior) -> bool:
        """Take any family but the Gaussian."""
        return design.encoder.schema.family is not None

    @classmethod
    def examples(cls) -> list[dict[str, str]]:
        """Return each family, under different priors."""
        cases = [
            ("binomial", "flag", "zellner-siow"),
            ("poisson", "count", "hyper-g"),
            ("negative-binomial", "count", "g"),
            ("gamma", "positive", "robust"),
        ]
        return [{"family": f, "formula": f"{y} ~ {{}}", "prior": prior} for f, y, prior in cases]

    @classmethod
    def of(cls, design: Design, prior: G | MixtureOfG) -> Self:
        """Refuse the priors that are for Gaussian noise, and a formula without an intercept."""
        models = cls(design, prior, fitter=Fitter(design, prior))
        if not isinstance(prior, G | MixtureOfG):
            scale = "classify with the prior normal" if models.family.bounded else "PyMC or Bambi"
            raise BayesregError(
                f"The {models.family.title} family does not take the prior {prior.name}, which is "
                f"defined for Gaussian noise. Use {', '.join(kind.name for kind in cls.priors)}, "
                f"or your own prior on g. For normal priors on the coefficients, use {scale}."
            )
        if not (design.encoder.has_intercept and design.encoder.candidates[:, 0].all()):
            raise BayesregError(
                f"The {models.family.title} family needs an intercept. Put it back in the formula."
            )
        return models

    @property
    def family(self) -> Family:
        """The response's family."""
        assert self.design.encoder.schema.family is not None
        return self.design.encoder.schema.family

    @property
    def title(self) -> str:  # type: ignore[override]
        """A noun for one model."""
        return f"{self.family.title} regression"

    @property
    def observations(self) -> int:
        """The rows or the binomial trials."""
        return self.saved.observations if self.saved else self.fitter.likelihood.observations

    @property
    def evidence_scale(self) -> str:
        """The arbitrary constant is that of the intercept, which the two kinds of count share."""
        return f"g, {self.family.quantity}"

    @property
    def alternatives(self) -> list[Prior]:
        """The g family, with a fixed g at both n and the benchmark max(n, p²)."""
        benchmark = (len(self.design.encoder.names) - 1) ** 2
        larger = [G(benchmark)] if benchmark > self.observations else []
        return [ZellnerSiow(), G(), HyperG(), HyperGN(), Robust(), *larger]

    @property
    def most_refitted(self) -> int:
        """Limit the models, and models × rows × columns."""
        size = self.design.summary.n_rows * len(self.design.encoder.names)
        return max(1, min(2**16, 2 * 10**10 // size))

    def describe_prior(self) -> str:
        """Return the prior in words."""
        n = "binomial trials" if self.family.bounded else "observations"
        dispersion = ", an exponential prior with mean 1 on the dispersion" * self.family.dispersed
        return (
            f"the {self.family.link_name} link, a flat prior on the intercept{dispersion}, and "
            "the g-prior β | g ~ N(0, g(XᵀWX)⁻¹) on the slopes, where W holds the Fisher weights "
            f"of the model without slopes, X is centred with them, n counts the {n}, and "
            f"{self.prior.describe_g()}"
        )

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models."""
        draws = USUAL_DRAWS + 2**11 * min(models - 1, 64)
        return 0.03 + (2e-8 * draws + 5e-7 * models) * (self.design.summary.n_rows + 100)

    def recoded(self, encoder: Encoder) -> Self:
        """Return one model on its own, with its saved posterior if there is one."""
        models, columns = super().recoded(encoder), self.design.positions(encoder)
        if self.saved is None or columns is None:
            return models
        model = np.isin(np.arange(len(self.saved.origin)), columns)
        return replace(models, saved=self.saved.of_model(model))

    def check_identified(self) -> None:
        """Refuse columns that the data cannot tell apart."""
        if self.saved is None:
            rows = self.design.rows
            factor = Factor.from_rows(rows.x, np.zeros(len(rows)), None, rows.frequencies)
            check_rank(self.design, REMEDY, replace(factor, rounding=self.design.encoder.rounding))

    def spending(self, effort: Arrays) -> Self:
        """Return the models as an average has them."""
        if effort:
            m, k = len(effort["columns"]), len(self.design.encoder.names)
            shapes = {"columns": (m, k), "draws": (m,), "points": (m,), "errors": (4,)}
            for name, shape in (shapes | {"slope": (), "trend": (k + 1,)}).items():
                if effort[name].shape != shape or not np.isfinite(effort[name]).all():
                    raise ValueError("the record of the corrections is damaged")
        return replace(self, effort=effort)

    @property
    def _advice(self) -> str:
        """What to do about a poor correction."""
        if not self.saved and like_poisson(self.fitter):
            return "The counts vary no more than Poisson counts do, so use the family poisson."
        other = " or the prior g" * isinstance(self.prior, MixtureOfG)
        return f"Use fewer terms{other}, and run check."

    def refine(self, columns: Bools, weights: Floats, log_evidence: Floats) -> Refinement:
        """Correct the models that carry an average."""
        fitter = self.fitter
        found = refinement.allot(
            columns, weights, log_evidence, fitter.series, fitter.sampled, len(fitter.problem.x)
        )
        cautions = []
        if found.doubtful > 0.01:
            cautions.append(
                Caution(
                    "Importance sampling is unreliable in models that hold "
                    f"{percent(found.doubtful)} of the probability (Pareto k above {MOST_K}), so "
                    f"the errors may be larger than stated. {self._advice}",
                    "pareto-k",
                )
            )
        if found.errors[0] > 0.01:
            cautions.append(
                Caution(
                    "Laplace's approximation is poor here, and there were too many models to "
                    f"correct them all, so probabilities have errors of {found.errors[0]:.1g}. "
                    f"{self._advice}",
                    "large-errors",
                )
            )
        effort = {
            "columns": columns[found.chosen],
            "draws": found.draws,
            "points": found.points,
            "errors": found.errors,
            "slope": np.array(found.slope),
            "trend": found.trend,
        }
        return Refinement(found.change, effort, tuple(cautions))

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
        found, slope = (
            self.fitter.series(columns),
            float(self.effort["slope"]) if self.effort else 0,
        )
        for j, (key, each) in enumerate(zip(keys, found, strict=True)):
            draws, points = self._allotted.get(key, (0, 0))
            if draws:
                found[j] = self.fitter.sampled(columns[j], draws).thinned(points)
            else:
                found[j] = each._replace(log_evidence=each.log_evidence + slope * each.skew**2)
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
        return ModelScores(evidence, likelihood, columns.sum(1, float) + self.family.dispersed)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Cloud]]:
        """Yield positions among the models, with those models' posteriors."""
        found, origin = self.estimates(columns), (self.saved or self.fitter.problem).origin
        for models, cloud in clouds(columns, found, origin):
            if len(columns) > 1:
                yield models, cloud
            elif self.saved:
                yield models, replace(cloud, peak=self.saved.peaks.get(bytes(columns[0])))
            else:
                density = density_of(self.fitter.problem, cloud.columns[0], found[0])
                yield models, replace(cloud, density=density)

    @cached_property
    def _whole(self) -> Estimate:
        return self.estimates(np.ones((1, len(self.design.encoder.names)), bool))[0]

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
            method = method if found.draws else "Laplace's method to second order"
            errors, draws = [0.0, *found.errors], bool(found.draws)
        units = ["", "", "; in posterior sds", "; in posterior sds"]
        return {
            kind: Accuracy("sampled" if draws else "approximate", method + unit, error)
            for kind, unit, error in zip(_KINDS, units, errors, strict=True)
        }

    @property
    def accuracy(self) -> Accuracy:
        """How the evidence is obtained."""
        return self.accuracies["log_evidence"]

    def predict(self, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
        """Return the distribution of a risk, rate or mean or, with ``noise``, of an observation."""
        return predicted(self.family, posterior, rows, noise)

    def replicate(
        self, draws: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
    ) -> tuple[Floats, np.ndarray]:
        """Return each row's log likelihood and a new response under s draws, both (s, rows)."""
        data, family = Likelihood.of(self.family, rows), self.family
        eta = draws["coefficients"] @ rows.x.T + data.offset
        d = np.abs(draws[DISPERSION])[:, None] if family.dispersed else 1.0
        new = family.sample(rng, data.trials, eta, d)
        new = np.minimum(new, 2.0**62).astype(np.int64) if family.discrete else new
        return family.log_density(data.y, data.trials, eta, d), new

    def mean_response(self, draws: Mapping[str, Floats], rows: Rows) -> Floats:
        """Return each row's expected response under s draws, (s, rows)."""
        trials = 1.0 if rows.trials is None else rows.trials
        return trials * self.family.mean(super().mean_response(draws, rows))

    @cached_property
    def _slope_prior(self) -> SlopePrior:
        x, weights = self.design.rows.x, self.fitter.problem.weights
        curve = FixedG(self.prior) if isinstance(self.prior, G) else IntegratedG(self.prior)
        return SlopePrior(Factor.from_rows(x, np.zeros(len(x)), weights), curve, self.observations)

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Draw g, the slopes and any dispersion. The intercept is flat, so it is held."""
        coefficients, level = self._slope_prior.draw(columns, rng), self.fitter.likelihood.null[0]
        coefficients[:, 0] = level - coefficients @ self.fitter.problem.origin
        values = {"coefficients": coefficients}
        if self.family.dispersed:
            values[DISPERSION] = rng.exponential(size=len(columns))
        where = f"at its estimate without slopes, {level:.4g} on the {self.family.link_name} scale"
        return PriorDraws(values, {"Intercept": f"the centred intercept, {where}"})

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats:
        """Return the log prior density of the slopes and any dispersion, with g integrated out."""
        density = self._slope_prior.log_density(columns, draws["coefficients"])
        return density - np.abs(draws.get(DISPERSION, 0.0))

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, reweighting m models, with the prior held fixed."""
        weights = softmax(log_prior + self.score(columns).log_evidence)
        kept = weights > self.negligible / len(weights)
        columns, weights = columns[kept], weights[kept] / weights[kept].sum()
        parts = [(cloud, weights[models]) for models, cloud in self.condition(columns)]
        posterior = Joint(self.design.encoder.names, parts, self.accuracy, LEVEL)
        return omission.leave_one_out(self.fitter, posterior, columns, weights)

    def shrinkage(self, posterior: Components) -> float | None:
        """Return the posterior mean of g / (1 + g), if there are slopes."""
        assert isinstance(posterior, Cloud)
        return float(posterior.shrinkage[0]) if posterior.columns.shape[1] > 1 else None

    def doubts(self) -> list[Caution]:
        """Say if some terms separate the rows."""
        # More columns than rows always separate, but no model has them all.
        too_many = len(self.design.encoder.names) > self.design.summary.n_rows
        if self.saved or too_many or not (found := self.fitter.maximum.separation):
            return []
        advice = for_sparsity(self.design)
        if isinstance(self.prior, MixtureOfG):
            advice = "A mean or an sd that is not shown does not exist, so use the intervals. "
            advice += for_sparsity(self.design, "use the prior g, whose tails are light")
        text = f"{found}. Only the prior limits those coefficients on one side. {advice}"
        return [Caution(text, "separation")]

    def warnings(self, posterior: Components) -> list[Caution]:
        """Say if the rows are separated, or the correction failed."""
        assert isinstance(posterior, Cloud)
        found, whole = self.doubts(), self._whole
        if self.saved and posterior.loose.any():
            names = np.array(self.design.encoder.names)[posterior.loose[0].any(axis=1)]
            text = f"There is separation: only the prior limits {listing(names)} on one side."
            found.append(Caution(text, "separation"))
        if whole.doubtful:
            text = (
                f"Importance sampling is unreliable here: the weights' Pareto k is "
                f"{whole.pareto_k:.2f}, above {MOST_K}, so the errors may be larger than stated."
            )
            found.append(Caution(f"{text} {self._advice}", "pareto-k"))
        elif np.greater(whole.errors, np.multiply(10, GOAL)).any():
            text = (
                f"The posterior is far from normal, so the errors are large: "
                f"{whole.errors.evidence:.1g} in the log evidence, and {whole.errors.moments:.1g} "
                f"and {whole.errors.intervals:.1g} sds in the moments and the intervals."
            )
            found.append(Caution(f"{text} {self._advice}", "large-errors"))
        return found

    def examine(self, posterior: Joint, raised: Sequence[Caution]) -> Found:
        """Also test the link, the rows' influence and the calibration of risks."""
        found = residuals.diagnosed(self.design, self.family, raised)
        return found | residuals.through_link(self.design, posterior)

    def diagnose(self) -> list[Caution]:
        """Look for overdispersion, excess zeros, outliers and dependent rows."""
        codes = suspected_codes(self.design)
        found = [*labelled_codes(self.design), *codes]
        if not codes and (self.design.excerpt or not self.saved):
            found += unmodelled_dependence(self.design, partial(linearised, self.fitter))
        if self.saved:
            return found
        data, top = self.fitter.likelihood, self.fitter.maximum
        labels = self.design.row_labels(self.design.rows.index)
        return found + misfits(
            data, self.fitter.eta + data.offset, top.dispersion, top.rank, labels
        )

    def state(self, columns: Bools) -> Arrays:
        """Return these models' posteriors, which nothing but the rows would give again."""
        if self.saved:
            return self.saved.to_state()
        keys, found = list(map(bytes, columns)), self.estimates(columns)
        peaks = {}
        most = max(len(each.weights) for each in found)
        # The most probable model is among those that keep the most points.
        for j in np.flatnonzero([len(each.weights) == most for each in found])[:8]:
            ((_, cloud),) = self.condition(columns[[j]])
            peaks[keys[j]] = cloud.mode()
        likelihoods = dict(zip(keys, self.fitter.laplace(columns)[1].tolist(), strict=True))
        estimates, origin = dict(zip(keys, found, strict=True)), self.fitter.problem.origin
        return Saved(estimates, likelihoods, peaks, origin, self.observations).to_state()

    @classmethod
    def restored(cls, design: Design, prior: G | MixtureOfG, state: Arrays) -> Self:
        """Return the models of a saved result, trusting none of its arrays."""
        saved = Saved.from_state(state, len(design.encoder.names)) if state else None
        return replace(cls.of(design, prior), saved=saved)

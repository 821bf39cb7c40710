"""The class of Gaussian models whose rows may depend on each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from bayesreg import priors
from bayesreg._core.accuracy import MERGED, Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Joint
from bayesreg._core.subsets import solve_models
from bayesreg._data.codes import labelled_codes, suspected_codes
from bayesreg._data.design import Design, Encoder
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._models.curves import (
    Curve,
    FixedG,
    IntegratedG,
    MaximisedG,
    Projected,
    null_log_evidence,
)
from bayesreg._models.independent_prior import Scales, for_submodel
from bayesreg._models.interface import (
    LeftOut,
    ModelClass,
    ModelScores,
    PriorDraws,
    Slices,
    pass_seconds,
)
from bayesreg._models.linear.aliasing import check_rank, naming_aliases
from bayesreg._models.linear.cautions import near_aliases
from bayesreg._models.linear.conjugate import ConjugateModels
from bayesreg._models.linear.dependence import repeated_measures, saturation
from bayesreg._models.linear.flat import FlatModels
from bayesreg._models.linear.g import GModels
from bayesreg._models.linear.independent import IndependentModels
from bayesreg._models.residual_tests import FEWEST_ROWS, Found, varied_response
from bayesreg._models.structured import cautions, draws, predictions, prior_draws, residuals
from bayesreg._models.structured.anova import AnovaSlopes, log_scale_density
from bayesreg._models.structured.equations import check_controls, covariance_of, varying
from bayesreg._models.structured.integral import Integral, Integrated
from bayesreg._models.structured.loo import leave_out
from bayesreg._models.structured.posterior import Nodal, Setting
from bayesreg._models.structured.prior_density import PriorDensity
from bayesreg._models.structured.quantities import quantities
from bayesreg._models.structured.rules import Grid
from bayesreg._models.structured.slopes import (
    ConjugateSlopes,
    FlatSlopes,
    GSlopes,
    IndependentSlopes,
    Slopes,
)
from bayesreg._models.structured.whitening import Whitened, Whitener
from bayesreg.priors import Prior
from bayesreg.priors._conjugate import ConjugatePrior
from bayesreg.priors._groups import GroupPrior
from bayesreg.priors._parse import as_group_prior

_MOST_LEFT_OUT = 2e4  # rows, times the seconds that one fit takes
_MOST_FROM_PRIOR = 10**8  # group effects
_PLAIN: tuple[type[ModelClass], ...] = (ConjugateModels, IndependentModels, FlatModels)
_Proper = ConjugatePrior | priors.Independent
_BATCH = 4_000_000  # numbers in the covariance roots of models that are conditioned together


@dataclass(frozen=True, eq=False)
class StructuredModels(ModelClass[Prior]):
    """Given a few hyperparameters θ each is a linear model, so whiten, factor and mix over θ."""

    _settings: dict[bytes, Setting] = field(default_factory=dict)
    _scores: dict[bytes, list[float]] = field(default_factory=dict)
    # For each integral so far: its error, its number of hyperparameters, and whether it is sampled.
    _errors: set[tuple[float, int, bool]] = field(default_factory=set)

    title = "structured Gaussian model"
    priors = (priors.Anova,)
    negligible = 1e-9

    @classmethod
    def suits(cls, design: Design, prior: Prior) -> bool:
        """Take every design whose rows are dependent, so that no other class can ignore that."""
        return design.encoder.dependence is not None or isinstance(prior, priors.Anova)

    @classmethod
    def examples(cls) -> list[dict[str, str]]:
        """Return arguments of `fit` that choose this class."""
        return [
            {"formula": "y ~ {} + (1 | group)"},
            {"formula": "y ~ {} + ar1(time)", "prior": "nig(a=3, b=2, scale=2)"},
            {"controls": "group", "prior": "hyper-g"},
            {"prior": "anova"},
        ]

    @classmethod
    def of(cls, design: Design, prior: Prior) -> Self:
        """Refuse the priors and formulas that have no meaning here."""
        encoder, anova = design.encoder, isinstance(prior, priors.Anova)
        if not (anova or GModels.suits(design, prior) or isinstance(prior, priors.Flat | _Proper)):
            raise BayesregError(
                f"The prior {prior.name} does not take group terms, ar1 or controls. Use the g "
                "family, anova, flat, independent, normal or nig."
            )
        if isinstance(prior, priors.Independent):
            models = cls(design, IndependentModels.of(design, prior).prior)
        else:
            models = super().of(design, prior)
        controlled = encoder.dependence is not None and encoder.dependence.controls
        if (controlled or models.shrinks) and not models.has_intercept:
            what = "Controls need" if controlled else f"The prior {prior.name} needs"
            raise BayesregError(f"{what} an intercept. Put it back in the formula.")
        if anova and encoder.schema.group_prior is not None:
            raise BayesregError(
                "The prior anova has its own prior on group effects. Leave out group_prior, and "
                "set the scale with anova(random=...)."
            )
        design.kept()
        return models

    def recoded(self, encoder: Encoder) -> Self:
        """Return the models of the same rows with other columns or terms."""
        if not isinstance(self.prior, priors.Independent):
            return super().recoded(encoder)
        return self.of(self.design.recoded(encoder), for_submodel(self.prior, self.design, encoder))

    @property
    def has_intercept(self) -> bool:
        """Whether every formula has one."""
        return self.design.encoder.has_intercept and bool(
            self.design.encoder.candidates[:, 0].all()
        )

    @property
    def shrinks(self) -> bool:
        """Whether the intercept is flat and the slopes are not."""
        return not isinstance(self.prior, priors.Flat | _Proper)

    @cached_property
    def _linear(self) -> GModels | None:
        return GModels(self.design, self.prior) if GModels.suits(self.design, self.prior) else None  # type: ignore[arg-type]

    def _setting(self, optional: Bools) -> Setting:
        """Return the equations of the models that have some of the optional terms."""
        if (key := optional.tobytes()) in self._settings:
            return self._settings[key]
        design, prior, dependence = self.design, self.prior, self.design.encoder.dependence
        if dependence is not None:
            has = np.ones(len(dependence.terms), bool)
            has[dependence.optional] = optional
            dependence = dependence.narrowed(
                [t.code for t, h in zip(dependence.terms, has, strict=True) if h]
            )
        if self.shrinks:
            null_log_evidence(design.factor)  # refuses a constant response
        covariance = covariance_of(design, dependence, isinstance(prior, priors.Normal))
        origin = np.zeros(len(design.encoder.names))
        if self.has_intercept and not isinstance(prior, ConjugatePrior):
            origin[1:] = design.factor.means[1:-1]
        whitener = Whitener(
            covariance, np.column_stack([design.rows.x - origin, design.rows.target])
        )
        density: Callable[[Floats], Floats]
        if isinstance(prior, priors.Anova):
            density = partial(log_scale_density, scale=prior.random)
        else:
            density = as_group_prior(design.encoder.schema.group_prior).log_density
        terms = varying(dependence)
        integral = Integral(whitener, self._slopes(whitener), density)
        self._settings[key] = Setting(
            dependence, integral, quantities(covariance, terms), origin, draws.draw
        )
        return self._settings[key]

    def _slopes(self, whitener: Whitener) -> Slopes:
        prior, rows = self.prior, self.design.summary.n - whitener.n_controls
        if isinstance(prior, priors.Anova):
            return AnovaSlopes(rows, self.design, prior)
        if isinstance(prior, priors.Normal | priors.NIG):
            return ConjugateSlopes(rows, prior)
        if isinstance(prior, priors.Independent):
            return IndependentSlopes(rows, Scales.of(self.design, prior))
        if self._linear is None:
            return FlatSlopes(rows)
        g, integrates = self._linear.g, whitener.covariance.size > 0
        if isinstance(g, MaximisedG) and integrates:
            raise BayesregError(
                "The prior empirical-bayes does not take group terms or ar1, since its g would "
                "change with their hyperparameters. Use zellner-siow or hyper-g."
            )
        curve = Projected(g, whitener.n_controls)
        return GSlopes(rows, curve, integrates and not isinstance(g, FixedG))

    @property
    def _main(self) -> Setting:
        """The equations of the first formula."""
        encoder = self.design.encoder
        return self._setting(encoder.listed[0, len(encoder.names) :])

    def _integrated(self, models: Bools) -> Iterator[tuple[Ints, Setting, Integrated]]:
        """Yield positions among models, with their equations and their integrals."""
        size = len(self.design.encoder.names)
        kinds = np.column_stack([models[:, :size].sum(axis=1), models[:, size:]])
        for kind in np.unique(kinds, axis=0)[::-1]:
            rows, setting = np.flatnonzero((kinds == kind).all(axis=1)), self._setting(kind[1:] > 0)
            columns = np.nonzero(models[rows, :size])[1].reshape(len(rows), -1)
            if not self._identified:
                for own in columns:
                    self._check(setting, own)
            for some, found in setting.integral.integrate(columns):
                rule = found.nodes.rule
                self._errors.add((found.errors.max(), len(rule.axes), not isinstance(rule, Grid)))
                yield rows[some], setting, found

    def _check(self, setting: Setting, columns: Ints) -> None:
        """Refuse a model whose coefficients the data and the prior leave undetermined."""
        whitener, factor = setting.integral.whitener, self.design.factor
        if isinstance(self.prior, _Proper):
            if setting.integral.slopes.rows < 1:
                check_controls(self.design, whitener, columns)
            return
        with naming_aliases(self.design):
            fit = solve_models(factor, columns[None], self.has_intercept)
        if whitener.n_controls:
            check_controls(self.design, whitener, columns)
        elif fit.rss[0] == 0:
            raise NoPosteriorError(
                f"The terms fit {self.design.encoder.response} exactly, so the posterior of σ does "
                f"not exist under the prior {self.prior.name}. Use fewer terms, or the prior nig."
                + repeated_measures(self.design)
            )

    @cached_property
    def _identified(self) -> bool:
        """Whether all the columns together are determined, and so every subset of them."""
        main, size = self._main, len(self.design.encoder.names)
        try:
            self._check(main, np.arange(size))
        except NoPosteriorError:
            return False
        return True

    def check_identified(self) -> None:
        """Refuse columns that the data cannot tell apart."""
        if not isinstance(self.prior, _Proper):
            check_rank(self.design)
        self._check(self._main, np.flatnonzero(self.design.encoder.candidates[0]))

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Nodal]]:
        """Yield positions among the models, with those models' posteriors."""
        for rows, setting, found in self._integrated(columns):
            each = found.log_f.shape[1] * found.columns.shape[1] * (len(setting.origin) + 1)
            for some in np.array_split(
                np.arange(len(rows)), min(len(rows), 1 + len(rows) * each // _BATCH)
            ):
                yield rows[some], Nodal.of(setting, found.take(some))

    def score(self, columns: Bools) -> ModelScores:
        """Score m models. The likelihood is maximised over the hyperparameters too."""
        keys, known = [model.tobytes() for model in columns], self._scores
        new = np.flatnonzero([key not in known for key in keys])
        for rows, setting, found in self._integrated(columns[new]):
            integral = setting.integral
            evidence = found.log_evidence * (1 if self.evidence_scale else np.nan)
            likelihood = integral.max_log_likelihood(found, self.design.summary.n)
            count = found.columns.shape[1] + integral.whitener.n_controls + integral.size + 1
            for row, *values in zip(new[rows], evidence, likelihood, strict=True):
                known[keys[row]] = [*values, count]
        return ModelScores(*np.array([known[key] for key in keys]).reshape(-1, 3).T)

    @property
    def accuracy(self) -> Accuracy:
        """How the evidence and the posterior are obtained, with the worst error so far."""
        if not self._errors:
            list(self._integrated(self.design.encoder.listed[:1]))
        error, size, sampled = (max(each) for each in zip(*self._errors, strict=True))
        over = [f"{size} hyperparameter{'s' * (size > 1)}"] * bool(size)
        over += ["g"] * bool(self._linear and isinstance(self._linear.g, IntegratedG))
        if sampled:
            return Accuracy("sampled", f"quasi-Monte Carlo over {over[0]}; in log evidence", error)
        method = f"quadrature over {' and '.join(over)}" if over else "closed form"
        if error < 1e-6:
            return Accuracy("exact", method)
        return Accuracy("approximate", f"{method}; in log evidence", error)

    @property
    def accuracies(self) -> Mapping[str, Accuracy]:
        """With several hyperparameters there are so many components that similar ones merge."""
        found = dict(super().accuracies)
        if self.accuracy.kind != "sampled" and max(size for _, size, _ in self._errors) > 1:
            found["intervals"] = MERGED
        return found

    @property
    def evidence_scale(self) -> str | None:
        """The g family and anova share the arbitrary constant of their flat priors."""
        return None if isinstance(self.prior, priors.Flat) else "g" if self.shrinks else "proper"

    @property
    def evidence_is_maximum(self) -> bool:
        """Whether g is chosen to maximise the evidence."""
        return self._linear is not None and self._linear.evidence_is_maximum

    @property
    def most_refitted(self) -> int:
        """The most models that an average refits."""
        return 2**14

    @property
    def alternatives(self) -> list[Prior]:
        """Under anova, narrower and wider scales; otherwise the linear model's other priors."""
        prior = self.prior
        if isinstance(prior, priors.Anova):
            return [
                replace(prior, fixed=prior.fixed * f, continuous=prior.continuous * f)
                for f in (0.5, 2**0.5, 2)
            ]
        usual = GModels(self.design, priors.ZellnerSiow()).alternatives
        return [other for other in usual if not isinstance(other, priors.EmpiricalBayes)]

    def _slice(self, white: Whitened, i: int) -> Factor:
        (first, *rest), rows = white.factor[i], self._main.integral.slopes.rows
        return Factor(np.array(rest), first / first[0], rows, first[0] ** 2, -white.log_det[i])

    def slices(self) -> Slices | None:
        """Return a linear problem for each point of a grid, under the g family."""
        integral, size = self._main.integral, len(self.design.encoder.names)
        if not (isinstance(integral.slopes, GSlopes) and self._identified and integral.size <= 2):
            return None
        nodes, used = integral.covering(np.arange(size))
        if not isinstance(rule := nodes.rule, Grid):
            return None

        def error(log_evidence: Floats) -> float:
            log_f = np.full((1, len(rule.points)), -np.inf)
            log_f[0, used] = log_evidence
            return float(rule.faults(log_f, tilted=False).sum())

        factors, volume = [self._slice(nodes.white, i) for i in used], rule.log_volume[used]
        scale = volume - integral.log_det(rule.points[used]) / 2
        return Slices(integral.slopes.curve, factors, volume, scale, error)

    def typical_curve(self) -> tuple[Factor, Curve] | None:
        """Return the slice at the most probable hyperparameters of the largest model."""
        slopes = self._main.integral.slopes
        if not (isinstance(slopes, GSlopes) and self._identified):
            return None
        ((_, _, found),) = self._integrated(self.design.encoder.listed[:1])
        return self._slice(found.nodes.white, int(found.log_f.argmax())), slopes.curve

    @property
    def matches_models(self) -> bool:
        """Whether the prior is that of the programs that report matched models."""
        return isinstance(self.prior, priors.Anova)

    @cached_property
    def hyperparameters(self) -> Mapping[str, Mapping[str, str]]:
        """The names of the parameters of every formula, by kind and label."""
        found: dict[str, dict[str, str]] = {}
        for optional in self.design.encoder.listed[:, len(self.design.encoder.names) :]:
            for name, quantity in self._setting(optional).quantities.items():
                found.setdefault(quantity.kind, {})[quantity.label] = name
        return found

    @property
    def group_prior(self) -> GroupPrior | None:
        """The prior on each λ, unless that is part of the prior anova."""
        if isinstance(self.prior, priors.Anova) or "groups" not in self.hyperparameters:
            return None
        return as_group_prior(self.design.encoder.schema.group_prior)

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models."""
        integral = self._main.integral
        own = len(self.design.encoder.terms) * isinstance(self.prior, priors.Anova)
        own += integral.slopes.varies_sigma
        nodes = min(40 ** (integral.size + own), 20_000)
        rules = models if own or integral.size > 3 else 1
        each = 0.02 + 2e-9 * min(nodes * integral.whitener.cost, 1e10)
        return 10 * pass_seconds(self.design) + rules * each + models * nodes * 2e-5

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, its own group and its neighbours in time included."""
        work = self.seconds(len(columns)) * self.design.summary.n_rows
        if work * (1 + self._main.integral.whitener.n_crossed / 100) > _MOST_LEFT_OUT:
            raise BayesregError(
                "With so many rows, models and group effects it would be slow. Use folds."
            )
        parts = ((part.thinned(24), log_prior[rows]) for rows, part in self.condition(columns))
        way = Accuracy(
            "approximate", "the full posterior's nodes, reweighted; in log density", 1e-3
        )
        return leave_out(
            parts, self.design.rows, way if self.accuracy.kind != "sampled" else self.accuracy
        )

    def predict(self, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
        """Use a known group's effects and, with ``noise``, the residuals nearest in time."""
        return predictions.predict(self.design, posterior, rows, noise)

    @property
    def effects(self) -> Mapping[str, pd.Index]:
        """The levels of each group term and control, by name."""
        named = predictions.named_effects(self.design)
        return {name: term.grouping.index for name, (term, _) in named.items()}

    def effects_of(self, posterior: Joint, name: str, levels: Ints | None = None) -> Distribution:
        """Return one of `effects`, in the data's units."""
        return predictions.effects(posterior, *predictions.named_effects(self.design)[name], levels)

    def mean_response(self, drawn: Mapping[str, Floats], rows: Rows) -> Floats:
        """Return each row's expected response, with its groups' effects."""
        return draws.mean_response(self.design, drawn, rows)

    def replicate(
        self, drawn: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
    ) -> tuple[Floats, np.ndarray]:
        """Condition on the effects and, in a series, on the rows on either side."""
        return draws.replicate(self.design, drawn, rows, rng)

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Draw the hyperparameters, the coefficients and the group effects."""
        design, size, count = self.design, len(self.design.encoder.names), len(columns)
        if count * sum(map(len, self.effects.values())) > _MOST_FROM_PRIOR:
            raise BayesregError("There are too many groups for so many prior draws.")
        if self.shrinks:
            # The linear model says where the flat parts are held.
            values, held = GModels(design, priors.G()).draw_prior(columns[:, :size], rng)
        else:
            plain = next(k for k in _PLAIN if k.suits(design, self.prior))
            values, held = plain(design, self.prior).draw_prior(columns[:, :size], rng)
        coefficients, sigma = values["coefficients"], values["sigma"]
        models, which = np.unique(columns, axis=0, return_inverse=True)
        for number, model in enumerate(models):
            rows, own = np.flatnonzero(which == number), np.flatnonzero(model[:size])
            setting = self._setting(model[size:])
            theta = prior_draws.draw_theta(setting, len(rows), rng)
            if self.shrinks and len(own) > 1:
                slopes = sigma[rows, None] * prior_draws.draw_slopes(setting, theta, own, rng)
                coefficients[rows[:, None], own[1:]] = slopes
                coefficients[rows, 0] = design.factor.means[-1] - slopes @ setting.origin[own[1:]]
            for name, each in prior_draws.draw_groups(setting, theta, sigma[rows], rng).items():
                values.setdefault(name, np.zeros((count, *each.shape[1:])))[rows] = each
        if design.encoder.schema.model.structure.controls:
            held = held | {"controls": "the controls' effects, at zero"}
        return PriorDraws(values, held)

    def prior_above(self, columns: Bools, weights: Floats, constant: float) -> Floats | None:
        """Answer as the linear model does, if its prior on the coefficients is the same."""
        if self.shrinks:
            return super().prior_above(columns, weights, constant)
        plain = next(k for k in _PLAIN if k.suits(self.design, self.prior))
        return plain(self.design, self.prior).prior_above(columns, weights, constant)

    def simulate(
        self, drawn: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
    ) -> np.ndarray:
        """Return whole new series."""
        return prior_draws.simulate(self.design, drawn, rows, rng)

    def log_prior(self, columns: Bools, drawn: Mapping[str, Floats]) -> Floats | None:
        """Return the log density of all but the effects, if the models share their group terms."""
        design, prior = self.design, self.prior
        if design.encoder.listed.shape[1] > len(design.encoder.names):
            return None
        plain = next((k(design, prior) for k in _PLAIN if k.suits(design, prior)), None)
        g = self._linear.g if self._linear else None
        return PriorDensity(design, self._main, plain, g).log_density(columns, drawn)

    def shrinkage(self, posterior: Components) -> float | None:
        """Return the posterior mean of g / (1 + g), under the g family and with slopes."""
        assert isinstance(posterior, Nodal)
        if self._linear is None or posterior.columns.shape[1] < 2:
            return None
        return float(posterior.weights[0] @ posterior.given.u[0].ravel())

    def warnings(self, posterior: Components) -> list[Caution]:
        """Say what the data leave to the priors."""
        assert isinstance(posterior, Nodal)
        return self.doubts() + cautions.hyperparameters(posterior)

    def doubts(self) -> list[Caution]:
        """Name columns that are nearly aliased, and controls that may be codes."""
        return near_aliases(self.design) + cautions.coded_controls(self.design)

    def examine(self, posterior: Joint, raised: Sequence[Caution]) -> Found:
        """Also test shape, influence and leftover dependence, after whitening."""
        design, names = self.design, list[str]()
        if design.summary.n_rows >= 2 * FEWEST_ROWS and varied_response(design):
            names = ["Outliers", *["Spread"] * bool(design.encoder.terms or self.effects)]
        ((_, first),) = self.condition(design.encoder.listed[:1])
        return dict.fromkeys(names) | residuals.whitened(design, first)

    @property
    def formal_name(self) -> str:
        """A mixed model or not, with autoregressive errors or not."""
        kind = "linear mixed model" if "groups" in self.hyperparameters else "linear model"
        return "autoregressive-error " * ("rho" in self.hyperparameters) + kind

    def diagnose(self) -> list[Caution]:
        """Look for codes among the values and, if there are none, at the residuals."""
        codes = suspected_codes(self.design)
        if not codes:
            ((_, posterior),) = self.condition(self.design.encoder.listed[:1])
            codes = cautions.residual_patterns(self.design, posterior)
        return [*saturation(self.design), *labelled_codes(self.design), *codes]

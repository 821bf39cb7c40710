"""The one model: a likelihood, terms and a prior on the coefficients, on one design."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.distribution import Distribution
from bayesreg._core.families import Family
from bayesreg._core.joint import Joint
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.design import Design, Encoder
from bayesreg._data.design.rows import Rows
from bayesreg._models.coefficients.anova import AnovaCoefficients
from bayesreg._models.coefficients.base import Coefficients
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.exact.from_factor import FromFactor
from bayesreg._models.exact.general import OverHyperparameters
from bayesreg._models.laplace.at_mode import AtMode
from bayesreg._models.laplace.corrected import Corrected
from bayesreg._models.method import Method
from bayesreg._models.parts import Parts
from bayesreg._models.posterior import before_data, predictions, simulation
from bayesreg._models.posterior.simulation import Draws
from bayesreg._models.results import ModelScores, PriorDraws
from bayesreg.priors import Flat, Prior
from bayesreg.priors._groups import GroupPrior


@dataclass(frozen=True, eq=False)
class Model:
    """Some `Parts`, with the `Method` that computes them.

    It stands for every subset of the design's K columns too. ``columns`` marks the coefficients of
    m such subsets, (m, K), and then any terms that only some listed formulas have.
    """

    method: Method

    @classmethod
    def of(cls, design: Design, prior: Prior, at_mode: bool = False) -> Self:
        """Return the model of a design, or refuse it. Nothing is fitted yet.

        With ``at_mode``, a classifier's posterior is a normal at its mode, with no correction.
        """
        parts = Parts.of(design, prior)
        if not parts.is_gaussian:
            return cls(AtMode(parts) if at_mode or isinstance(prior, Flat) else Corrected.of(parts))
        if design.encoder.dependence is None and not isinstance(
            parts.coefficients, AnovaCoefficients
        ):
            return cls(FromFactor(parts))
        design.kept()  # says why, if the rows are gone
        return cls(OverHyperparameters(parts))

    @property
    def parts(self) -> Parts:
        """The likelihood, the terms and the prior."""
        return self.method.parts

    @property
    def design(self) -> Design:
        """The data."""
        return self.parts.design

    @property
    def likelihood(self) -> Family:
        """The distribution of a response."""
        return self.parts.likelihood

    @property
    def coefficients(self) -> Coefficients:
        """The prior on the coefficients, on this design."""
        return self.parts.coefficients

    @property
    def prior(self) -> Prior:
        """That prior's declaration."""
        return self.coefficients.prior

    # The same model elsewhere

    def on(self, design: Design, prior: Prior | None = None) -> Self:
        """Return the same model of other rows, or under another prior."""
        return self.of(design, prior or self.prior, isinstance(self.method, AtMode))

    def recoded(self, encoder: Encoder) -> Self:
        """Return the model of the same rows with other columns, such as those of a submodel."""
        parts = Parts.of(self.design.recoded(encoder), self.coefficients.for_submodel(encoder))
        if parts.is_gaussian:
            return self.of(parts.design, parts.coefficients.prior)
        return type(self)(self.method.for_submodel(parts, self.design.positions(encoder)))

    def with_effort(self, effort: Arrays) -> Self:
        """Return the model as an average's corrections left it or, given none, for its search."""
        return replace(self, method=self.method.with_effort(effort))

    # What it is

    @property
    def title(self) -> str:
        """A noun for it, as a paper would have it."""
        kinds = self.hyperparameters
        name = "linear" if self.parts.is_gaussian else self.likelihood.title
        if self.design.encoder.classes:
            return "logistic regression"
        if not kinds:
            return "Gaussian linear model" if self.parts.is_gaussian else f"{name} regression"
        name += " mixed model" if "groups" in kinds else " model"
        return f"autoregressive-error {name}" if "rho" in kinds else name

    def describe_prior(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        own = dict.fromkeys(each.words for each in self.parts.parameters if each.words)
        return ", ".join([*own, self.coefficients.describe()])

    @property
    def least_squares(self) -> FromFactor | None:
        """The method, if least squares maximises the likelihood, so that Cp and GCV apply."""
        return self.method if isinstance(self.method, FromFactor) else None

    @property
    def observations(self) -> int:
        """The n of BIC: the rows, or the binomial trials."""
        return self.method.observations

    @property
    def evidence_scale(self) -> str | None:
        """A name shared by the models whose evidences can be compared; None if there is none."""
        scale = self.coefficients.evidence_scale
        # The arbitrary constant is then that of the intercept, which the two kinds of count share.
        return (
            f"g, {self.likelihood.quantity}"
            if scale == "g" and not self.likelihood.has_sigma
            else scale
        )

    @cached_property
    def hyperparameters(self) -> Mapping[str, Mapping[str, str]]:
        """By kind, such as "groups" or "rho", and by label: the names of the terms' parameters."""
        found: dict[str, dict[str, str]] = {}
        for optional in self.parts.formulas if self.design.encoder.dependence else ():
            for name, quantity in self.parts.covariance(optional).quantities.items():
                found.setdefault(quantity.kind, {})[quantity.label] = name
        return found

    @property
    def group_prior(self) -> GroupPrior | None:
        """The prior on group sds, if one is in use beside ``prior``."""
        return self.parts.group_prior if "groups" in self.hyperparameters else None

    @property
    def effects(self) -> Mapping[str, pd.Index]:
        """The levels of each group term and control, by name."""
        named = predictions.named_effects(self.design)
        return {name: term.grouping.index for name, term in named.items()}

    # Fitting

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Components]]:
        """Yield positions among m subsets, in batches of any size, with their posteriors."""
        return self.method.condition(columns)

    def score(self, columns: Bools) -> ModelScores:
        """Score m subsets. Without a maximum of the likelihood there are no BIC weights."""
        found = self.method.score(columns)
        return found if self.evidence_scale else found._replace(log_evidence=found[0] * np.nan)

    @property
    def accuracy(self) -> Accuracy:
        """How one subset's evidence is obtained."""
        return self.method.accuracies["log_evidence"]

    # From a posterior

    def predict(self, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
        """Return the distribution of the mean response or, with ``noise``, of an observation."""
        return predictions.predict(self.parts, posterior, rows, noise)

    def effects_of(self, posterior: Joint, name: str, levels: Ints | None = None) -> Distribution:
        """Return one of `effects`, in the data's units, at all its levels or at some."""
        term = predictions.named_effects(self.design)[name]
        return predictions.effects(posterior, term, name, levels)

    def shrinkage(self, posterior: Components) -> float | None:
        """Return one subset's posterior mean of g / (1 + g), if it has a g and slopes."""
        if isinstance(self.coefficients, GCoefficients) and posterior.present().sum() > 1:
            return float(posterior.shrinkage[0])
        return None

    # From draws, which are by name

    def draw_predictions(
        self, posterior: Joint, blocks: Blocks, noise: bool, count: int, rng: np.random.Generator
    ) -> Floats:
        """Return (count, rows) joint draws of what `predict` gives for each row alone."""
        return simulation.predictions(self.parts, posterior.draw(count, rng), blocks, noise, rng)

    def mean_response(self, draws: Draws, rows: Rows) -> Floats:
        """Return each row's expected response under s draws, (s, rows)."""
        return simulation.mean_response(self.parts, draws, rows)

    def replicate(
        self, draws: Draws, rows: Rows, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return fitted rows' log likelihoods and new responses given the others, (s, rows)."""
        return simulation.replicate(self.parts, draws, rows, rng)

    def simulate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Return (s, rows) new responses that, unlike replicates, owe nothing to those observed."""
        return simulation.simulate(self.parts, draws, rows, rng)

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Return one draw from the prior of each of s subsets."""
        return before_data.draw_prior(self.parts, columns, rng)

    def log_prior(self, columns: Bools, draws: Draws) -> Floats | None:
        """Return the log prior density of one draw in each of s subsets, if it is known."""
        return before_data.log_prior(self.parts, columns, draws)

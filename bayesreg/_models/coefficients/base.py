"""What every prior on the coefficients gives the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.design import Design, Encoder
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.solvers.reduced import Reduced
from bayesreg._models.solvers.stack import Stack
from bayesreg.priors._base import Prior, bind, marginal

# Maps positions among s prior draws to their problems: one for each, or one for them all.
Metric = Callable[[Ints], Reduced]


class Null(NamedTuple):
    """The fit without slopes or terms, from which a prior takes its scales.

    Attributes
    ----------
    level
        The intercept, on the scale of the link.
    weights
        The rows' (n,) Fisher weights, or None for a Gaussian likelihood.
    observations
        The rows, or the binomial trials.
    """

    level: float
    weights: Floats | None
    observations: int


class NormalForm(NamedTuple):
    """A prior at q values of its hyperparameters: ``root @ (β - mean)`` is standard normal.

    ``mean`` is (k,), and ``root`` (q, j, k), where the first k - j coefficients are flat.
    ``log_scale`` is the (q,) log prior density of the hyperparameters.
    """

    mean: Floats
    root: Floats
    log_scale: Floats


@dataclass(frozen=True, eq=False)
class Coefficients[P: Prior](ABC):
    """A declared prior on one design. The likelihood and the terms reach it through `Reduced`.

    Coefficient 0 is held as the fit at `origin`. ``extra`` holds (q, e) values of the prior's own
    hyperparameters, and ``columns`` the (m, k) coefficients of m models of one size.
    """

    design: Design
    prior: P
    find_null: Callable[[], Null]

    # The declarations that it stands for. Users can name these by their short forms.
    declarations: ClassVar[tuple[type[Prior], ...]]
    # Shared by the priors whose evidences can be compared; None if there is no evidence.
    evidence_scale: ClassVar[str | None] = "proper"
    # Whether σ is one of its own hyperparameters.
    varies_sigma: ClassVar[bool] = False

    @classmethod
    def takes(cls, prior: Prior) -> bool:
        """Return whether it stands for a declaration."""
        return isinstance(prior, cls.declarations)

    @classmethod
    def of(cls, design: Design, prior: P, find_null: Callable[[], Null]) -> Self:
        """Match the prior's values to the design's coefficients, or refuse the design."""
        encoder = design.encoder
        try:
            return cls(design, bind(prior, encoder.names), find_null)
        except BayesregError:
            if not encoder.dropped:
                raise
        # The prior may also give values for the coefficients that empty cells have removed.
        order = np.argsort(np.argsort(~encoder.kept, kind="stable"))
        names = np.array([*encoder.names, *encoder.dropped])[order].tolist()
        return cls(design, marginal(bind(prior, names), np.flatnonzero(encoder.kept)), find_null)

    def for_submodel(self, encoder: Encoder) -> P:
        """Return the declaration for other columns of the same rows."""
        if (columns := self.design.positions(encoder)) is not None:
            return marginal(self.prior, columns)
        if marginal(self.prior, np.arange(1)) != self.prior:
            raise BayesregError(
                f"{encoder.formula} has coefficients for which the prior gives no values. "
                "Fit it with a prior of its own."
            )
        return self.prior

    def pinned(self) -> P:
        """Return a declaration that keeps, on other rows, whatever this takes from these."""
        return self.prior

    @cached_property
    def null(self) -> Null:
        """The fit without slopes."""
        return self.find_null()

    @cached_property
    def origin(self) -> Floats:
        """The (K,) row at which the intercept is held: the columns' weighted means."""
        origin, weights = np.zeros(len(self.design.encoder.names)), self.null.weights
        if all_have_intercepts(self.design) and weights is None:
            origin[1:] = self.design.factor.means[1:-1]
        elif all_have_intercepts(self.design) and weights is not None:
            origin[1:] = weights @ self.design.rows.x[:, 1:] / weights.sum()
        return origin

    @property
    def needs_full_rank(self) -> bool:
        """Whether each coefficient needs rows that determine it. If not, the prior stands in."""
        return self.evidence_scale != "proper"

    @property
    def evidence_is_maximum(self) -> bool:
        """Whether the evidence is a maximum over a hyperparameter, and not an average."""
        return False

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return self.prior.describe()

    def alternatives(self) -> list[Prior]:
        """Return the g family, with a fixed g at both n and the benchmark max(n, p²)."""
        encoder = self.design.encoder
        benchmark = int(encoder.candidates[:, encoder.owner >= 0].sum(axis=1).max()) ** 2
        found: list[Prior] = [
            priors.ZellnerSiow(),
            priors.G(),
            priors.HyperG(),
            priors.HyperGN(),
            priors.Robust(),
        ]
        if encoder.schema.reducible and encoder.dependence is None:
            found.append(priors.EmpiricalBayes())
        return [*found, priors.G(benchmark)] if benchmark > self.null.observations else found

    # With a Gaussian likelihood

    def axes(self, columns: Ints) -> list[Axis]:
        """Return its own hyperparameters in one model. With any, models come singly."""
        return []

    @abstractmethod
    def condition(
        self, data: Reduced, extra: Floats, columns: Ints, nodes: int | None = None
    ) -> Stack:
        """Return the posterior of each model and problem, on ``nodes`` values of g or all.

        The log evidences include the prior density of ``extra``.
        """

    def evidence(self, data: Reduced, extra: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """Return only those log evidences and the squared scales of σ, both (m q,)."""
        found = self.condition(data, extra, columns, 1)
        return found.log_evidence, found.noise[:, 0]

    # With any other

    def normal_axes(self, columns: Ints) -> list[Axis]:
        """Return the hyperparameters given which one model's coefficients are normal."""
        return []

    def normal_form(self, metric: Metric, extra: Floats, columns: Ints) -> NormalForm:
        """Return one model's prior at (q, e) values of those."""
        raise NotImplementedError

    # Before the data

    def draw_sigma(self, count: int, rng: np.random.Generator) -> Floats | None:
        """Return draws of σ. By default p(σ²) = 1/σ², which is improper and has none."""
        return None

    def log_sigma_density(self, sigma: Floats) -> Floats:
        """Return the log prior density of σ."""
        return -np.log(sigma)

    @abstractmethod
    def draw(
        self, columns: Bools, sigma: Floats, metric: Metric, rng: np.random.Generator
    ) -> Floats:
        """Return (s, K) held coefficients, one draw in each of s models. A flat one is zero."""

    @abstractmethod
    def log_density(self, columns: Bools, sigma: Floats, metric: Metric, held: Floats) -> Floats:
        """Return the log density of such draws, with the prior's hyperparameters integrated out."""

    def above(self, columns: Bools, weights: Floats, constant: float) -> Floats | None:
        """Return m models' exact prior probabilities of ``weights @ w + constant > 0``, or None.

        A model that has none of the weighted coefficients is never read. By default only the
        priors with an arbitrary constant answer, since they are symmetric about zero.
        """
        symmetric = self.evidence_scale not in (None, "proper")
        return np.full(len(columns), 0.5) if symmetric and not constant else None


def all_have_intercepts(design: Design) -> bool:
    """Return whether every formula has an intercept."""
    return design.encoder.has_intercept and bool(design.encoder.candidates[:, 0].all())


def require_intercept(design: Design, prior: Prior) -> None:
    """Refuse a formula without one."""
    if not all_have_intercepts(design):
        others = "flat, normal or nig" if design.encoder.schema.reducible else "independent"
        raise BayesregError(
            f"The prior {prior.name} needs an intercept. Put it back in the formula, "
            f"or use the prior {others}."
        )


def distinct(columns: Bools) -> Iterator[tuple[Ints, Ints]]:
    """Yield the columns of each different model among s, with its positions among them."""
    keys = np.packbits(columns, axis=1)
    _, first, which = np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], True, True)
    draws = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return zip(map(np.flatnonzero, columns[first]), draws, strict=True)

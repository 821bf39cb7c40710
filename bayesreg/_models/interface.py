"""The one interface of a class of models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.joint import Joint
from bayesreg._data.design import Design, Encoder
from bayesreg._data.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._models.curves import Curve
from bayesreg._models.residual_tests import Found
from bayesreg.priors._base import Declared, Prior, bind, marginal


class ModelScores(NamedTuple):
    """An array with a value for each of m models.

    Attributes
    ----------
    log_evidence
        NaN under a prior that has none.
    log_likelihood, parameters
        The likelihood's maximum, and the number of parameters that are free in it.
    rounding
        How far rounding may have moved the log evidence.
    """

    log_evidence: Floats
    log_likelihood: Floats
    parameters: Floats
    rounding: Floats | float = 0.0

    def bic(self, n: int) -> Floats:
        """Return each model's BIC."""
        return self.parameters * np.log(n) - 2 * self.log_likelihood


class LeftOut(NamedTuple):
    """An array with a value for one observation of each row. One that does not exist is NaN.

    Attributes
    ----------
    residual, leverage
        From the fit to all the observations.
    error
        The observation less its predictive mean given the others.
    log_density
        log p(yᵢ | y₋ᵢ); None for a point estimate.
    """

    residual: Floats
    leverage: Floats
    error: Floats
    log_density: Floats | None = None
    accuracy: Accuracy = CLOSED_FORM
    cautions: tuple[Caution, ...] = ()
    distance: Floats | None = None  # Cook's, if it does not follow from Gaussian noise
    fitted_density: Floats | None = None  # log p(yᵢ | y), if `predict` does not give the same kind


class Refinement(NamedTuple):
    """What to add to m log evidences, with a record of the work for `ModelClass.spending`."""

    change: Floats
    effort: Arrays
    cautions: tuple[Caution, ...]


class PriorDraws(NamedTuple):
    """Draws from the prior.

    Attributes
    ----------
    values
        As `Joint.draw` gives them: (s, K) ``coefficients``, and whatever else `replicate` needs.
    held
        What an improper prior cannot give, such as "Intercept" and "sigma", each with a phrase
        that says where it was held instead.
    """

    values: dict[str, Floats]
    held: dict[str, str]


class Slices(NamedTuple):
    """Linear problems, one at each of q values of some hyperparameters, that share a ``curve``.

    Attributes
    ----------
    factors
        A model's evidence is the sum of its evidences under these, times exp(``log_volume``).
    log_scale
        Its greatest likelihood at each is exp(``log_scale``) RSS^(-n/2), up to a constant.
    error
        Gives the relative error of such a sum, from its (q,) log evidences.
    """

    curve: Curve
    factors: list[Factor]
    log_volume: Floats
    log_scale: Floats
    error: Callable[[Floats], float]


def pass_seconds(design: Design) -> float:
    """Return roughly the seconds to factor the rows, by a rule that is the same everywhere."""
    n, k = design.summary.n, len(design.encoder.names)
    return n * k * (2e-8 + 1e-9 * min(n, k))


@dataclass(frozen=True, eq=False)
class ModelClass[P: Prior](ABC):
    """A likelihood and a prior on one design. A model is a row of K booleans: its columns.

    If listed formulas differ in their group terms or ``ar1``, it is a row of `Encoder.listed`.

    A subclass must give ``title``, ``priors`` and `condition`. The other members have
    defaults, which suit independent Gaussian noise or else refuse.
    """

    design: Design
    prior: P

    # A noun for one model, such as "Gaussian linear model".
    title: ClassVar[str]
    # The priors that users can name by their short forms, and so save.
    priors: ClassVar[tuple[type[Prior], ...]]
    # The probability of an average's least probable models that its posterior may leave out.
    negligible: ClassVar[float] = 0.0
    # Whether a search's scores are only a first pass, which `refine` then improves.
    is_rough: ClassVar[bool] = False
    # Whether least squares maximises the likelihood, so that Cp, GCV and `mean_fit` apply.
    is_least_squares: ClassVar[bool] = False
    # Whether each coefficient needs rows that determine it. If not, the prior stands in.
    needs_full_rank: ClassVar[bool] = True

    @classmethod
    def suits(cls, design: Design, prior: Prior) -> bool:
        """Return whether this is the class that a design and a prior ask for."""
        return isinstance(prior, cls.priors)

    @classmethod
    def examples(cls) -> list[dict[str, str]]:
        """Return arguments of `fit` that choose this class, for the contract tests to run.

        A ``formula`` has ``{}`` for the terms, and is ``y ~ {}`` by default.
        """
        return [{"prior": prior.name} for prior in cls.priors]

    @classmethod
    def of(cls, design: Design, prior: P) -> Self:
        """Return the models of a design, or refuse it. Nothing is fitted yet."""
        encoder = design.encoder
        try:
            return cls(design, bind(prior, encoder.names))
        except BayesregError:
            if not encoder.dropped:
                raise
        # The prior may also give values for the coefficients that empty cells have removed.
        order = np.argsort(np.argsort(~encoder.kept, kind="stable"))
        names = np.array([*encoder.names, *encoder.dropped])[order].tolist()
        return cls(design, marginal(bind(prior, names), np.flatnonzero(encoder.kept)))

    def on(self, design: Design) -> Self:
        """Return the same models of other rows."""
        return self.of(design, self.prior)

    def pinned(self) -> Self:
        """Return models that keep, on other rows, whatever their prior takes from these."""
        return self

    def recoded(self, encoder: Encoder) -> Self:
        """Return the models of the same rows with other columns, such as those of a submodel."""
        prior, columns = self.prior, self.design.positions(encoder)
        if columns is not None:
            prior = marginal(prior, columns)
        elif marginal(prior, np.arange(1)) != prior:
            raise BayesregError(
                f"{encoder.formula} has coefficients for which the prior gives no values. "
                "Fit it with a prior of its own."
            )
        return self.of(self.design.recoded(encoder), prior)

    @property
    def accuracy(self) -> Accuracy:
        """How one model's evidence and posterior are obtained."""
        return CLOSED_FORM

    @property
    def accuracies(self) -> Mapping[str, Accuracy]:
        """The same for probabilities, log_evidence, moments and intervals, if they differ."""
        return dict.fromkeys(
            ["probabilities", "log_evidence", "moments", "intervals"], self.accuracy
        )

    @property
    def observations(self) -> int:
        """The n of BIC."""
        return self.design.summary.n

    @property
    def evidence_scale(self) -> str | None:
        """A name shared by the priors whose evidences can be compared; None if there is none."""
        return "proper"

    @property
    def evidence_is_maximum(self) -> bool:
        """Whether the evidence is a maximum over a hyperparameter, and not an average."""
        return False

    @property
    def most_refitted(self) -> int:
        """The most models that an average refits. Beyond that it samples them."""
        return 2**16

    @property
    def alternatives(self) -> list[Prior]:
        """The priors that `sensitivity` tries by default."""
        return []

    @abstractmethod
    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Components]]:
        """Yield positions among m models, in batches of any size, with those models' posteriors."""

    def condition_thinly(self, columns: Bools, size: int) -> Iterator[tuple[Ints, Components]]:
        """Yield what `condition` does, on about ``size`` components for each model."""
        return ((rows, posterior.thinned(size)) for rows, posterior in self.condition(columns))

    def score(self, columns: Bools) -> ModelScores:
        """Score m models. Without a maximum of the likelihood there are no BIC weights."""
        evidence, none = np.full((2, len(columns)), np.nan)
        for rows, posterior in self.condition(columns):
            evidence[rows] = posterior.log_evidence
        return ModelScores(evidence, none, none)

    def refine(self, columns: Bools, weights: Floats, log_evidence: Floats) -> Refinement:
        """Improve the rough log evidences that gave m models these probabilities."""
        return Refinement(0 * weights, {}, ())

    def spending(self, effort: Arrays) -> Self:
        """Return the models as `refine` left them or, given no arrays, as a search scores them."""
        return self

    def describe_prior(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return self.prior.describe()

    def check_identified(self) -> None:  # noqa: B027
        """Refuse the model with every column, if the data and the prior leave it undetermined."""

    @property
    def curve(self) -> tuple[Factor, Curve] | None:
        """What the compiled searches need, if the evidence depends on least squares alone."""
        return None

    def slices(self) -> Slices | None:
        """Return what the kernel needs, if the evidence is an integral of such curves."""
        return None

    def typical_curve(self) -> tuple[Factor, Curve] | None:
        """Return `curve`, or else the slice at the most probable hyperparameters."""
        return self.curve

    @property
    def matches_models(self) -> bool:
        """Whether an average gives inclusion Bayes factors across matched models too."""
        return False

    @property
    def hyperparameters(self) -> Mapping[str, Mapping[str, str]]:
        """By kind ("groups", "correlations", "icc", "rho") and label, the names of parameters."""
        return {}

    @property
    def group_prior(self) -> Declared | None:
        """The prior on group sds, if one is in use beside ``prior``."""
        return None

    @property
    def effects(self) -> Mapping[str, pd.Index]:
        """The levels of each group term and control, by name."""
        return {}

    def effects_of(self, posterior: Joint, name: str, levels: Ints | None = None) -> Distribution:
        """Return one of `effects`, at all its levels or at some."""
        raise KeyError(name)

    def predict(self, posterior: Joint, rows: Rows, noise: bool) -> Distribution:
        """Return the distribution of the mean response or, with ``noise``, of an observation."""
        offset = 0.0 if rows.offset is None else rows.offset
        return posterior.linear(rows.x, rows.index, offset, noise / rows.precision)

    def replicate(
        self, draws: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
    ) -> tuple[Floats, np.ndarray]:
        """Return each row's log likelihood and a new response under s draws, both (s, rows)."""
        mean, offset = draws["coefficients"] @ rows.x.T, 0.0 if rows.offset is None else rows.offset
        sd = draws["sigma"][:, None] / np.sqrt(rows.precision)
        log_likelihood = -(((rows.target - mean) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
        return log_likelihood, mean + offset + sd * rng.standard_normal(mean.shape)

    def mean_response(self, draws: Mapping[str, Floats], rows: Rows) -> Floats:
        """Return each row's expected response under s draws, (s, rows)."""
        return draws["coefficients"] @ rows.x.T + (0.0 if rows.offset is None else rows.offset)

    def draw_prior(self, columns: Bools, rng: np.random.Generator) -> PriorDraws:
        """Return one draw from the prior of each of s models."""
        raise BayesregError(f"There are no prior draws for this {self.title}.")

    def prior_above(self, columns: Bools, weights: Floats, constant: float) -> Floats | None:
        """Return m models' exact prior probabilities of ``weights @ w + constant > 0``, or None.

        A model that has none of the weighted coefficients is never read. By default only the
        priors with an arbitrary constant answer, since they are symmetric about zero.
        """
        symmetric = self.evidence_scale not in (None, "proper")
        return np.full(len(columns), 0.5) if symmetric and not constant else None

    def simulate(
        self, draws: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (s, rows) new responses that, unlike replicates, owe nothing to those observed."""
        return self.replicate(draws, rows, rng)[1]

    def log_prior(self, columns: Bools, draws: Mapping[str, Floats]) -> Floats | None:
        """Return the log prior density of one draw in each of s models, if it is known."""
        return None

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models, from which `assess` plans its refits."""
        return 5e-3 + models * (1e-4 + 10 * pass_seconds(self.design))

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, reweighting m models, with the prior held fixed."""
        raise BayesregError(
            f"Leave-one-out has no closed form for this {self.title}. Use assess with folds='loo'."
        )

    def mean_fit(self, posterior: Joint) -> tuple[float, float]:
        """Return the posterior mean's residual sum of squares and degrees of freedom."""
        raise BayesregError(f"The effective parameters of this {self.title} are not known.")

    def log_posterior(self, posterior: Components, values: Mapping[str, Floats]) -> Floats | None:
        """Return one model's exact joint log density at s points, if it has one in closed form."""
        return None

    def shrinkage(self, posterior: Components) -> float | None:
        """Return one model's posterior mean of g / (1 + g), if it has a g."""
        return None

    def warnings(self, posterior: Components) -> list[Caution]:
        """Return the cautions about one model that are cheap to find, and are raised at once."""
        return []

    def doubts(self) -> list[Caution]:
        """Return the cautions about all the columns together, which an average raises too."""
        return []

    @property
    def formal_name(self) -> str:
        """What a paper would call one of these models."""
        return self.title

    def diagnose(self) -> list[Caution]:
        """Return the signs that the likelihood does not suit the rows."""
        return []

    def examine(self, posterior: Joint, raised: Sequence[Caution]) -> Found:
        """Return the aspects of the fit that were tested, for a report's verdict on the model.

        An aspect that `diagnose` covers has None, and one that is tested only here has its
        caution, if any. ``raised`` are the cautions of the model whose ``posterior`` is given.
        """
        return {}

    def state(self, columns: Bools) -> Arrays:
        """Return what `restored` needs to score and condition these models without the rows."""
        raise BayesregError(f"A {self.title} cannot be saved without its rows.")

    @classmethod
    def restored(cls, design: Design, prior: P, state: Arrays) -> Self:
        """Return the models of a saved result. ``state`` is empty if the rows were saved."""
        return cls.of(design, prior)

"""The twin as a check uses it: to weigh and score many models, and to predict from its draws."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import progress
from bayesreg._data.design.rows import Rows
from bayesreg._models.results import ModelScores
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.twins import effects, maxima
from bayesreg._validation.twins.assembly import Assembly
from bayesreg._validation.twins.importance import Weigher
from bayesreg._validation.twins.observations import BLOCK, Values, offset_of
from bayesreg._validation.twins.proposals import Evidence, Scales
from bayesreg._validation.twins.terms import SLASH

_MOST_POOR = 0.01  # of the draws may be in models whose weights are uneven

# From one point's free variables to the values that `Model.log_posterior` takes, and what must
# be added to their log density to give that of the free variables.
Translation = Callable[[Mapping[str, Any]], tuple[Values, float]]


class Proposed(NamedTuple):
    """Draws from near some models' posteriors, with the K ``coefficients`` among their values.

    ``log_weight`` is PyMC's log density less the proposal's, so a model's mean weight is its
    evidence.
    """

    values: Values
    log_weight: Floats


@dataclass(frozen=True, eq=False)
class Twin(Assembly):
    """The PyMC models of one design and prior, and what follows from them."""

    @property
    def exact(self) -> bool:
        """Whether one draw gives a model's evidence, so that any number can be weighed."""
        return self.linear

    def propose(self, columns: Bools, models: Ints, rng: np.random.Generator) -> Proposed | None:
        """Return a weighed draw for each of ``models``, which are positions among m models.

        None says that the weights are too uneven to be trusted.
        """
        values = {"coefficients": np.zeros((len(models), columns.shape[1]))}
        log_weight, poor = np.empty(len(models)), 0
        source = self._exact_draws if self.exact else self._fitted_draws
        for own, drawn, logs, sound in source(columns, models, rng):
            if not sound and (poor := poor + len(own)) > _MOST_POOR * len(models):
                return None
            log_weight[own] = logs
            for name, each in drawn.items():
                values.setdefault(name, np.zeros((len(models), *each.shape[1:])))[own] = each
        return Proposed(self.read(values), log_weight)

    def _fitted_draws(self, columns: Bools, models: Ints, rng: Any) -> Iterator[Any]:
        """Yield positions among the draws, their values and log weights, and if those are even.

        They come from a Student t that is fitted to PyMC's density in each model.
        """
        built: dict[frozenset[str], Any] = {}
        with progress("Weighing the models", len(columns)) as advance:
            for position, model in enumerate(columns):
                own, data = np.flatnonzero(models == position), self.varying(model)
                if (kind := frozenset(data)) not in built:
                    built[kind] = reused(self.build(model))
                for name, value in data.items():
                    built[kind][name].set_value(value.astype(built[kind][name].dtype))
                drawn, logs, sound = Weigher(built[kind], rng).draw(len(own))
                coefficients = np.zeros((len(own), len(model)))
                coefficients[:, model] = drawn.get("coefficients", 0.0)
                yield own, drawn | {"coefficients": coefficients}, logs, sound
                advance(1)

    def _exact_draws(self, columns: Bools, models: Ints, rng: Any) -> Iterator[Any]:
        """Yield the same from linear models' posteriors, a block of models at a time."""
        sampler = sampler_for(reused(self.build(columns[0], self.compressed, least=2)))
        for block in self.blocks(columns, self.compressed):
            own = np.flatnonzero(np.isin(models, block, kind="table"))
            which = block.searchsorted(models[own])
            batch = self.batch(self.compressed, columns[block], least=2)
            given, basis, target = self.numbers(batch)
            data = Evidence(basis, target, given["gain"], which)
            (sigma, spread), point, log_density = self.coefficients.propose(given, data, rng)
            white = rng.standard_normal((len(own), batch.places.shape[1]))
            point |= {"level": white[:, 0], "theta": white[:, -basis.shape[2] :]}
            log_density -= np.sum(white**2 + np.log(2 * np.pi), axis=1) / 2
            each = {key: given[key][which] for key in given.keys() & {"level_sd", "gain", "along"}}
            drawn = effects.from_free(each, Scales(sigma[:, None], spread[:, None]), point)[0]
            coefficients = np.zeros((len(own), columns.shape[1]))
            for some in np.array_split(np.arange(len(own)), 1 + drawn.size * len(drawn.T) // BLOCK):
                at = which[some]
                moved = given["origin"][at] + np.matvec(given["loadings"][at], drawn[some])
                coefficients[some[:, None], batch.places[at]] = moved
            logs = sampler.log_density_given(point, given, which) - log_density
            yield own, {"coefficients": coefficients, "sigma": sigma}, logs, True

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return m models' scores, if that is quick. An evidence is exact, or else NaN."""
        with np.errstate(all="ignore"):
            if (greatest := maxima.greatest(self, columns)) is None:
                return None
        evidence = np.full(len(columns), np.nan)
        if self.exact:
            for own, _, logs, _ in self._exact_draws(columns, np.arange(len(columns)), rng):
                evidence[own] = logs
        return ModelScores(evidence, *greatest)

    def translation(self, columns: Bools) -> Translation | None:
        """Return the link to a linear model's closed-form density, which the identity needs."""
        given = self.varying(columns) if self.linear and columns.any() else {}
        if not given or given.get("g_scale") == 0:  # at g = 0 the slopes have no density
            return None
        log_volume = np.linalg.slogdet(given["loadings"])[1]

        def translate(point: Mapping[str, Any]) -> tuple[Values, float]:
            scales, values, log_slope = self.coefficients.translate(given, point)
            found, widths = effects.from_free(given, scales, point)
            values["coefficients"] = given["origin"] + given["loadings"] @ found
            return values, log_slope + log_volume + np.log(widths).sum()

        return translate

    def read(self, draws: Values) -> Values:
        """Return the twin's draws under the results' names, with σ even if it is known."""
        found = {name.replace(SLASH, "/"): each for name, each in draws.items()}
        if self.likelihood.has_sigma and "sigma" not in found:
            found["sigma"] = np.full(len(found["coefficients"]), self.coefficients.unit)
        return found

    def predict(self, draws: Values, rows: Rows, rng: np.random.Generator, noise: bool) -> Floats:
        """Return (s, rows) mean responses or, with ``noise``, new observations, under s draws."""

        def eta_of(rows: Rows) -> Floats:
            added = sum(term.predict(draws, rows, rng) for term in self.terms)
            return draws["coefficients"] @ rows.x.T + offset_of(rows) + added

        def scale_of(rows: Rows) -> Floats:
            scale = np.reshape(draws.get("sigma", 1.0), (-1, 1)) / np.sqrt(rows.precision)
            return prod((term.rescale(draws, rows) for term in self.terms), start=scale)

        def residuals(positions: Ints) -> Floats:
            fitted = self.design.rows.take(positions)
            return (np.asarray(fitted.y) - eta_of(fitted)) / scale_of(fitted)

        eta, scale = eta_of(rows), scale_of(rows)
        if not noise:
            return self.likelihood.mean(eta, draws)
        for term in self.terms:
            mean, sd = term.forecast(draws, rows, residuals)
            eta, scale = eta + scale * mean, scale * sd
        return self.likelihood.draw(eta, scale, draws, rows, rng)

    def simulate(self, columns: Bools, rng: np.random.Generator) -> Values:
        """Draw the K ``coefficients``, and ``sigma``, from the prior of each of m models."""
        if not self.linear:  # `calibrate` refits from a new factor alone
            raise BayesregError("Only a Gaussian linear model can be calibrated. Use check.")
        sigma, spread = self.coefficients.simulate(len(columns), rng)
        coefficients = np.zeros(columns.shape)
        for model in np.unique(columns[columns.any(axis=1)], axis=0):
            given, own = self.varying(model), np.flatnonzero((columns == model).all(axis=1))
            drawn = (sigma * spread)[own, None] * rng.standard_normal((len(own), model.sum()))
            coefficients[np.ix_(own, model)] = given["origin"] + drawn @ given["loadings"].T
        return {"coefficients": coefficients, "sigma": sigma}

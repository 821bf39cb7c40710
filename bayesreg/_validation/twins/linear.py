"""The Gaussian linear model as a generative PyMC model."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._models.interface import ModelScores
from bayesreg._models.linear.conjugate import ConjugateModels
from bayesreg._models.linear.flat import FlatModels
from bayesreg._models.linear.g import GModels
from bayesreg._validation.reuse import reused
from bayesreg._validation.sampler import sampler_for
from bayesreg._validation.twins import proposals
from bayesreg._validation.twins.base import Proposed, Translation, Twin, Values, no_twin, row_labels
from bayesreg._validation.twins.coordinates import COORDINATES, Coordinates, ModelBatch, gaussian_of
from bayesreg._validation.twins.observations import Observations

# The observations that stay in ``y``: in a check, for a user, and for each model of an average.
_MOST_SEEN, _MOST_PUBLIC, _MOST_FOR_EACH = 200, 10_000, 500
_BLOCK = 2**19  # numbers in one array for a block of models
_MOST_WORK = 10**10  # multiplications spent on scoring models


class LinearTwin(Twin):
    """Beyond a few rows the likelihood is compressed, so any number of them is quick."""

    classes = (ConjugateModels, FlatModels, GModels)
    most_rows = most_models = np.inf
    draws_each = 4

    @cached_property
    def data(self) -> Observations:
        """The rows."""
        return Observations.of(self.design.rows, _MOST_PUBLIC if self.public else _MOST_SEEN)

    @property
    def seen(self) -> Ints:
        """The row behind each element of ``y``."""
        return self.data.positions

    @property
    def notes(self) -> list[str]:
        """Say if rows were compressed."""
        note = (
            f"PyMC's likelihood holds all {self.data.n:,} observations: {_MOST_SEEN} one by one, "
            "from which the predictions were chosen, and the rest compressed by the twin's own QR."
        )
        return [note] if self.data.n_compressed else []

    def _coordinates(
        self, data: Observations, columns: Bools, least: int = 1
    ) -> tuple[ModelBatch, Coordinates]:
        if type(self.prior) not in COORDINATES:
            raise no_twin(self.prior)
        part = ModelBatch.of(data, columns, self.design.encoder.has_intercept, least)
        return part, COORDINATES[type(self.prior)](self.prior, part)

    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns."""
        return self._build(self.data, columns)

    def _build(self, data: Observations, columns: Bools, least: int = 1) -> pm.Model:
        part, found = self._coordinates(data, columns[None], least)
        numbers = self._numbers(part, found)
        numbers |= {name: numbers[name][:, : columns.sum()] for name in ("origin", "loadings")}
        with self._model(data, columns) as model:
            given = {name: pm.Data(name, value[0]) for name, value in numbers.items()}
            self._declare(given, found, pm.Data("observed", data.seen.y))
        return model

    def build_average(self, columns: Bools, log_prior: Floats) -> pm.Model:
        """Give each model its own prior. Masking the full model's g-prior would give another."""
        data, used = Observations.of(self.design.rows, _MOST_FOR_EACH), columns.any(axis=0)
        part, found = self._coordinates(data, columns)
        numbers, scatter = self._numbers(part, found), part.take(np.eye(len(used))[used])
        numbers |= {
            "origin": np.matvec(scatter, found.origin),
            "loadings": scatter @ found.loadings,
        }
        if "gain" in numbers:
            # Measured from the response's projection, every model's effects lie near zero, as the
            # idle ones do, so a jump lands where the next model has mass.
            along = np.vecmat(found.target, found.basis)[:, int(found.level) :] / found.unit**2
            numbers |= {"shift": along / np.maximum(found.gain, 1), "loose": 0 * found.gain}
        with self._model(data, used) as model:
            chosen = pm.Categorical("model", logit_p=log_prior)
            given = {name: pt.as_tensor(value)[chosen] for name, value in numbers.items()}
            self._declare(given, found, data.seen.y)
        return model

    def _model(self, data: Observations, columns: Bools) -> pm.Model:
        names = np.array(self.design.encoder.names)[columns].tolist()
        return pm.Model(coords={"coefficient": names, "row": row_labels(data.seen.index)})

    def _numbers(self, part: ModelBatch, found: Coordinates) -> Values:
        """Return all that differs between models or data sets, with a first axis for the models."""
        data, seen = part.data, part.data.seen
        count, root_weight = len(seen), np.sqrt(seen.precision)
        offset = 0 if seen.offset is None else seen.offset
        each: dict[str, Any] = {"unit": found.unit}
        numbers = {
            "origin": found.origin,
            "loadings": found.loadings,
            "baseline": np.matvec(part.take(seen.x), found.origin) + offset,
            "basis": found.basis[:, :count] / root_weight[:, None],
            "noise_ratio": np.broadcast_to(1 / root_weight, (len(found.gain), count)),
        }
        if data.n_compressed or not self.public:  # so that a check has one graph for any rows
            each |= {"n_other": data.n_compressed, "other_log_weight": data.log_weight}
            numbers |= {"other_basis": found.basis[:, count:]}
            numbers |= {"other_target": found.target[:, count:]}
        if found.level:
            each["log_level_unit"] = np.log(found.unit / np.linalg.norm(data.ones))
        if isinstance(self.prior, priors.NIG):
            each |= {"noise_shape": self.prior.a, "noise_scale": self.prior.b / found.unit**2}
        if found.gain.size:
            numbers["gain"] = found.gain
        if found.gain.size and not found.flat:
            # An effect that the data hardly see would form a funnel with σ unless scaled by it.
            numbers |= {"loose": 1.0 * (found.gain < 0.99), "shift": 0 * found.gain}
            each["g_scale"] = found.g
            if found.mixing:
                each |= {"g_shape": found.shape, "g_shift": found.g_shift}
        return numbers | {name: np.full(len(found.gain), v, float) for name, v in each.items()}

    def _declare(self, given: Mapping[str, Any], found: Coordinates, observed: Any) -> None:
        sigma, parts = self._noise(given, found), []
        if found.level:
            parts.append(pm.Flat("level")[None])
            # Flat at one per unit of the intercept, which fixes the evidence's constant.
            pm.Potential("flat_intercept", given["log_level_unit"])
        if "gain" in given and found.flat:
            parts.append(pm.Flat("theta", shape=given["gain"].shape))
        elif "gain" in given:
            parts.append(_effects(given, found.mixing, sigma / given["unit"]))
        effects = pt.concatenate(parts)
        coefficients = given["origin"] + given["loadings"] @ effects
        pm.Deterministic("coefficients", coefficients, dims="coefficient")
        mean = given["baseline"] + given["basis"] @ effects
        pm.Normal("y", mean, sigma * given["noise_ratio"], observed=observed, dims="row")
        if "n_other" in given:
            misfit = pt.sum(((given["other_target"] - given["other_basis"] @ effects) / sigma) ** 2)
            log_scale = given["n_other"] * pt.log(2 * np.pi * sigma**2) - given["other_log_weight"]
            pm.Potential("other_rows", -(log_scale + misfit) / 2)

    def _noise(self, given: Mapping[str, Any], found: Coordinates) -> Any:
        """Add the prior on σ, and return σ."""
        prior = self.prior
        if isinstance(prior, priors.Normal):
            return given["unit"]
        if isinstance(prior, priors.NIG):
            # PyMC would start at the prior's centre, which can be many powers of ten away.
            near = self.public and 1e-3 < prior.b / (prior.a + 1) / found.unit**2 < 1e3
            shape, scale, start = given["noise_shape"], given["noise_scale"], None if near else 1.0
            ratio = pm.InverseGamma("variance_ratio", shape, scale, initval=start)
        else:
            ratio = pt.exp(pm.Flat("log_variance_ratio"))  # p(σ²) = 1/σ²
        return pm.Deterministic("sigma", given["unit"] * pt.sqrt(ratio))

    def translation(self, columns: Bools) -> Translation | None:
        """Return the link to the closed form. At g = 0 the slopes are zero, and have no density."""
        part, found = self._coordinates(self.data, columns[None])
        given = {name: value[0] for name, value in self._numbers(part, found).items()}
        if given.get("g_scale") == 0 or not columns.any():
            return None

        def translate(point: Mapping[str, Any]) -> tuple[Values, float]:
            values, log_slope, g = {}, found.log_volume[0], given.get("g_scale")
            ratio = point.get("variance_ratio", np.exp(point.get("log_variance_ratio", 0.0)))
            if not isinstance(self.prior, priors.Normal):
                values["sigma2"] = found.unit**2 * ratio
                log_slope += 2 * np.log(found.unit) + point.get("log_variance_ratio", 0.0)
            if "mixing" in point:
                g = values["g"] = given["g_scale"] / point["mixing"] - given["g_shift"]
                log_slope += np.log(given["g_scale"]) - 2 * np.log(point["mixing"])
            slope = 1.0 if g is None else _scales(given, g, ratio**0.5)[1]
            effects = np.r_[point.get("level", []), slope * point.get("theta", np.empty(0))]
            values["coefficients"] = given["origin"] + given["loadings"] @ effects
            return values, log_slope + np.sum(np.log(slope))

        return translate

    @cached_property
    def _compressed(self) -> Observations:
        return Observations.of(self.design.rows, 0)

    def _blocks(self, columns: Bools) -> Iterator[Ints]:
        """Yield the positions of a few models at a time, all of one size and kind."""
        kinds = 2 * columns.sum(axis=1) + columns[:, 0]
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            step = max(1, _BLOCK // (100 + (kind // 2 + 1) * len(self._compressed.y)))
            yield from np.split(alike, range(step, len(alike), step))

    def _weigh(
        self, columns: Bools, models: Ints, rng: np.random.Generator
    ) -> Iterator[tuple[Ints, ModelBatch, Coordinates, Ints, Values, Floats]]:
        """Yield positions among the draws, their models, and their effects and log weights."""
        data, prior = self._compressed, self.prior
        sampler = sampler_for(reused(self._build(data, columns[0], least=2)))
        noise = (
            None if isinstance(prior, priors.Normal) else ("log_variance_ratio", data.n / 2 - 0.5)
        )
        if isinstance(prior, priors.NIG):
            noise = "variance_ratio", prior.a + data.n / 2
        for block in self._blocks(columns):
            own = np.flatnonzero(np.isin(models, block, kind="table"))
            (part, found), which = (
                self._coordinates(data, columns[block], 2),
                block.searchsorted(models[own]),
            )
            given = self._numbers(part, found)
            point, values, log_density = proposals.propose(given, found, noise, which, rng)
            log_weight = sampler.log_density_given(point, given, which) - log_density
            yield own, part, found, which, values, log_weight

    def propose(self, columns: Bools, models: Ints, rng: np.random.Generator) -> Proposed:
        """Return draws whose weights are each their model's evidence, but for rounding."""
        coefficients = np.zeros((len(models), columns.shape[1]))
        sigma, log_weight = np.empty((2, len(models)))
        for own, part, found, which, values, logs in self._weigh(columns, models, rng):
            sigma[own], log_weight[own] = values["sigma"], logs
            for some in np.array_split(
                np.arange(len(own)), 1 + len(own) * found.loadings[0].size // _BLOCK
            ):
                moved = np.matvec(found.loadings[which[some]], values["effects"][some])
                coefficients[own[some, None], part.places[which[some]]] = (
                    found.origin[which[some]] + moved
                )
        return Proposed({"coefficients": coefficients, "sigma": sigma}, log_weight)

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return each model's evidence from PyMC's density at one point, and its likelihood."""
        sizes = columns.sum(axis=1)
        if len(columns) > 100 and np.sum(sizes**2.0) * len(self._compressed.y) > _MOST_WORK:
            return None
        evidence, likelihood = np.empty((2, len(columns)))
        for own, part, *_, logs in self._weigh(columns, np.arange(len(columns)), rng):
            evidence[own], likelihood[own] = logs, proposals.maximum(part)
        return ModelScores(evidence, likelihood, sizes.astype(float) + 1)

    def simulate(self, columns: Bools, rng: np.random.Generator) -> Values:
        """Draw from a proper prior."""
        prior, count = self.prior, len(columns)
        if not isinstance(prior, priors.Normal | priors.NIG):
            raise BayesregError(
                f"The prior {prior.name} is improper, so no data can be simulated from it. "
                "Calibrate under normal, nig or independent; check tests every prior."
            )
        if isinstance(prior, priors.Normal):
            sigma = np.full(count, prior.sigma)
        else:
            sigma = np.sqrt(prior.b / rng.gamma(prior.a, size=count))
        models, chosen = np.unique(columns, axis=0, return_inverse=True)
        part, coefficients = self._coordinates(self.data, models)[0], np.zeros(columns.shape)
        for i, (mean, root) in enumerate(zip(*gaussian_of(prior, part), strict=True)):
            own = np.flatnonzero(chosen == i)[:, None]
            effects = sigma[own] * rng.standard_normal((len(own), len(mean)))
            coefficients[own, part.places[i]] = mean + effects @ root.T
        return {"coefficients": coefficients, "sigma": sigma}


def _effects(given: Mapping[str, Any], mixing: str | None, ratio: Any) -> Any:
    """Add the prior on g and the effects, which are N(0, g ``ratio``²), and return those."""
    g = given["g_scale"]
    if mixing:
        family, second = (pm.Beta, 1.0) if mixing == "beta" else (pm.Gamma, 0.5)
        g = pm.Deterministic("g", g / family("mixing", given["g_shape"], second) - given["g_shift"])
        pm.Deterministic("shrinkage", g / (1 + g))
    sd, slope = _scales(given, g, ratio)
    return slope * (pm.Normal("theta", -given["shift"], sd) + given["shift"])


def _scales(given: Mapping[str, Any], g: Any, ratio: Any) -> tuple[Any, Any]:
    """Return theta's prior sd, and the factor that turns it into the effects.

    It is centred where the data outweigh the prior, and non-centred where they do not.
    """
    stretch, outside = (1 + g * given["gain"] ** 2) ** 0.5, 1 + given["loose"] * (ratio - 1)
    return stretch * ratio / outside, outside * g**0.5 / stretch

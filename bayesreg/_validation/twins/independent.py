"""The linear model under independent priors, as a generative PyMC model."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import softmax

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._models.interface import ModelScores
from bayesreg._models.linear.independent import IndependentModels
from bayesreg._validation.reuse import reused
from bayesreg._validation.sampler import sampler_for
from bayesreg._validation.twins import proposals
from bayesreg._validation.twins.base import Proposed, Translation, Twin, Values, no_twin, row_labels
from bayesreg._validation.twins.coordinates import ModelBatch
from bayesreg._validation.twins.observations import Observations

_MOST_SEEN, _MOST_PUBLIC = 200, 10_000
_BLOCK = 2**20  # numbers in one array for a block of models
_MOST_WORK = 10**9  # models × columns³, spent on scoring them
_NODES, _FALL = 80, 20  # of the grid for σ, and how far its log density falls at the ends


def declared(prior: Any, data: Observations, names: tuple[str, ...], intercept: bool) -> Values:
    """Return the prior's ``mean``, ``sd`` and ``sigma``, and the columns' ``centre``."""
    if type(prior) is not priors.Independent:
        raise no_twin(prior)
    typical = np.linalg.norm(data.ones) * np.sqrt(1 - 1 / max(data.n, 2))
    sd_x, sd_y = np.linalg.norm(data.x, axis=0) / typical, np.linalg.norm(data.y) / typical
    sd = 2.5 * sd_y / np.where(sd_x > 1e-13 * np.abs(data.x_mean), sd_x, 1)
    found = {"mean": np.r_[data.y_mean * intercept, np.zeros(len(names) - 1)], "sd": sd}
    for field, values in found.items():
        given = getattr(prior, field)
        if isinstance(given, float):
            values[int(intercept) :] = given
        for name in set(names) & set(given if isinstance(given, dict) else ()):
            values[names.index(name)] = given[name]
    sigma = prior.sigma or np.linalg.norm(data.y) / np.sqrt(data.n - 1)
    return found | {"sigma": np.array(sigma), "centre": np.r_[0, data.x_mean[1:] * intercept]}


class IndependentTwin(Twin[priors.Independent]):
    """``theta`` is the prior's standard normals, turned to the design's axes and stretched."""

    classes = (IndependentModels,)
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

    @cached_property
    def _declared(self) -> Values:
        encoder = self.design.encoder
        return declared(self.prior, self.data, encoder.names, encoder.has_intercept)

    def _numbers(self, data: Observations, columns: Bools, least: int = 1) -> Values:
        """Return all that differs between models or data sets, with a first axis for the models."""
        prior, count, intercept = self._declared, len(data.seen), self.design.encoder.has_intercept
        part = ModelBatch.of(data, columns, intercept, least)
        centred = data.x + np.outer(data.ones, data.x_mean - prior["centre"])
        mean, unit = prior["mean"] * columns, np.linalg.norm(data.y) / np.sqrt(data.n)
        root = part.take(np.diag(prior["sd"]))
        _, gain, turn = np.linalg.svd(np.linalg.qr(centred @ root, mode="r"))
        gain = np.pad(gain, [(0, 0), (0, turn.shape[1] - gain.shape[1])])
        stretch = np.hypot(1, gain / unit)
        loadings = root @ turn.mT / stretch[:, None]
        basis, fitted = centred @ loadings, mean @ centred.T
        to_zero = np.eye(len(prior["sd"]))
        to_zero[0] -= prior["centre"]
        root_weight = np.sqrt(data.seen.precision)
        offset = 0 if data.seen.offset is None else data.seen.offset
        each = {
            "unit": unit,
            "noise_mean": prior["sigma"] / unit,
            "n_other": data.n_compressed,
            "other_log_weight": data.log_weight,
        }
        return {
            "stretch": stretch,
            "origin": mean @ to_zero.T,
            "loadings": to_zero @ loadings,
            "baseline": fitted[:, :count] / root_weight + offset,
            "basis": basis[:, :count] / root_weight[:, None],
            "noise_ratio": np.broadcast_to(1 / root_weight, (len(columns), count)),
            "other_basis": basis[:, count:],
            "other_target": (data.y + data.ones * data.y_mean - fitted)[:, count:],
        } | {name: np.full(len(columns), value, float) for name, value in each.items()}

    def _model(self, data: Observations, columns: Bools) -> pm.Model:
        names = np.array(self.design.encoder.names)[columns].tolist()
        return pm.Model(coords={"coefficient": names, "row": row_labels(data.seen.index)})

    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns."""
        return self._build(self.data, columns)

    def _build(self, data: Observations, columns: Bools, least: int = 1) -> pm.Model:
        numbers = self._numbers(data, columns[None], least)
        numbers |= {name: numbers[name][:, columns] for name in ("origin", "loadings")}
        with self._model(data, columns) as model:
            given = {name: pm.Data(name, value[0]) for name, value in numbers.items()}
            self._declare(data, given, pm.Data("observed", data.seen.y), 0.0)
        return model

    def build_average(self, columns: Bools, log_prior: Floats) -> pm.Model:
        """Measure every model's effects from the response's projection, so that jumps land well."""
        data, used = Observations.of(self.design.rows, _MOST_SEEN), columns.any(axis=0)
        numbers = self._numbers(data, columns)
        numbers |= {name: numbers[name][:, used] for name in ("origin", "loadings")}
        gaps = (np.asarray(data.seen.y) - numbers["baseline"]) * data.seen.precision
        along = np.vecmat(gaps, numbers["basis"])
        along += np.vecmat(numbers["other_target"], numbers["other_basis"])
        with self._model(data, used) as model:
            chosen = pm.Categorical("model", logit_p=log_prior)
            given = {name: pt.as_tensor(value)[chosen] for name, value in numbers.items()}
            self._declare(
                data, given, data.seen.y, pt.as_tensor(along)[chosen] / given["unit"] ** 2
            )
        return model

    def _declare(
        self, data: Observations, given: Mapping[str, Any], observed: Any, shift: Any
    ) -> None:
        ratio = pm.Exponential("noise", scale=given["noise_mean"])
        sigma = pm.Deterministic("sigma", given["unit"] * ratio)
        effects = pm.Normal("theta", -shift, given["stretch"]) + shift
        coefficients = given["origin"] + given["loadings"] @ effects
        pm.Deterministic("coefficients", coefficients, dims="coefficient")
        mean = given["baseline"] + given["basis"] @ effects
        pm.Normal("y", mean, sigma * given["noise_ratio"], observed=observed, dims="row")
        if data.n_compressed or not self.public:  # so that a check has one graph for any rows
            misfit = pt.sum(((given["other_target"] - given["other_basis"] @ effects) / sigma) ** 2)
            log_scale = given["n_other"] * pt.log(2 * np.pi * sigma**2) - given["other_log_weight"]
            pm.Potential("other_rows", -(log_scale + misfit) / 2)

    def translation(self, columns: Bools) -> Translation | None:
        """Return the link to the closed form."""
        if not columns.any():
            return None
        given = {name: value[0] for name, value in self._numbers(self.data, columns[None]).items()}
        origin, loadings = given["origin"][columns], given["loadings"][columns]
        log_slope = np.log(self._declared["sd"][columns] / given["stretch"]).sum()

        def translate(point: Mapping[str, Any]) -> tuple[Values, float]:
            coefficients, sigma = origin + loadings @ point["theta"], given["unit"] * point["noise"]
            return {"coefficients": coefficients, "sigma": sigma}, log_slope + np.log(given["unit"])

        return translate

    def propose(self, columns: Bools, models: Ints, rng: np.random.Generator) -> Proposed:
        """Return weighed draws. That of a model drawn once is its evidence, but for rounding."""
        data, size = Observations.of(self.design.rows, 0), columns.shape[1]
        sampler = sampler_for(reused(self._build(data, columns[0], size)))
        coefficients, (sigma, logs) = np.empty((len(models), size)), np.empty((2, len(models)))
        step = _BLOCK // (size * (size + _NODES)) + 1
        for start in range(0, len(columns), step):
            own = np.flatnonzero((models >= start) & (models < start + step))
            given, which = (
                self._numbers(data, columns[start : start + step], size),
                models[own] - start,
            )
            point, log_density = _near_the_posterior(given, which, rng)
            logs[own] = sampler.log_density_given(point, given, which) - log_density
            sigma[own] = given["unit"][0] * np.exp(point["noise"])
            for some in np.array_split(np.arange(len(own)), 1 + len(own) * size**2 // _BLOCK):
                moved = np.matvec(given["loadings"][which[some]], point["theta"][some])
                coefficients[own[some]] = given["origin"][which[some]] + moved
        return Proposed({"coefficients": coefficients, "sigma": sigma}, logs)

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return each model's evidence from PyMC's density at one point, and its likelihood."""
        if len(columns) > 100 and columns.size * columns.shape[1] ** 2 > _MOST_WORK:
            return None
        data, sizes = Observations.of(self.design.rows, 0), columns.sum(axis=1)
        likelihood, kinds = np.empty(len(columns)), 2 * sizes + columns[:, 0]
        for alike in (kinds == kind for kind in np.unique(kinds)):
            part = ModelBatch.of(data, columns[alike], self.design.encoder.has_intercept, 1)
            likelihood[alike] = proposals.maximum(part)
        evidence = self.propose(columns, np.arange(len(columns)), rng).log_weight
        return ModelScores(evidence, likelihood, sizes.astype(float) + 1)

    def simulate(self, columns: Bools, rng: np.random.Generator) -> Values:
        """Draw from the prior, with the defaults that these rows give."""
        prior = self._declared
        coefficients = columns * (prior["mean"] + prior["sd"] * rng.standard_normal(columns.shape))
        coefficients[:, 0] -= coefficients @ prior["centre"]
        return {
            "coefficients": coefficients,
            "sigma": rng.exponential(prior["sigma"], len(columns)),
        }


def _near_the_posterior(
    given: Values, models: Ints, rng: np.random.Generator
) -> tuple[Values, Floats]:
    """Draw the sampler's variables, with σ from a grid whose random offset leaves no bias."""
    basis, target = (given[name] / given["unit"][0] for name in ("other_basis", "other_target"))
    seen, along = np.sum(basis**2, axis=1), np.vecmat(target, basis)
    fit = along / np.where(seen > 1e-24, seen, np.inf)
    misfit, wide = np.sum((target - np.matvec(basis, fit)) ** 2, axis=1), given["stretch"] ** 2

    def height(t: Floats) -> Floats:
        variance = np.exp(2 * t)
        total = variance[..., None] + (seen * wide)[:, None]
        each = np.log(total) - 2 * t[..., None] + (fit * along)[:, None] / total
        deviance = each.sum(axis=2) + misfit[:, None] / variance + 2 * given["n_other"][0] * t
        return t - np.exp(t) / given["noise_mean"][0] - deviance / 2

    ends = np.tile([-40.0, 12.0], (len(seen), 1))
    for _ in range(4):
        step = np.diff(ends) / _NODES
        t = ends[:, :1] + step * (np.arange(_NODES) + rng.random(step.shape))
        logs = height(t)
        high = logs > logs.max(axis=1, keepdims=True) - _FALL
        ends = np.column_stack(
            [t.min(1, where=high, initial=99), t.max(1, where=high, initial=-99)]
        )
        ends += step * [-1, 1]
    weights = softmax(logs, axis=1)
    chosen = np.searchsorted(weights.cumsum(), models + rng.random(len(models)))
    chosen = np.clip(chosen - models * _NODES, 0, _NODES - 1)
    # Draws that share a grid are spread over its cells, or σ's quantiles would fall on its nodes.
    shared = np.bincount(models)[models] > 1
    noise = t[models, chosen] + shared * step[models, 0] * rng.uniform(-0.5, 0.5, len(models))
    variance = np.exp(2 * noise[:, None])
    precision = seen[models] / variance + 1 / wide[models]
    white = rng.standard_normal(precision.shape)
    theta = along[models] / variance / precision + white / np.sqrt(precision)
    log_density = np.sum(np.log(precision / (2 * np.pi)) - white**2, axis=1) / 2
    log_density += np.log(weights[models, chosen] / step[models, 0])
    return {"noise": noise, "theta": theta}, log_density

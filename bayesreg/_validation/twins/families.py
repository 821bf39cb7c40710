"""Binomial, Poisson, negative binomial and gamma regression as generative PyMC models."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, special, stats

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats
from bayesreg._models.families.models import FamilyModels
from bayesreg._models.interface import ModelScores
from bayesreg._validation.twins.base import Twin, Values, no_twin, row_labels
from bayesreg._validation.twins.maxima import family_maxima

_MOST_WORK = 2 * 10**8  # models × rows × columns², spent on maximising likelihoods

# From n and the number of coefficients to a, b and c, where g = a / mixing − b. The mixing variable
# is Beta(c, 1), or chi-square with one degree of freedom under Zellner and Siow's prior.
_MIXINGS: dict[type, Callable[[Any, int, int], tuple[float, float, float]]] = {
    priors.G: lambda prior, n, size: (prior.g or n, 0, 1),
    priors.ZellnerSiow: lambda prior, n, size: (n * prior.r**2, 0, 0.5),
    priors.HyperG: lambda prior, n, size: (1, 1, prior.a / 2 - 1),
    priors.HyperGN: lambda prior, n, size: (n, n, prior.a / 2 - 1),
    priors.Robust: lambda prior, n, size: ((n + 1) / size, 1, 0.5),
}


class FamilyTwin(Twin):
    """``level`` and ``theta`` lie along columns that are orthonormal in the prior's weights."""

    classes = (FamilyModels,)
    most_models = 600

    @property
    def _family(self) -> str:
        assert self.design.encoder.schema.family is not None
        return self.design.encoder.schema.family.name

    @cached_property
    def _data(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The responses, trials, offsets and frequencies."""
        rows = self.design.rows
        trials = np.ones(len(rows)) if rows.trials is None else rows.trials
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        return np.array(rows.y), trials, offset, rows.counts

    def _at(self, intercept: float, d: float) -> tuple[Floats, Floats, Floats]:
        """Return the rows' means, Fisher weights and scores in a model without slopes."""
        y, trials, offset, counts = self._data
        if self._family == "binomial":
            mean = trials * special.expit(intercept + offset)
            return mean, counts * mean * special.expit(-intercept - offset), counts * (y - mean)
        mean = np.exp(intercept + offset)
        ratio = (self._family != "gamma") + (self._family != "poisson") * d**2 * mean
        return mean, counts * mean / ratio, counts * (y - mean) / ratio

    @cached_property
    def _null(self) -> tuple[float, float]:
        """The intercept and the dispersion that maximise that model's likelihood."""
        y, _, offset, counts = self._data

        def intercept(d: float) -> float:
            ends = np.log(y.mean()) + np.array([-offset.max() - 50, -offset.min() + 50])
            return optimize.brentq(lambda a: self._at(a, d)[2].sum(), *ends, xtol=1e-13)

        def deviance(log_d: float) -> float:
            mean, size = self._at(intercept(np.exp(log_d)), np.exp(log_d))[0], np.exp(-2 * log_d)
            if self._family == "gamma":
                return -counts @ stats.gamma.logpdf(y, size, scale=mean / size)
            ways = special.betaln(y + 1, size) + np.log(y + size)
            return counts @ (ways + y * np.log1p(size / mean) + size * np.log1p(mean / size))

        d = 1.0
        if self._family in ("gamma", "negative-binomial"):
            least = -14 if self._family == "gamma" else -6 - np.log1p(y.mean()) / 2
            options = {"bounds": (least, 6), "options": {"xatol": 1e-8}}
            d = float(np.exp(optimize.minimize_scalar(deviance, **options).x))
        return intercept(d), d

    def _numbers(self, columns: Bools, width: int, shown: Bools) -> Values:
        """Return one model's numbers, with idle effects, which touch nothing, up to ``width``."""
        if type(self.prior) not in _MIXINGS:
            raise no_twin(self.prior)
        (_, trials, _, counts), (_, weights, score) = self._data, self._at(*self._null)
        x, size = self.design.rows.x[:, columns], int(columns.sum())
        centre = np.append(0, np.average(x[:, 1:], axis=0, weights=weights))
        triangle = np.linalg.qr((x - centre) * np.sqrt(weights)[:, None], mode="r")
        held = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None]) @ np.eye(size, width)
        basis, loadings = (x - centre) @ held, np.zeros((len(columns), width))
        loadings[columns] = held
        loadings[0] -= centre @ held
        top, shift, shape = _MIXINGS[type(self.prior)](self.prior, int(counts @ trials), size)
        return {
            "basis": basis,
            "loadings": loadings[shown],
            "origin": self._null[0] * np.eye(1, shown.sum())[0],
            "active": 1.0 * (np.arange(1, width) < size),
            "shift": score @ basis[:, 1:],
            "g_scale": np.array(float(top)),
            "g_shift": np.array(float(shift)),
            # Without slopes g plays no part, so any proper prior serves, and a shape of 1 is tame.
            "g_shape": np.array(shape if size > 1 else 1.0),
        }

    def varying(self, columns: Bools) -> Values:
        """Return the data that depend on the columns."""
        numbers = self._numbers(columns, max(int(columns.sum()), 2), columns)
        return numbers | {"shift": 0 * numbers["shift"]}

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return each model's greatest likelihood, or NaN where it may have none."""
        x, dispersed = self.design.rows.x, self._family in ("gamma", "negative-binomial")
        if len(columns) > 100 and columns.size * x.size > _MOST_WORK:
            return None
        found = family_maxima(self._family, x, columns, *self._data, *self._null)
        return ModelScores(np.full(len(columns), np.nan), found, columns.sum(1, float) + dispersed)

    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns."""
        numbers = self.varying(columns)
        with self._model(columns) as model:
            self._declare({name: pm.Data(name, value) for name, value in numbers.items()})
        return model

    def build_average(self, columns: Bools, log_prior: Floats) -> pm.Model:
        """Measure each model's effects from its score, so that a jump lands where there is mass."""
        used, width = columns.any(axis=0), max(int(columns.sum(axis=1).max()), 2)
        each = [self._numbers(model, width, used) for model in columns]
        with self._model(used) as model:
            chosen = pm.Categorical("model", logit_p=log_prior)
            self._declare(
                {n: pt.as_tensor(np.array([e[n] for e in each]))[chosen] for n in each[0]}
            )
        return model

    def _model(self, columns: Bools) -> pm.Model:
        names = np.array(self.design.encoder.names)[columns].tolist()
        return pm.Model(coords={"coefficient": names, "row": row_labels(self.design.rows.index)})

    def _declare(self, given: Mapping[str, Any]) -> None:
        (y, trials, offset, counts), g = self._data, given["g_scale"]
        if type(self.prior) is not priors.G:
            kind, second = (
                (pm.Gamma, 0.5) if type(self.prior) is priors.ZellnerSiow else (pm.Beta, 1.0)
            )
            g = pm.Deterministic(
                "g", g / kind("mixing", given["g_shape"], second) - given["g_shift"]
            )
            pm.Deterministic("shrinkage", g / (1 + g))
        # It is centred where the data outweigh the prior, and non-centred where they do not.
        stretch = pt.sqrt(1 + g * given["active"])
        theta = pm.Normal("theta", -given["shift"], stretch)
        slopes = pt.sqrt(g) / stretch * (theta + given["shift"])
        effects = pt.concatenate([pm.Flat("level")[None], slopes])
        # Flat at one per unit of the intercept, which fixes the evidence's constant.
        pm.Potential("flat_intercept", pt.log(given["basis"][0, 0]))
        coefficients = given["origin"] + given["loadings"] @ effects
        pm.Deterministic("coefficients", coefficients, dims="coefficient")
        eta = pm.Data("baseline", self._null[0] + offset) + given["basis"] @ effects
        kind, arguments = pm.Poisson, {"mu": pt.exp(eta)}
        if self._family == "binomial":
            kind, arguments = (
                pm.Binomial,
                {"n": pm.Data("trials", trials.astype(int)), "logit_p": eta},
            )
        elif self._family != "poisson":
            size = pm.Exponential("dispersion", 1.0) ** -2
            kind, arguments = pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": size}
            if self._family == "gamma":
                kind, arguments = pm.Gamma, {"alpha": size, "beta": size * pt.exp(-eta)}
        observed = pm.Data("observed", y if self._family == "gamma" else y.astype(np.int64))
        kind("y", **arguments, observed=observed, dims="row")
        if self.design.rows.frequencies is not None:
            repeats = pm.Data("repeats", counts - 1) * pm.logp(kind.dist(**arguments), observed)
            pm.Potential("repeated_rows", repeats.sum())

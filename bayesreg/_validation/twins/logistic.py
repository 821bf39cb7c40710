"""Logistic regression as a generative PyMC model."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import expit, gammaln, log_expit

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._data.rows import Rows
from bayesreg._models.interface import ModelScores
from bayesreg._models.logistic.models import LogisticModels
from bayesreg._models.logistic.prior import LogisticNormal
from bayesreg._validation.reuse import reused
from bayesreg._validation.sampler import sampler_for
from bayesreg._validation.twins.base import LAPLACE, Proposed, Twin, Values, no_twin

_BLOCK = 2**21  # numbers in one array for a block of models
_DF = 10  # of the proposal, whose tails must be the heavier
_MOST_WORK = 2 * 10**8  # models × rows × columns², spent on maximising likelihoods


class LogisticTwin(Twin[LogisticNormal]):
    """The free variable ``scaled`` holds the coefficients that the prior is stated for."""

    classes = (LogisticModels,)
    tolerance = LAPLACE
    most_models = np.inf

    @cached_property
    def _numbers(self) -> Values:
        """The scaled columns, the map back to the data's, and the prior's means and sds."""
        encoder, rows, prior = self.design.encoder, self.design.rows, self.prior
        if type(prior) is not LogisticNormal:
            raise no_twin(prior)
        centre, scale = np.zeros(len(encoder.names)), np.ones(len(encoder.names))
        if prior.standardise:
            mean = np.average(rows.x, axis=0, weights=rows.counts)
            sd = np.sqrt(rows.counts @ (rows.x - mean) ** 2 / (rows.counts.sum() - 1))
            centre = np.r_[0.0, mean[1:]] if encoder.has_intercept else centre
            scale = np.where(np.ptp(rows.x, axis=0) > 1e-13 * np.abs(mean), sd, 1.0)
        unscale = np.diag(1 / scale)
        unscale[0] -= centre / scale
        mean, sd = prior.moments(encoder.names, encoder.has_intercept)
        return {"x": (rows.x - centre) / scale, "unscale": unscale, "mean": mean, "sd": sd}

    @property
    def _offset(self) -> Floats:
        rows = self.design.rows
        return np.zeros(len(rows)) if rows.offset is None else rows.offset

    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns. Without any, one is kept that touches nothing."""
        free, numbers = columns if columns.any() else ~columns, self._numbers
        with self._model(free, columns) as model:
            moments = (pm.Data(f"prior_{name}", numbers[name][free]) for name in ("mean", "sd"))
            x = pm.Data("x", (numbers["x"] * columns)[:, free])
            unscale = pm.Data("unscale", numbers["unscale"][np.ix_(columns, free)])
            self._declare(pm.Normal("scaled", *moments, dims="column"), x, unscale)
        return model

    def build_average(self, columns: Bools, log_prior: Floats) -> pm.Model:
        """Park an excluded coefficient near its value in the full model.

        Any place gives the same posterior. From there it can come back in, and one step size suits
        NUTS in every model.
        """
        numbers, every = self._numbers, np.ones(columns.shape[1], bool)
        mode, curvature = self._climb(every[None], numbers["sd"] ** -2)
        parked = {"mean": mode[0], "sd": np.sqrt(np.diag(np.linalg.inv(curvature[0])))}
        with self._model(every, every) as model:
            mask = pt.as_tensor(1.0 * columns)[pm.Categorical("model", logit_p=log_prior)]
            moments = (pt.where(mask, numbers[name], parked[name]) for name in parked)
            theta = pm.Normal("scaled", *moments, dims="column") * mask
            self._declare(theta, numbers["x"], numbers["unscale"])
        return model

    def _model(self, free: Bools, shown: Bools) -> pm.Model:
        names = np.array(self.design.encoder.names)
        return pm.Model(coords={"column": names[free], "coefficient": names[shown]})

    def _declare(self, theta: Any, x: Any, unscale: Any) -> None:
        rows = self.design.rows
        pm.Deterministic("coefficients", pt.dot(unscale, theta), dims="coefficient")
        odds = pt.dot(x, theta) + pm.Data("offset", self._offset)
        if rows.frequencies is None:
            pm.Bernoulli("y", logit_p=odds, observed=pm.Data("observed", rows.codes))
        else:  # all or none of a row's trials succeed, so the binomial coefficient is 1
            trials = rows.frequencies.astype(np.int64)
            observed = pm.Data("observed", trials * rows.codes)
            pm.Binomial("y", pm.Data("trials", trials), logit_p=odds, observed=observed)

    def _climb(self, columns: Bools, precision: Floats) -> tuple[Floats, Floats]:
        """Return m models' modes and curvatures, by Newton's method with its steps halved."""
        x, mean, rows = self._numbers["x"], self._numbers["mean"], self.design.rows
        signs, theta = 2.0 * rows.codes - 1, np.where(columns, 0.0, mean)

        def margins(theta: Floats) -> Floats:
            return signs * ((theta * columns) @ x.T + self._offset)

        def height(theta: Floats) -> Floats:
            return log_expit(margins(theta)) @ rows.counts - (theta - mean) ** 2 @ precision / 2

        for _ in range(100):
            miss = expit(-margins(theta))
            slope = (rows.counts * signs * miss) @ x * columns - precision * (theta - mean)
            curvature = (x.T * (rows.counts * miss * (1 - miss))[:, None]) @ x
            curvature = curvature * columns[:, None] * columns[..., None] + np.diag(precision)
            step = np.linalg.solve(curvature, slope[..., None])[..., 0]
            if np.vecdot(step, slope).max() < 1e-9:
                break
            floor = height(theta) - 1e-9
            while (worse := height(theta + step) < floor).any():
                step[worse] /= 2
            theta = theta + step
        return theta, curvature

    def _blocks(self, count: int) -> list[Ints]:
        step = max(1, _BLOCK // self._numbers["x"].size)
        return np.split(np.arange(count), range(step, count, step))

    def propose(self, columns: Bools, models: Ints, rng: np.random.Generator) -> Proposed:
        """Return draws from a Student t at each model's mode."""
        numbers, has = self._numbers, columns[models]
        stretch = np.sqrt(_DF / rng.chisquare(_DF, (len(has), 1)))
        white = stretch * rng.standard_normal(has.shape) * has
        theta, log_volume = np.empty(has.shape), np.empty(len(has))
        for block in self._blocks(len(columns)):
            modes, curvatures = self._climb(columns[block], numbers["sd"] ** -2)
            roots = np.linalg.cholesky(np.linalg.inv(curvatures))
            own = np.flatnonzero((models >= block[0]) & (models <= block[-1]))
            for some in np.array_split(own, 1 + len(own) * roots[0].size // _BLOCK):
                which = models[some] - block[0]
                theta[some] = (modes[which] + np.matvec(roots[which], white[some])) * has[some]
                log_volume[some] = np.vecdot(np.log(np.diagonal(roots, 0, 1, 2))[which], has[some])
        k, length = has.sum(axis=1), np.sum(white**2, axis=1)
        log_density = gammaln((_DF + k) / 2) - gammaln(_DF / 2) - k / 2 * np.log(_DF * np.pi)
        log_density -= (_DF + k) / 2 * np.log1p(length / _DF) + log_volume
        # The priors are independent, so a model is the full one at zeros, less their density.
        full = sampler_for(reused(self.build(np.ones(has.shape[1], bool))))
        zeros = ~has @ stats.norm.logpdf(0, numbers["mean"], numbers["sd"])
        log_weight = full.log_density(theta) - zeros - log_density
        return Proposed({"coefficients": theta @ numbers["unscale"].T}, log_weight)

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return each model's greatest likelihood, or NaN where it may have none."""
        x, rows = self._numbers["x"], self.design.rows
        if len(columns) > 100 and columns.size * x.size > _MOST_WORK:
            return None
        found, faint = np.empty(len(columns)), 1e-12 / np.mean(x**2, axis=0).clip(1e-100)
        for block in self._blocks(len(columns)):
            odds = (self._climb(columns[block], faint)[0] * columns[block]) @ x.T + self._offset
            each = log_expit((2.0 * rows.codes - 1) * odds)
            found[block] = np.where(each.max(axis=1) < -1e-7, each @ rows.counts, np.nan)
        return ModelScores(np.full(len(columns), np.nan), found, columns.sum(axis=1, dtype=float))

    def chances(self, draws: Values, rows: Rows) -> Floats:
        """Return the probability of the second class, (s, rows), under s draws."""
        return expit(draws["coefficients"] @ rows.x.T + (0 if rows.offset is None else rows.offset))

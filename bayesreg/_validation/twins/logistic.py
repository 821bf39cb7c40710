"""Logistic regression as a generative PyMC model."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, log_expit

from bayesreg._core.arrays import Bools, Floats
from bayesreg._data.rows import Rows
from bayesreg._models.logistic.models import LogisticModels
from bayesreg._models.logistic.prior import LogisticNormal
from bayesreg._validation.twins.base import LAPLACE, Twin, Values, no_twin


class LogisticTwin(Twin[LogisticNormal]):
    """The free variable ``scaled`` holds the coefficients that the prior is stated for."""

    classes = (LogisticModels,)
    tolerance = LAPLACE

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
        mode, curvature = self._climb(every[None])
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

    def _climb(self, columns: Bools) -> tuple[Floats, Floats]:
        """Return m models' modes and curvatures, by Newton's method with its steps halved."""
        x, mean, precision = self._numbers["x"], self._numbers["mean"], self._numbers["sd"] ** -2
        rows = self.design.rows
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

    def chances(self, draws: Values, rows: Rows) -> Floats:
        """Return the probability of the second class, (s, rows), under s draws."""
        return expit(draws["coefficients"] @ rows.x.T + (0 if rows.offset is None else rows.offset))

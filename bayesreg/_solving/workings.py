"""All that is derived from a solved model, each part when it is first asked for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesreg import __version__
from bayesreg._assessment.classical import information_criteria
from bayesreg._assessment.solved import Entrant, Maximum, Solved
from bayesreg._core.arrays import Floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import check_count
from bayesreg._display.cautions import Caution, coded
from bayesreg._solving import criteria
from bayesreg._solving.marginals import DRAWS, Marginals, Summariser
from bayesreg._solving.posterior import Posterior
from bayesreg._solving.predictions import predict, simulate
from bayesreg._validation.checks.stated_errors import with_stated_errors
from bayesreg._validation.claims.case import Case
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.claims.second_look import confirmed
from bayesreg._validation.pymc.interpreter import is_random
from bayesreg._validation.pymc.sampler import LARGEST_STORED
from bayesreg._validation.pymc.settings import quiet

LARGEST_DERIVED = 5000  # elements of a deterministic variable in the summary
_MOST_VALUES = 2 * 10**8
_CHECKED_LEVELS = np.array([0.025, 0.5, 0.975])
_NO_CLAIMS = dict.fromkeys(["posterior", "cov", "conditionals", "log_density"])


class Workings(Solved):
    """A posterior, with the level of its intervals and the new data that it was asked about."""

    def __init__(self, posterior: Posterior, level: float, seed: int, new_data: Any) -> None:
        self.posterior, self.level, self.seed, self.new_data = posterior, level, seed, new_data
        self.reading, self._conditional = posterior.conditional.reading, posterior.conditional
        self.summariser = Summariser(posterior, seed)
        named = [*self.reading.free, *self.reading.deterministics]
        graphs = dict(zip((v.name for v in named), self.reading.graphs(named), strict=True))
        graphs = {name: graph for name, graph in graphs.items() if not is_random([graph])}
        examples = self._conditional.program(list(graphs.values())).examples
        self.shapes = {
            name: example.shape
            for name, example in zip(graphs, examples, strict=True)
            if example.size > 0 and (name in self.reading.inputs or example.size <= LARGEST_DERIVED)
        }
        self.left_out = [v.name for v in named if v.name not in self.shapes]
        self._graphs = {name: graphs[name] for name in self.shapes}

    @cached_property
    @quiet()
    def marginals(self) -> dict[str, Marginals]:
        """The marginals of each variable's elements."""
        return {name: self.summariser.of(graph) for name, graph in self._graphs.items()}

    @quiet()
    def summary(self, level: float) -> pd.DataFrame:
        """Return the mean, the sd and an interval of every element."""
        ends = np.array([1 - level, 1 + level]) / 2
        rows = [[m.mean, np.sqrt(m.variance), *m.quantiles(ends)] for m in self.marginals.values()]
        labels = [
            x for name, shape in self.shapes.items() for x in self.reading.labels(name, shape)
        ]
        return pd.DataFrame(np.hstack(rows).T, labels, ["mean", "sd", "lower", "upper"])

    @property
    def n(self) -> int:
        """The number of observed values."""
        return sum(y.size for y in self.reading.responses.values())

    @cached_property
    @quiet()
    def maximum(self) -> Maximum:
        """The likelihood's maximum."""
        return criteria.maximum(self.reading)

    @property
    def bic(self) -> float:
        """NaN if the likelihood has no unique maximum."""
        if self.maximum.why_none:
            return np.nan
        return float(information_criteria(*self.maximum[:2], self.n)["bic"])

    @property
    def no_bic(self) -> list[str]:
        """A sentence on why there is no BIC, if there is none."""
        why = self.maximum.why_none
        return [f"There is no BIC, since {why}."] if why else []

    @property
    def cautions(self) -> list[Caution]:
        """Faults in the sampling, if there was any."""
        diagnostics = self.posterior.diagnostics
        problems = diagnostics.problems if diagnostics else []
        found = [Caution(f"The draws cannot be trusted. {p}", "poor-sampling") for p in problems]
        if np.isnan(self.posterior.log_evidence):
            found += coded(
                no_evidence="There is no evidence, since bridge sampling is not reliable on these "
                "draws. Reparameterise the model so that its posterior is nearer to a normal."
            )
        return found

    @quiet()
    def entrant(self) -> Entrant:
        """Return its part in a comparison."""
        reading, posterior = self.reading, self.posterior
        if not reading.responses:
            raise BayesregError(
                "A model with no observed variable cannot be compared, since its data are unknown. "
                "Write its likelihood with pm.CustomDist and observed=."
            )
        held = criteria.held_out(posterior, self.summariser)
        no_loo = [f"There is no leave-one-out, since {held.why_none}."] if held.why_none else []
        return Entrant(
            np.concatenate([y.ravel() for y in reading.responses.values()], dtype=float),
            criteria.masses(self._conditional),
            posterior.log_evidence, posterior.accuracy, criteria.constants(self._conditional),
            self.bic, held, [*self.no_bic, *no_loo], self.cautions,
        )  # fmt: skip

    @cached_property
    def predictions(self) -> dict[str, Distribution]:
        """Each observed variable's predictions at the new data, if there are any."""
        names = self.reading.responses if self.new_data is not None else ()
        return {name: self.predict(name, self.new_data) for name in names}

    @quiet()
    def predict(self, name: str, new_data: Mapping[str, Any]) -> Distribution:
        """Return the predictive distribution of an observed or a deterministic variable."""
        return predict(self.summariser, self.reading.with_data(new_data), name, self.level)

    @quiet()
    def datatree(self, draws: int, chains: int, seed: int) -> xr.DataTree:
        """Return draws of the variables, their log likelihood and their predictions."""
        reading, size = self.reading, self.n + sum(map(np.prod, self.shapes.values()))
        count = chains * check_count("draws", draws, 1, int(_MOST_VALUES // size // chains))
        conditional, rng = self._conditional, np.random.default_rng(seed)
        drawn = self.posterior.draw(count, rng)
        groups = {
            group: dict(zip(graphs, conditional.values([*graphs.values()], drawn), strict=True))
            for group, graphs in {
                "posterior": self._graphs,
                "log_likelihood": reading.likelihood,
            }.items()
        }
        with suppress(NotImplementedError):  # a custom distribution may have only a density
            groups["posterior_predictive"] = {
                name: simulate(conditional, reading, name, drawn, rng) for name in reading.responses
            }
        leading = {"chain": range(chains), "draw": range(draws)}
        with reading.restored():
            dataset, data = reading.sampler.dataset, reading.sampler.graphs.data()
            sets = {
                name: dataset(
                    {k: x.reshape(chains, draws, *x.shape[1:]) for k, x in own.items()}, **leading
                )
                for name, own in groups.items()
                if own
            }
            tree = xr.DataTree.from_dict(sets | {k: dataset(own) for k, own in data.items() if own})
        tree.attrs.update(
            inference_library="bayesreg",
            inference_library_version=__version__,
            accuracy=str(self.posterior.accuracy),
        )
        return tree

    @quiet()
    def check(self, draws: int, chains: int, seed: int) -> Validation:
        """Test the moments, quantiles, predictions and evidence against NUTS."""
        posterior, reading = self.posterior, self.reading
        own = {
            k: m
            for k, m in self.marginals.items()
            if k in reading.inputs or len(m.mean) <= LARGEST_STORED
        }

        def shaped(name: str, values: Floats) -> Floats:
            return values.reshape(self.shapes[name])

        claims = _NO_CLAIMS | {
            "mean": {k: shaped(k, m.mean) for k, m in own.items() if np.isfinite(m.variance).all()},
            "sd": {k: shaped(k, m.variance**0.5) for k, m in own.items() if np.all(m.variance > 0)},
            "quantiles": {
                k: {
                    p: shaped(k, x)
                    for p, x in zip(_CHECKED_LEVELS, m.quantiles(_CHECKED_LEVELS), strict=True)
                }
                for k, m in own.items()
            },
            "predictive": {
                k: d for k, d in self.predictions.items() if d.accuracy.kind != "sampled"
            },
            "log_evidence": None if np.isnan(posterior.log_evidence) else posterior.log_evidence,
        }
        claims = {name: None if claim == {} else claim for name, claim in claims.items()}
        error, worth = posterior.accuracy.error or 0.0, np.inf
        if posterior.diagnostics:
            worth = posterior.diagnostics.frame[["ess_bulk", "ess_tail"]].min(axis=None)
        elif any(m.drawn for m in own.values()):
            worth = DRAWS / 2
        moments = max(worth**-0.5, 3 * error)
        errors = {
            "moments": moments,
            "intervals": 3 * moments,
            "probabilities": 0,
            "log_evidence": error,
        }
        stated = {kind: replace(posterior.accuracy, error=x) for kind, x in errors.items()}

        def look(draws: int, seed: int) -> Validation:
            case = Case(reading.sampler, claims, None, self.new_data or {}, None)
            # Another seed than the solution's own, whose draws would agree with themselves.
            found = case.judge(
                "Check of the solution against PyMC", None, draws, chains, (seed + 1) % 2**32
            )
            found = extended(found, waive=["log evidence"])
            return with_stated_errors(found, stated) if moments > 1e-3 else found

        with reading.restored():
            return confirmed(look, draws, seed)

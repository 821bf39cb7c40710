"""The twin of some models, assembled from a likelihood, terms and a prior on the coefficients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.dependence import Varying
from bayesreg._data.design.design import Design
from bayesreg._validation.labels import row_labels
from bayesreg._validation.twins import effects
from bayesreg._validation.twins.coefficients import PRIORS, Coefficients
from bayesreg._validation.twins.likelihoods import LIKELIHOODS, Gaussian, Likelihood
from bayesreg._validation.twins.observations import (
    BLOCK,
    Batch,
    Given,
    Observations,
    Values,
    offset_of,
)
from bayesreg._validation.twins.proposals import NODES, Scales
from bayesreg._validation.twins.terms import TERMS, Term, report_shares, root_places
from bayesreg.priors import Anova, Independent, Prior
from bayesreg.priors._groups import GroupPrior

# The observations that stay in ``y`` if the rest can be compressed: in a check, for a user, and in
# an average.
_MOST_SEEN, _MOST_PUBLIC, _MOST_FOR_AVERAGE = 200, 10_000, 500
# The effects of terms, whose number the cost goes with as a cube: in a check, and for a user.
MOST_EFFECTS, _MOST_PUBLIC_EFFECTS = 160, 2000


@dataclass(frozen=True, eq=False)
class Assembly:
    """The models of one design and prior, in PyMC. A model is a row of K booleans: its columns.

    ``public`` says that the model goes to a user, who wants every row in ``y``.
    """

    design: Design
    prior: Prior
    group_prior: GroupPrior
    public: bool = False

    @cached_property
    def likelihood(self) -> Likelihood:
        """The fragment for the response."""
        categories = tuple(self.design.encoder.outcome.levels or ())
        return self._law(self.design.rows, isinstance(self.prior, Independent), categories)

    @property
    def _law(self) -> type[Likelihood]:
        encoder = self.design.encoder
        name = "binomial" if encoder.classes else getattr(encoder.schema.family, "name", "gaussian")
        return _look_up(LIKELIHOODS, name, f"The family {name}")

    @cached_property
    def terms(self) -> list[Term]:
        """The fragments for the terms, with the largest group term first."""
        dependence = self.design.encoder.dependence
        prior = self.prior if isinstance(self.prior, Anova) else self.group_prior
        found = [
            _look_up(TERMS, getattr(term, "kind", type(term)), term.code)(self.design, j, prior)
            for j, term in enumerate(dependence.terms if dependence else ())
        ]
        return sorted(found, key=lambda term: -term.separable)

    @cached_property
    def _fragment(self) -> type[Coefficients]:
        return _look_up(PRIORS, type(self.prior), f"The prior {self.prior.name}")

    @cached_property
    def coefficients(self) -> Coefficients:
        """The fragment for the prior on the coefficients and σ."""
        controls = self.term_columns(flat=True) * self.weight[:, None]
        return self._fragment(self.design, self.prior, self.likelihood, controls)

    @cached_property
    def weight(self) -> Floats:
        """The root of each row's weight in the working problem."""
        return np.sqrt(self.design.rows.counts * self.likelihood.working.precision)

    def term_columns(self, flat: bool = False) -> Floats:
        """Return the columns of all the terms' effects, or of those that are ``flat``."""
        most = _MOST_PUBLIC_EFFECTS if self.public else MOST_EFFECTS
        if count_effects(self.design) > most:
            raise BayesregError(
                f"This PyMC twin is limited to {most:,} effects of groups, smooths and controls. "
                "Fit fewer groups or knots, or take exact draws with to_datatree."
            )
        n, chosen = len(self.design.rows), [term for term in self.terms if term.flat or not flat]
        return np.hstack([np.empty((n, 0)), *(term.columns.reshape(n, -1) for term in chosen)])

    @property
    def orthogonal(self) -> bool:
        """Whether the effects can be declared one by one, with no factorisation in the graph."""
        return self._fragment.orthogonal and not self.terms

    @property
    def gaussian(self) -> bool:
        """Whether the noise is Gaussian, and no response is censored."""
        return self._law is Gaussian and not self.design.encoder.outcome.expression.censoring

    @property
    def linear(self) -> bool:
        """Whether it is a Gaussian linear model, whose rows can be compressed."""
        return self.orthogonal and self.gaussian

    def observations(self, most_seen: int) -> Observations:
        """Return the working problem, with some of its rows one by one."""
        rows = self.likelihood.working
        if not self.linear:
            rows = replace(rows, weights=rows.counts * rows.precision, frequencies=None)
        return Observations.of(rows, most_seen if self.linear or not most_seen else len(rows))

    @cached_property
    def data(self) -> Observations:
        """The rows of a single model."""
        return self.observations(_MOST_PUBLIC if self.public else _MOST_SEEN)

    @cached_property
    def compressed(self) -> Observations:
        """The fewest rows that have the same sums of squares."""
        return self.observations(0)

    def blocks(self, columns: Bools, data: Observations) -> Iterator[Ints]:
        """Yield the positions of a few models at a time, all of one size and kind."""
        kinds = 2 * columns.sum(axis=1) + columns[:, 0]
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            step = max(1, BLOCK // ((kind // 2 + 2) * (NODES + len(data.y))))
            yield from np.split(alike, range(step, len(alike), step))

    def batch(self, data: Observations, columns: Bools, least: int = 0) -> Batch:
        """Lay out the models with these (m, K) columns."""
        return Batch.of(data, columns, self.design.encoder.has_intercept, least)

    def numbers(self, batch: Batch) -> tuple[Values, Floats, Floats]:
        """Return all that differs between m models, with their weighted columns and responses.

        η is ``baseline + basis @ effects`` in the rows that are seen. The compressed ones have
        ``other_basis`` and ``other_target``.
        """
        found, data, seen = self.coefficients.numbers(batch), batch.data, len(batch.data.seen)
        basis, target = batch.basis(found["loadings"]), batch.target(found["origin"])
        level = int(self.coefficients.flat_intercept and batch.has_intercept)
        rows = self.design.rows.take(data.seen)
        found["baseline"] = np.matvec(batch.take(rows.x), found["origin"]) + offset_of(rows)
        found["basis"] = basis[:, :seen] / data.ones[:seen, None]
        if not self.orthogonal:
            return found | self._joint_numbers(found["basis"][0], target[0], level), basis, target
        if self.linear and (data.n > seen or not self.public):  # a check has one graph for any n
            found |= {"other_basis": basis[:, seen:], "other_target": target[:, seen:]}
        if level:
            found["level_sd"] = np.full((len(basis), 1), 1 / np.linalg.norm(data.ones))
        if (basis := basis[..., level:]).size:
            found |= {"gain": np.linalg.norm(basis, axis=1), "along": np.vecmat(target, basis)}
        return found, basis, target

    def _joint_numbers(self, basis: Floats, target: Floats, level: int) -> Values:
        """Return what `effects.together` needs for one model."""
        whole, prior, terms = np.hstack([self.term_columns(), basis]), self.coefficients, self.terms
        weighted = np.vstack([whole.T * self.weight, target])
        found: dict[str, Any] = {"basis": whole}
        if any(term.changes_noise for term in terms):
            found["weighted"] = weighted
        else:
            if terms and terms[0].separable and basis.size:
                (_, size, levels), terms = terms[0].columns.shape, terms[1:]
                own, weighted = np.split(weighted, [size * levels])
                own = own.reshape(size, levels, -1)
                found["across"] = weighted @ own.mT
                found["within"] = np.vecdot(own[:, None], own)
            found["products"] = weighted @ weighted.T
        normal = [np.full(prod(term.columns.shape[1:]), not term.flat) for term in terms]
        found["normal"] = np.concatenate([*normal, np.zeros(len(basis.T))])
        if found["normal"].any():
            found["places"] = root_places(terms, len(basis.T))
        if (count := len(basis.T) - level) and not prior.flat:
            found["first_slope"] = len(found["normal"]) - count
            kind = "shared" if prior.follows_terms else "normal"
            slopes = np.arange(len(found["normal"])) >= found["first_slope"]
            found[kind] = found.get(kind, 0.0) + slopes
        return {name: np.asarray(value)[None] for name, value in found.items()}

    def varying(self, columns: Bools, data: Observations | None = None, least: int = 0) -> Values:
        """Return one model's own ``pm.Data``. Models with the same names have the same graph."""
        if self.orthogonal:  # an idle effect lets a model without slopes share the others' graph
            least = max(least, 1 if self.linear else 1 + self.coefficients.flat_intercept)
        found = self.numbers(self.batch(data or self.data, columns[None], least))[0]
        found |= {name: found[name][:, : columns.sum()] for name in ("origin", "loadings")}
        return {name: np.asarray(value[0]) for name, value in found.items()}

    def build(self, columns: Bools, data: Observations | None = None, least: int = 0) -> pm.Model:
        """Return the model with these columns, and with idle effects up to ``least``."""
        numbers, data = self.varying(columns, data, least), data or self.data
        with self._model(data, columns) as model:
            self._declare({name: pm.Data(name, value) for name, value in numbers.items()}, data)
        return model

    def build_average(self, columns: Bools, log_prior: Floats) -> pm.Model:
        """Return a model whose categorical variable ``model`` chooses among m models.

        Each has its own prior, since masking the full model's g-prior would give another.
        """
        if not self.orthogonal:
            raise BayesregError(
                "PyMC cannot move between models of this kind. Take one, such as best_model."
            )
        data, used = self.observations(_MOST_FOR_AVERAGE), columns.any(axis=0)
        batch, seen = self.batch(self.compressed, columns, least=2), len(data.seen)
        numbers, scatter = self.numbers(batch)[0], batch.take(np.eye(len(used))[used])
        numbers["origin"] = np.matvec(scatter, numbers["origin"])
        numbers["loadings"] = scatter @ numbers["loadings"]
        rows = self.design.rows.take(data.seen)
        with self._model(data, used) as model:
            chosen = pm.Categorical("model", logit_p=pm.Data("log_prior", log_prior))
            on_rows = ("baseline", "basis", "other_basis", "other_target")
            given = {n: pm.Data(n, each)[chosen] for n, each in numbers.items() if n not in on_rows}
            x, offset = pm.Data("x", rows.x[:, used]), pm.Data("offset", offset_of(rows))
            given |= {"baseline": offset + x @ given["origin"], "basis": x @ given["loadings"]}
            if data.n > seen:
                other = np.column_stack([data.x[:, used], data.y])[seen:]
                other += np.outer(data.ones[seen:], np.r_[data.x_mean[used], data.y_mean])
                x, y = pm.Data("other_x", other[:, :-1]), pm.Data("other_y", other[:, -1])
                given["other_basis"] = x @ given["loadings"]
                given["other_target"] = y - x @ given["origin"]
            self._declare(given, data)
        return model

    def _model(self, data: Observations, columns: Bools) -> pm.Model:
        names = np.array(self.design.encoder.names)[columns].tolist()
        labels = row_labels(self.design.rows.index[data.seen])
        return pm.Model(coords={"coefficient": names, "row": labels})

    def _declare(self, given: Given, data: Observations) -> None:
        """Add the hyperparameters, the effects and the response to the PyMC model."""
        prior, covariances = self.coefficients, [term.declare() for term in self.terms]
        sigma = pt.as_tensor(1.0)
        if self.likelihood.has_sigma:
            unit = prod((found.stretch for found in covariances), start=pm.Data("unit", prior.unit))
            sigma = prior.declare_sigma(unit, self.public)
        has_slopes = "gain" in given or "first_slope" in given
        scales = Scales(sigma, prior.declare_spread(given, sigma) if has_slopes else None)
        if self.orthogonal:
            left = every = effects.one_by_one(given, scales)
        else:
            left = every = effects.together(given, scales, covariances)
        for term, found in zip(self.terms, covariances, strict=True):
            _, size, levels = term.columns.shape
            count = pm.Data(f"count_{term.position}", np.int64(size * levels))
            term.report(found, left[:count].reshape((size, -1)), sigma)
            left = left[count:]
        coefficients = given["origin"] + given["loadings"] @ left
        pm.Deterministic("coefficients", coefficients, dims="coefficient")

        rows = self.design.rows.take(data.seen)
        observed = pm.Data("observed", self.likelihood.observed(rows))
        eta, scale = given["baseline"] + given["basis"] @ every, sigma
        if self.likelihood.has_sigma:
            scale = sigma * pm.Data("noise_ratio", rows.precision**-0.5)
            if isinstance(self.likelihood, Gaussian):
                report_shares(self.terms, scale[0])
        for noise in (found.noise for found in covariances if found.noise):
            eta, scale = noise(eta, scale, observed)
        law, arguments = self.likelihood.law(eta, scale, self.likelihood.declare())
        law("y", **arguments, observed=observed, dims="row")
        if "other_basis" in given:
            misfit = pt.sum(((given["other_target"] - given["other_basis"] @ every) / sigma) ** 2)
            log_scale = pm.Data("n_other", float(data.n - len(rows))) * pt.log(2 * np.pi * sigma**2)
            log_weight = pm.Data("other_log_weight", data.log_weight)
            pm.Potential("other_rows", (log_weight - log_scale - misfit) / 2)
        if not self.linear and (rows.frequencies is not None or rows.censoring is not None):
            # y has each row once, and keeps the uncensored law, which is what results predict.
            each = self.likelihood.log_densities((law, arguments), observed)
            counted = pm.logp(law.dist(**arguments), observed)
            pm.Potential("repeated_or_censored", pm.Data("counts", rows.counts) * each - counted)


def _look_up[T](fragments: Mapping[Any, T], key: Any, what: str) -> T:
    if key not in fragments:
        raise BayesregError(f"{what} has no PyMC twin. Write its model in PyMC, and use validate.")
    return fragments[key]


def count_effects(design: Design) -> int:
    """Return the number of effects of a design's groups and controls."""
    terms = design.encoder.dependence.terms if design.encoder.dependence else ()
    return sum(len(t.grouping) * len(t.names) for t in terms if isinstance(t, Varying))

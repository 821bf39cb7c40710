"""All the terms of one model: V = R + Σ Z Λ Λᵀ Zᵀ, the rows' covariance over σ²."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from operator import call
from typing import Self

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.quadrature import quantiles
from bayesreg._data.design.dependence import Placed, Scaling, Serial, Varying
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._models.integration.climbing import Axis, bounds
from bayesreg._models.terms.base import Quantity, Term
from bayesreg._models.terms.effects import KINDS, Effects
from bayesreg._models.terms.refusals import check_groups, check_series
from bayesreg._models.terms.series import Autoregression, Times
from bayesreg._models.terms.spread import Spread, log_scales

_MOST_HYPERPARAMETERS = 20  # beyond which importance sampling is no longer reliable


def placed(design: Design, rows: Rows) -> list[Placed]:
    """Return where rows stand under each of a design's terms."""
    if (dependence := design.encoder.dependence) is None:
        return []
    # Rows that were made by hand belong to no group, and have the controls at their baseline.
    places = dependence.unplaced(len(rows)) if rows.places is None else rows.places
    return list(dependence.split(places))


def times_of(found: list[Placed]) -> Times | None:
    """Return the rows' series and times, if there is an ``ar1``."""
    serial = (each for each in found if isinstance(each.term, Serial))
    return next((Times(s.codes, s.values[:, 0].astype(np.intp)) for s in serial), None)


@dataclass(frozen=True, eq=False)
class Covariance:
    """The terms of n rows, with the rows' (n,) precisions and frequencies.

    θ holds the hyperparameters of each of ``effects`` in turn, then those of ``spread``, and last
    that of ``serial``. ``has_sigma`` says whether the likelihood has a σ.
    """

    effects: tuple[Effects, ...]
    serial: Autoregression | None
    precision: Floats
    counts: Floats
    has_sigma: bool = True
    spread: Spread | None = None

    @classmethod
    def of(
        cls,
        design: Design,
        optional: Bools,
        log_density: Callable[[Floats], Floats],
        known_noise: bool,
    ) -> Self:
        """Return the terms that every formula has, with the ``optional`` ones that are marked.

        ``log_density`` is the prior on each λ.
        """
        rows, found = design.rows, placed(design, design.rows)
        if (dependence := design.encoder.dependence) is not None:
            has = np.ones(len(found), bool)
            has[dependence.optional] = optional
            found = [each for each, own in zip(found, has, strict=True) if own]
        effects = tuple(
            KINDS[term.kind](term, codes, z, log_density)
            for term, codes, z in found
            if isinstance(term, Varying)
        )
        serial = None
        if (times := times_of(found)) is not None and isinstance(last := found[-1].term, Serial):
            check_series(design, last, times)
            serial = Autoregression(last, times)
        has_sigma = design.encoder.schema.reducible
        spread = next((Spread(term, z) for term, _, z in found if isinstance(term, Scaling)), None)
        covariance = cls(effects, serial, rows.precision, rows.counts, has_sigma, spread)
        if (size := covariance.size) > _MOST_HYPERPARAMETERS:
            cause = f"The group terms have {size} sds and correlations"
            remedy = "Write (x || g) for (x | g), or use fewer slopes"
            if spread:
                cause = f"With {spread.code} there are {size} hyperparameters"
                remedy = "Give it fewer terms, or merge some levels"
            raise BayesregError(f"{cause}, and the limit is {_MOST_HYPERPARAMETERS}. {remedy}.")
        check_groups(design, found, known_noise or bool(np.ptp(rows.precision)) or bool(serial))
        return covariance

    @property
    def terms(self) -> tuple[Term, ...]:
        """Every term, in the order of θ."""
        return (*self.effects, *filter(None, [self.spread, self.serial]))

    @property
    def times(self) -> Times | None:
        """Each row's series and time, if there is an ``ar1``."""
        return None if self.serial is None else self.serial.times

    @cached_property
    def size(self) -> int:
        """The number of hyperparameters, d."""
        return sum(term.size for term in self.terms)

    @cached_property
    def _parts(self) -> list[slice]:
        ends = np.cumsum([0, *(term.size for term in self.terms)]).tolist()
        return list(map(slice, ends, ends[1:]))

    def spans(self) -> Iterator[tuple[Effects, slice]]:
        """Yield each term that has effects, with its part of θ."""
        return zip(self.effects, self._parts, strict=False)

    @cached_property
    def axes(self) -> list[Axis]:
        """The range of each hyperparameter."""
        return [axis for term in self.terms for axis in term.axes(self.precision * self.counts)]

    @cached_property
    def scales(self) -> list[int]:
        """The positions in θ of the log λ's."""
        return [part.start + j for term, part in self.spans() for j in range(term.n_scales)]

    def roots(self, theta: Floats) -> list[Floats]:
        """Return each term's (q, s, s) Λ."""
        return [term.root(theta[:, part]) for term, part in self.spans()]

    def log_scales(self, theta: Floats, z: Floats | None = None) -> Floats:
        """Return the (q, r) logs of what ``spread`` multiplies σ by, at some z or in the rows."""
        if self.spread is None:
            return np.zeros((len(theta), len(self.counts if z is None else z)))
        delta = theta[:, self._parts[len(self.effects)]]
        return log_scales(delta, self.spread.z if z is None else z)

    @cached_property
    def _log_priors(self) -> list[Callable[[Floats], Floats]]:
        return [each for term in self.terms for each in term.log_priors]

    def log_prior(self, theta: Floats) -> Floats:
        """Return the log prior density of (q, d) values of θ."""
        return sum(map(call, self._log_priors, theta.T), np.zeros(len(theta)))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return (count, d) prior draws of θ, within the range where the arithmetic holds."""
        theta = [quantiles(each, rng.random(count)) for each in self._log_priors]
        return np.clip(np.reshape(theta, (self.size, count)).T, *bounds(self.axes))

    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Return the θ of some draws, and the log prior density of their `quantities`."""
        found = [term.recover(draws, sigma) for term in self.terms]
        theta = np.hstack([np.zeros((len(sigma), 0)), *(own for own, _ in found)])
        return theta, sum((log for _, log in found), self.log_prior(theta))

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """What results report, by name, such as ``sd(g)``, ``icc(g)`` and ``rho``."""
        groups = [term for term in self.effects if not term.is_flat]
        # With slopes or weights, the share of a row's variance differs from row to row.
        alike = np.ptp(self.precision) == 0 and not any(term.source.inputs for term in groups)
        alike &= self.spread is None
        found = {}
        for term, part in zip(self.terms, self._parts, strict=True):
            for name, own in term.quantities().items():
                axis = None if own.axis is None else part.start + own.axis
                found[name] = own._replace(axis=axis, linked=partial(_on_part, own.linked, part))
                if own.kind == "groups" and alike and self.has_sigma:
                    share = partial(self._log_odds_of_share, part.start)
                    found[f"icc({own.label})"] = Quantity("icc", own.label, "logit", axis, share)
        return found

    def _log_odds_of_share(self, axis: int, theta: Floats) -> Floats:
        others = np.exp(2 * theta[:, [j for j in self.scales if j != axis]]).sum(axis=1)
        return 2 * theta[:, axis] - np.log(1 / self.precision[0] + others)

    def named(self, theta: Floats, sigma: Floats, effects: list[Floats]) -> dict[str, Floats]:
        """Return draws by name, given those of θ, σ and each term's (draws, s, levels) effects."""
        found = {name: each.values(theta, sigma) for name, each in self.quantities.items()}
        for term, own in zip(self.effects, effects, strict=True):
            found |= term.named_effects(own)
        return found

    def own(self, found: list[Placed]) -> list[Placed]:
        """Return where rows stand under these terms, given that under all a design's."""
        codes = {term.code for term in self.terms}
        return [each for each in found if each.term.code in codes]


def _on_part(function: Callable[[Floats], Floats], part: slice, theta: Floats) -> Floats:
    return function(theta[:, part])

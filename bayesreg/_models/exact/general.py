"""The general path for a Gaussian likelihood: whiten at each θ, condition, and mix over θ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from bayesreg._core.accuracy import MERGED, Accuracy
from bayesreg._core.arrays import Arrays, Bools, Floats, Ints
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.progress import duration, progress
from bayesreg._core.subsets import solve_models
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import counted
from bayesreg._models.coefficients.curves import Curve, IntegratedG, null_log_evidence
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.diagnostics.advice import repeated_measures
from bayesreg._models.exact.conflict import near_aliases
from bayesreg._models.exact.integral import Integral, Integrated
from bayesreg._models.exact.left_out import leave_out
from bayesreg._models.exact.mixed import COARSE, FINE, IN_BULK, Mixed, standing_in
from bayesreg._models.integration.grid import Grid
from bayesreg._models.method import KINDS_OF_NUMBER, MOST_SECONDS, Method, pass_seconds
from bayesreg._models.results import LeftOut, ModelScores, Slices
from bayesreg._models.solvers.aliasing import check_controls, check_rank, naming_aliases
from bayesreg._models.terms.cautions import about_terms, coded_controls

_MANY_TERMS = 6  # from which an average is a large one
_MOST_LEAVING_OUT = 300  # seconds, beyond which work is refused
_MOST_POINTS = 8192  # of a posterior, which is otherwise held on a few that stand in
_WORTH_SAYING = 1.5e-2  # an error in the log evidence


@dataclass(frozen=True, eq=False)
class OverHyperparameters(Method):
    """Given a few hyperparameters θ, each model is a linear one."""

    in_bulk: bool = False  # whether the models are those of a large average
    _integrals: dict[bytes, Integral] = field(default_factory=dict)
    _scores: dict[bytes, list[float]] = field(default_factory=dict)
    # For each integral so far: its error, its number of hyperparameters, and whether it is sampled.
    _errors: set[tuple[float, int, bool]] = field(default_factory=set)

    @property
    def negligible(self) -> float:  # type: ignore[override]
        """The probability of the models that a posterior may leave out."""
        return 1e-5 if self.in_bulk and self._dimension > 2 else 1e-9

    def with_effort(self, effort: Arrays) -> Self:
        """Return the method as an average uses it."""
        encoder = self.design.encoder
        large = len(encoder.terms) >= _MANY_TERMS and len(encoder.listed) == 1
        return self._bulk if large and not self.in_bulk else self

    @cached_property
    def _bulk(self) -> Self:
        return type(self)(self.parts, in_bulk=True)

    def _integral(self, optional: Bools) -> Integral:
        """Return the integral of the models that have some of the optional terms."""
        if (key := optional.tobytes()) not in self._integrals:
            if self.parts.coefficients.evidence_scale == "g":
                null_log_evidence(self.design.factor)  # refuses a constant response
            solver = self.parts.solver(optional)
            self._integrals[key] = Integral(solver, self.parts.coefficients, self.in_bulk)
        return self._integrals[key]

    @property
    def _main(self) -> Integral:
        """That of the first formula."""
        return self._integral(self.parts.formulas[0])

    @property
    def _largest(self) -> Ints:
        """The first formula's columns."""
        return np.flatnonzero(self.design.encoder.candidates[0])

    @property
    def _dimension(self) -> int:
        return self._main.dimension(self._largest)

    def _integrated(self, models: Bools) -> Iterator[tuple[Ints, Integrated]]:
        """Yield positions among models, with their integrals."""
        size, groups = len(self.design.encoder.names), []
        for alike, optional in self.parts.by_terms(models):
            integral, sizes = self._integral(optional), models[alike, :size].sum(axis=1)
            for k in np.unique(sizes)[::-1]:
                rows = alike[sizes == k]
                columns = np.nonzero(models[rows, :size])[1].reshape(len(rows), k)
                groups.append((integral, rows, columns))
                for own in () if self._identified else columns:
                    self._check(integral, own)
        new = sum(not integral.knows(own) for integral, _, columns in groups for own in columns)
        if (seconds := self.seconds(new) if new else 0) > MOST_SECONDS:
            raise BayesregError(
                f"Integrating over {self._dimension} hyperparameters in {counted(new, 'model')} "
                f"would take about {duration(seconds)}. Use fewer terms or crossed effects, or "
                "(x || g) for (x | g). In an average, set max_size or always."
            )
        with progress("Integrating over the hyperparameters", len(models), seconds) as advance:
            for integral, rows, columns in groups:
                for some, found in integral.integrate(columns):
                    sampled = not isinstance(found.rule, Grid)
                    self._errors.add((found.errors.max(), len(found.rule.axes), sampled))
                    yield rows[some], found
                    advance(len(some))

    def _check(self, integral: Integral, columns: Ints) -> None:
        """Refuse a model whose coefficients the data and the prior leave undetermined."""
        design, coefficients = self.design, self.parts.coefficients
        if not coefficients.needs_full_rank:
            if integral.rows < 1:
                check_controls(design, integral.solver, columns)
            return
        intercept = design.encoder.has_intercept and 0 in columns
        with naming_aliases(design):
            fit = solve_models(design.factor, columns[None], intercept)
        if integral.solver.n_controls:
            check_controls(design, integral.solver, columns)
        elif fit.rss[0] == 0:
            raise NoPosteriorError(
                f"The terms fit {design.encoder.response} exactly, so the posterior of σ does not "
                f"exist under the prior {coefficients.prior.name}. Use fewer terms, or the prior "
                "nig." + repeated_measures(design)
            )

    @cached_property
    def _identified(self) -> bool:
        """Whether all the columns together are determined, and so every subset of them."""
        main = self._main
        try:
            self._check(main, np.arange(len(self.design.encoder.names)))
        except NoPosteriorError:
            return False
        return True

    def check_identified(self) -> None:
        """Refuse columns that the data cannot tell apart."""
        if self.parts.coefficients.needs_full_rank:
            check_rank(self.design)
        self._check(self._main, self._largest)

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Mixed]]:
        """Yield positions among the models, with their posteriors."""
        for rows, found in self._integrated(columns):
            q, k = len(found.significant()[0]), found.columns.shape[1]
            most = IN_BULK if self.in_bulk else FINE
            whole = not self.in_bulk and q <= _MOST_POINTS and q * k**2 <= 4 * ROOMY
            for some in blocks(len(rows), (q if whole else most) * k * columns.shape[1], 4 * ROOMY):
                own = found.take(some)
                yield rows[some], Mixed(own, *standing_in(own, None if whole else most))

    def score(self, columns: Bools) -> ModelScores:
        """Score m models. The likelihood is maximised over the hyperparameters too."""
        keys, known = [model.tobytes() for model in columns], self._scores
        new = np.flatnonzero([key not in known for key in keys])
        for rows, found in self._integrated(columns[new]):
            likelihood = (integral := found.integral).max_log_likelihood(found)
            count = found.columns.shape[1] + integral.solver.n_controls + integral.size + 1
            for row, *values in zip(new[rows], found.log_evidence, likelihood, strict=True):
                known[keys[row]] = [*values, count]
        return ModelScores(*np.array([known[key] for key in keys]).reshape(-1, 3).T)

    @property
    def accuracies(self) -> Mapping[str, Accuracy]:
        """How each kind of number is obtained, with the worst error so far."""
        if not self._errors:
            list(self._integrated(self.design.encoder.listed[:1]))
        error, size, sampled = (max(each) for each in zip(*self._errors, strict=True))
        coefficients, over = self.parts.coefficients, []
        if size:
            over.append(f"{size} hyperparameters" if size > 1 else "1 hyperparameter")
        if isinstance(coefficients, GCoefficients) and isinstance(coefficients.curve, IntegratedG):
            over.append("g")
        method = f"quadrature over {' and '.join(over)}" if over else "closed form"
        if sampled:
            way = Accuracy("sampled", f"quasi-Monte Carlo over {over[0]}; in log evidence", error)
        elif error < 1e-6:
            way = Accuracy("exact", method)
        else:
            way = Accuracy("approximate", f"{method}; in log evidence", error)
        # With several hyperparameters there are so many components that similar ones merge.
        merged = size > 1 and not sampled
        return dict.fromkeys(KINDS_OF_NUMBER, way) | {"intervals": MERGED if merged else way}

    @property
    def most_refitted(self) -> int:
        """A minute's worth or, if each needs a rule of its own, at most an hour's."""
        return max(1, min(2**14, int(MOST_SECONDS / (self.seconds(2) - self.seconds(1)) / 2)))

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models."""
        integral = self._main
        points, cost = integral.plan(self._dimension).points, 1e-9 * integral.cost
        # Finding a rule takes about as many points again as it has.
        rule, each = 0.02 + 2 * points * cost, 1e-3 + points * (cost - 1e-9 * integral.solving)
        rules = models**0.4 if integral.shares_rules(self._largest) else models
        return 10 * pass_seconds(self.design) + rules * rule + models * each

    def _curve(self) -> Curve | None:
        """Return every slice's curve, under the g family and if all the columns can be fitted."""
        coefficients = self.parts.coefficients
        if isinstance(coefficients, GCoefficients) and self._identified:
            return coefficients.curve_for(self._main.rows)
        return None

    def slices(self) -> Slices | None:
        """Return a linear problem for each point of a grid."""
        integral, size = self._main, len(self.design.encoder.names)
        if (curve := self._curve()) is None or integral.size > 2:
            return None
        rule, used = integral.covering(np.arange(size))
        if not isinstance(rule, Grid):
            return None

        def error(log_evidence: Floats) -> float:
            log_f = np.full((1, len(rule.points)), -np.inf)
            log_f[0, used] = log_evidence
            return float(rule.faults(log_f, tilted=False).sum())

        data, volume = integral.reduce(rule.points[used]), rule.log_volume[used]
        factors = [data.factor(i) for i in range(len(used))]
        theta, plain = rule.points[used], integral.solver.uncontrolled
        scale = volume + integral.covariance.log_prior(theta) - plain.whiten(theta)[1] / 2
        return Slices(curve, factors, volume, scale, error)

    def typical_curve(self) -> tuple[Factor, Curve] | None:
        """Return the slice at the most probable hyperparameters of the largest model."""
        if (curve := self._curve()) is None:
            return None
        ((_, found),) = self._integrated(self.design.encoder.listed[:1])
        return found.integral.reduce(found.peaks).factor(0), curve

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, its own group and its neighbours in time included.

        Ever more points stand in for a rule's, until two such sets agree on a row.
        """
        n, solver = self.design.summary.n_rows, self._main.solver
        sizes = [COARSE, IN_BULK, FINE] if self.in_bulk else [FINE // 3, FINE]
        each = 500 + solver.n_crossed**2 / 4  # nanoseconds for one row at one point
        if (seconds := 1e-9 * len(columns) * n * sum(sizes[:2]) * each) > _MOST_LEAVING_OUT:
            raise BayesregError(
                "With so many rows, models and group effects it would take about "
                f"{duration(seconds)}. Use folds."
            )
        integrals, todo = list(self._integrated(columns)), np.arange(n)
        d = max(len(found.rule.axes) for _, found in integrals)
        sampled = self.accuracies["log_evidence"].kind == "sampled"
        error, values = 3e-2 if d > 6 else 1e-2 if sampled else 1e-3, np.full((5, n), np.nan)
        for most in [None] if d < 2 else [*sizes, None]:
            before = values[3, todo]
            values[:, todo] = leave_out(self.design.rows, todo, integrals, log_prior, most)
            if not len(todo := todo[~(np.abs(values[3, todo] - before) < error)]):
                break
        method = "the full posterior's nodes, reweighted; in log density"
        way = Accuracy("sampled" if sampled else "approximate", method, error)
        residual, leverage, missed, log_density, fitted = values
        return LeftOut(residual, leverage, missed, log_density, way, fitted_density=fitted)

    def cautions(self, posterior: Components | None) -> list[Caution]:
        """Say what the data leave to the priors, and whether the integral fell short."""
        found = near_aliases(self.design) + coded_controls(self.design)
        if not isinstance(posterior, Mixed):
            return found
        own = posterior.covariance, posterior.theta, posterior.shares[0], posterior.order_of
        found += about_terms(self.design, self.parts.coefficients.prior, *own)
        if (error := posterior.integrated.errors[0]) > _WORTH_SAYING:
            text = f"The integral over the hyperparameters has an error of about {error:.1%}."
            found.append(Caution(f"{text} Fewer group terms would give a smaller one.", "integral"))
        return found

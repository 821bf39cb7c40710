"""The general path for a Gaussian likelihood: whiten at each θ, condition, and mix over θ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayesreg._core.accuracy import MERGED, Accuracy
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import Factor
from bayesreg._core.shapes import StudentT
from bayesreg._core.subsets import solve_models
from bayesreg._data.design.dependence import Serial
from bayesreg._display.cautions import Caution
from bayesreg._models.coefficients.anova import AnovaCoefficients
from bayesreg._models.coefficients.curves import Curve, IntegratedG, null_log_evidence
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.diagnostics.advice import repeated_measures
from bayesreg._models.exact.conflict import near_aliases
from bayesreg._models.exact.integral import Integral, Integrated
from bayesreg._models.exact.mixed import Mixed
from bayesreg._models.integration.grid import Grid
from bayesreg._models.method import KINDS_OF_NUMBER, Method, pass_seconds
from bayesreg._models.posterior.leave_one_out import RowMeans, omit
from bayesreg._models.results import LeftOut, ModelScores, Slices
from bayesreg._models.solvers.aliasing import check_controls, check_rank, naming_aliases
from bayesreg._models.solvers.effects import Combinations, noise_left
from bayesreg._models.terms import cautions

_MOST_LEFT_OUT = 2e4  # rows, times the seconds that one fit takes
_BATCH = 4_000_000  # numbers in the covariance roots of models that are conditioned together
_WORKING = 1_000_000  # numbers in a working array
_WORTH_SAYING = 1e-2  # an error in the log evidence


@dataclass(frozen=True, eq=False)
class OverHyperparameters(Method):
    """Given a few hyperparameters θ, each model is a linear one."""

    _integrals: dict[bytes, Integral] = field(default_factory=dict)
    _scores: dict[bytes, list[float]] = field(default_factory=dict)
    # For each integral so far: its error, its number of hyperparameters, and whether it is sampled.
    _errors: set[tuple[float, int, bool]] = field(default_factory=set)

    negligible = 1e-9

    def _integral(self, optional: Bools) -> Integral:
        """Return the integral of the models that have some of the optional terms."""
        if (key := optional.tobytes()) not in self._integrals:
            if self.parts.coefficients.evidence_scale == "g":
                null_log_evidence(self.design.factor)  # refuses a constant response
            self._integrals[key] = Integral(self.parts.solver(optional), self.parts.coefficients)
        return self._integrals[key]

    @property
    def _main(self) -> Integral:
        """That of the first formula."""
        return self._integral(self.parts.formulas[0])

    def _integrated(self, models: Bools) -> Iterator[tuple[Ints, Integral, Integrated]]:
        """Yield positions among models, with their equations and their integrals."""
        size = len(self.design.encoder.names)
        for alike, optional in self.parts.by_terms(models):
            integral, sizes = self._integral(optional), models[alike, :size].sum(axis=1)
            for k in np.unique(sizes)[::-1]:
                rows = alike[sizes == k]
                columns = np.nonzero(models[rows, :size])[1].reshape(len(rows), k)
                for own in () if self._identified else columns:
                    self._check(integral, own)
                for some, found in integral.integrate(columns):
                    rule = found.nodes.rule
                    self._errors.add(
                        (found.errors.max(), len(rule.axes), not isinstance(rule, Grid))
                    )
                    yield rows[some], integral, found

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
        self._check(self._main, np.flatnonzero(self.design.encoder.candidates[0]))

    def condition(self, columns: Bools) -> Iterator[tuple[Ints, Mixed]]:
        """Yield positions among the models, with their posteriors."""
        for rows, integral, found in self._integrated(columns):
            each = found.log_f.shape[1] * found.columns.shape[1] * (columns.shape[1] + 1)
            pieces = min(len(rows), 1 + len(rows) * each // _BATCH)
            for some in np.array_split(np.arange(len(rows)), pieces):
                yield rows[some], Mixed.of(integral, found.take(some))

    def score(self, columns: Bools) -> ModelScores:
        """Score m models. The likelihood is maximised over the hyperparameters too."""
        keys, known = [model.tobytes() for model in columns], self._scores
        new = np.flatnonzero([key not in known for key in keys])
        for rows, integral, found in self._integrated(columns[new]):
            likelihood = integral.max_log_likelihood(found, self.design.summary.n)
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
        """About a minute's worth."""
        return 2**14

    def seconds(self, models: int) -> float:
        """Return roughly the time to fit some models."""
        integral, coefficients = self._main, self.parts.coefficients
        own = int(coefficients.varies_sigma)
        if isinstance(coefficients, AnovaCoefficients):
            own = len(self.design.encoder.terms)
        nodes = min(40 ** (integral.size + own), 20_000)
        rules = models if own or integral.size > 3 else 1
        each = 0.02 + 2e-9 * min(nodes * integral.solver.cost, 1e10)
        return 10 * pass_seconds(self.design) + rules * each + models * nodes * 2e-5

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
        nodes, used = integral.covering(np.arange(size))
        if not isinstance(rule := nodes.rule, Grid):
            return None

        def error(log_evidence: Floats) -> float:
            log_f = np.full((1, len(rule.points)), -np.inf)
            log_f[0, used] = log_evidence
            return float(rule.faults(log_f, tilted=False).sum())

        factors, volume = [nodes.data.factor(i) for i in used], rule.log_volume[used]
        scale = volume - integral.log_det(rule.points[used]) / 2
        return Slices(curve, factors, volume, scale, error)

    def typical_curve(self) -> tuple[Factor, Curve] | None:
        """Return the slice at the most probable hyperparameters of the largest model."""
        if (curve := self._curve()) is None:
            return None
        ((_, _, found),) = self._integrated(self.design.encoder.listed[:1])
        return found.nodes.data.factor(int(found.log_f.argmax())), curve

    def leave_one_out(self, columns: Bools, log_prior: Floats) -> LeftOut:
        """Predict each row from the others, its own group and its neighbours in time included."""
        rows, n = self.design.rows, self.design.summary.n_rows
        if (
            self.seconds(len(columns)) * n * (1 + self._main.solver.n_crossed / 100)
            > _MOST_LEFT_OUT
        ):
            raise BayesregError(
                "With so many rows, models and group effects it would be slow. Use folds."
            )
        sums, within = RowMeans(n), np.full(n, -np.inf)
        for chosen, whole in self.condition(columns):
            part, solver = whole.thinned(24), whole.integral.solver
            terms, log_weight = part.covariance.effects, log_prior[chosen] + part.log_evidence
            codes, z, x = [t.codes for t in terms], [t.z for t in terms], solver.columns[:, :-1]
            times, spread = part.covariance.times, part.covariance.spread
            scaling = None if spread is None else spread.z
            every = Combinations(x, codes, z, 1 / rows.precision, times, True, scaling)
            for some in np.array_split(np.arange(n), min(n, 1 + n * part.weights.size // _WORKING)):
                loc, scale2 = part.expect(wanted := every.take(some))
                own = noise_left(solver, part.theta, wanted).T.repeat(part.stack.u.shape[1], axis=1)
                gap, own = rows.target[some, None, None] - loc, own[:, None]
                sums.add(some, log_weight, omit(part, gap, scale2 - own * part.noise, own))
                each = StudentT(part.df).logpdf(gap / np.sqrt(scale2)) - np.log(scale2) / 2
                density = logsumexp(each + log_weight[:, None], axis=(1, 2), b=part.weights)
                within[some] = np.logaddexp(within[some], density)
        way = self.accuracies["log_evidence"]
        if way.kind != "sampled":
            method = "the full posterior's nodes, reweighted; in log density"
            way = Accuracy("approximate", method, 1e-3)
        return sums.result(way)._replace(fitted_density=within - sums.log_mass)

    def cautions(self, posterior: Components | None) -> list[Caution]:
        """Say what the data leave to the priors, and whether the integral fell short."""
        found = near_aliases(self.design) + cautions.coded_controls(self.design)
        if not isinstance(posterior, Mixed):
            return found
        covariance, dependence = posterior.covariance, self.design.encoder.dependence
        found += cautions.few_groups(covariance, posterior.order_of)
        found += cautions.few_knots(covariance, posterior.theta, posterior.shares[0])
        if covariance.times is not None and dependence is not None:
            term, t = dependence.terms[-1], posterior.theta[:, -1]
            assert isinstance(term, Serial)
            found += cautions.serial(term, covariance.times, t, posterior.shares[0])
        if (error := posterior.integrated.errors[0]) > _WORTH_SAYING:
            text = f"The integral over the hyperparameters has an error of about {error:.1%}."
            found.append(Caution(f"{text} Fewer group terms would give a smaller one.", "integral"))
        return found

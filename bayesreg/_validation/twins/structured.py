"""Group effects, serial correlation, controls and the ANOVA prior, as a PyMC model.

PyMC samples every effect, sd, correlation and g. The unknowns that enter the mean are written as a
linear map of the free variable ``white``, chosen so that NUTS meets no funnel. Their prior, the
likelihood and the map's Jacobian are all stated outright, so a poor map could only slow it down.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bayesreg import priors
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED
from bayesreg._data.dependence import Placed, Serial, Varying
from bayesreg._data.design import Design
from bayesreg._data.rows import Rows
from bayesreg._models.structured.models import StructuredModels
from bayesreg._validation.twins.base import Twin, Values, no_twin, row_labels
from bayesreg._validation.twins.independent import declared
from bayesreg._validation.twins.observations import Observations

_MOST_CHECKED, _MOST_PUBLIC = 80, 2000  # effects, whose number the cost goes with as a cube
_MOST_ROWS = 2000
_G_FAMILY = (priors.G, priors.ZellnerSiow, priors.HyperG, priors.HyperGN, priors.Robust)
_KNOWN = (
    *_G_FAMILY,
    priors.EmpiricalBayes,
    priors.Flat,
    priors.Normal,
    priors.NIG,
    priors.Anova,
    priors.Independent,
)


@dataclass(frozen=True, eq=False)
class _Part:
    """Unknowns that add ``basis`` to the rows and ``loadings`` to the coefficients.

    Each has the prior sd σ times its ``owner``'s scale, where -1 is flat.
    """

    basis: Floats
    loadings: Floats
    owner: Ints


def _count(design: Design) -> int:
    terms = design.encoder.dependence.terms if design.encoder.dependence else ()
    return sum(len(t.grouping) * len(t.names) for t in terms if isinstance(t, Varying))


def _indicators(term: Varying, codes: Ints, z: Floats) -> Floats:
    """Return the columns of a term's effects, the levels changing fastest."""
    member = codes[:, None] == np.arange(len(term.grouping))
    return np.hstack([member * column[:, None] for column in z.T])


def _independent(columns: Floats) -> Ints:
    """Return the columns that the earlier ones do not determine."""
    kept, span = list[int](), np.empty((len(columns), 0))
    for j, column in enumerate(columns.T):
        left = column - span @ (span.T @ column)
        left -= span @ (span.T @ left)
        if np.linalg.norm(left) > 1e-5 * np.linalg.norm(column):
            kept, span = [*kept, j], np.column_stack([span, left / np.linalg.norm(left)])
    return np.array(kept, np.intp)


def _named(name: str, value: Any, **options: Any) -> None:
    if "/" not in name:  # PyMC allows none
        pm.Deterministic(name, value, **options)


class StructuredTwin(Twin):
    """Its cost grows quickly with the effects, so a check of many takes some whole groups."""

    classes = (StructuredModels,)

    @cached_property
    def most_rows(self) -> float:  # type: ignore[override]
        """As many as hold few enough groups."""
        if (dependence := self.design.encoder.dependence) and dependence.optional.any():
            raise BayesregError(
                "These formulas differ in their group terms or ar1, so their average cannot be "
                "checked as a whole. Check best_model, or each fit by itself."
            )
        design, most = self.design, min(self.design.summary.n, _MOST_ROWS)
        while most > 20 and _count(design) > _MOST_CHECKED:
            design = self.design.sampled(most := most * 3 // 4, SEED)
        return most

    @cached_property
    def seen(self) -> Ints:
        """The row behind each element of ``y``."""
        rows = self.design.rows
        return np.repeat(np.arange(len(rows)), rows.counts.astype(np.intp))

    @cached_property
    def _declared(self) -> Values:
        """The numbers of the prior independent."""
        encoder, data = self.design.encoder, Observations.of(self.design.rows, 1)
        return declared(self.prior, data, encoder.names, encoder.has_intercept)

    def _terms(self, rows: Rows, columns: Bools) -> list[Placed]:
        if (dependence := self.design.encoder.dependence) is None:
            return []
        has, optional = ~dependence.optional, columns[len(self.design.encoder.names) :]
        has[dependence.optional] = optional
        return [each for each, own in zip(dependence.split(rows.places), has, strict=True) if own]

    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns and, after them, these optional terms."""
        if type(self.prior) not in _KNOWN:
            raise no_twin(self.prior)
        if _count(self.design) > (most := _MOST_PUBLIC if self.public else 2 * _MOST_CHECKED):
            raise BayesregError(
                f"This PyMC twin is limited to {most:,} effects of groups and controls. Fit fewer "
                "groups, or take exact draws with to_datatree."
            )
        rows, names = self.design.rows.take(self.seen), self.design.encoder.names
        terms, own = self._terms(rows, columns), np.flatnonzero(columns[: len(names)])
        varying = [(t, codes, z) for t, codes, z in terms if isinstance(t, Varying)]
        groups = [(t, codes, z * t.scale) for t, codes, z in varying if t.kind != "flat"]
        controls = sorted((each for each in varying if each[0].kind == "flat"), key=_largest_first)
        w = np.hstack([np.ones((len(rows), 1)), *(_indicators(*each) for each in controls)])
        kept = _independent(w)[1:]
        origin, flat, slopes, scales = self._coefficients(rows, own, w[:, kept])
        labels = {"coefficient": [names[j] for j in own], "row": row_labels(rows.index)}
        with pm.Model(coords=labels) as model:
            rho = 2 * pm.Beta("persistence", 2, 2) - 1 if len(varying) < len(terms) else None
            sigma = self._noise(rows, rho)
            roots = [self._root(term, x) for term, _, x in groups]
            z = [_indicators(*each) for each in groups]
            basis = pm.Data("basis", whole := np.hstack([flat.basis, *z, slopes.basis]))
            mixing = _mixing(flat.basis.shape[1], groups, roots, slopes.basis.shape[1])
            baseline = rows.x[:, own] @ origin + (0 if rows.offset is None else rows.offset)
            observed, baseline = pm.Data("observed", rows.y), pm.Data("baseline", baseline)
            noise = _Noise(rows, None if rho is None else terms[-1], rho)
            owners = [flat.owner, *(np.zeros(each.shape[1], np.intp) for each in z), slopes.owner]
            if type(self.prior) in (*_G_FAMILY, priors.EmpiricalBayes) and len(slopes.owner):
                g, spread = self._g(rows, flat, slopes), None
            else:
                g, spread = None, _anova_scales(scales) if len(scales) else None
            if isinstance(self.prior, priors.Independent):
                spread = 1 / sigma[None]  # so that the coefficients' prior does not scale with σ
            gram = noise.products(np.column_stack([whole, rows.target - rows.x[:, own] @ origin]))
            unknowns = mixing @ _unknowns(gram, mixing, np.concatenate(owners), sigma, g, spread)
            between = np.zeros((len(own), sum(each.shape[1] for each in z)))
            loadings = pm.Data("loadings", np.hstack([flat.loadings, between, slopes.loadings]))
            coefficients = pm.Data("origin", origin) + loadings @ unknowns
            pm.Deterministic("coefficients", coefficients, dims="coefficient")
            noise.observe(baseline + basis @ unknowns, sigma, observed, self.public)
            _report(groups, roots, unknowns[flat.basis.shape[1] :], sigma, rows)
            _report_controls(controls, kept - 1, unknowns)
        return model

    def _coefficients(
        self, rows: Rows, columns: Ints, w: Floats
    ) -> tuple[Floats, _Part, _Part, Floats]:
        """Return the coefficients' origin, the flat unknowns, the others, and any ANOVA scales."""
        prior: Any = self.prior
        x, k, share = rows.x[:, columns], len(columns), rows.precision / rows.precision.sum()
        origin, scales, size = np.zeros(k), np.empty(0), len(self.design.encoder.names)
        level = int(self.design.encoder.has_intercept and k > 0 and columns[0] == 0)
        centre = np.eye(k)[:, level:] - np.outer(np.eye(k, 1), level * share @ x[:, level:])
        if isinstance(prior, priors.Normal | priors.NIG):
            given: Any = vars(prior)
            level, origin = 0, np.broadcast_to(given["mean"], size)[columns].astype(float)
            spread = np.broadcast_to(given.get("sd") or given.get("scale") or 1.0, size)
            cov = np.diag(spread**2) if prior.cov is None else np.asarray(prior.cov)
            loadings = np.linalg.cholesky(cov[np.ix_(columns, columns)])
            loadings, owner = loadings / vars(prior).get("sigma", 1.0), np.zeros(k, np.intp)
        elif isinstance(prior, priors.Independent):
            given = self._declared
            loadings = np.eye(k) - np.outer(np.eye(k, 1), given["centre"][columns])
            level, origin, owner = 0, loadings @ given["mean"][columns], np.ones(k, np.intp)
            loadings = loadings * given["sd"][columns]
        elif isinstance(prior, priors.Anova):
            loadings, owner, scales = self._anova(rows, columns, centre)
        else:
            loadings = centre @ np.linalg.inv(np.linalg.qr(x @ centre, mode="r"))
            owner = np.full(k - level, -1 if isinstance(prior, priors.Flat) else -2)
        origin[:level] = share @ rows.target
        flat_loadings = np.hstack([np.zeros((k, w.shape[1])), np.eye(k, level)])
        flat = _Part(np.hstack([w, x[:, :level]]), flat_loadings, np.full(w.shape[1] + level, -1))
        return origin, flat, _Part(x @ loadings, loadings, owner), scales

    def _anova(self, rows: Rows, columns: Ints, centre: Floats) -> tuple[Floats, Ints, Floats]:
        """Return the loadings of the standardised effects, each one's term, and the scales."""
        encoder, x, blocks = self.design.encoder, rows.x[:, columns], []
        used = [{part[0] for part in encoder.layout.recipes[j]} for j in columns]
        numeric = np.array([any(not encoder.inputs[c].levels for c in own) for own in used], bool)
        for term in np.unique(encoder.owner[columns][~numeric][1:]):
            contrasts = []
            for variable in (encoder.inputs[code] for code in encoder.layout.terms[term]):
                codes = variable.evaluate(self.design.kept(), encoder.functions)[self.seen]
                ones = np.ones((1, len(variable.levels or ())))
                contrasts.append(linalg.null_space(ones)[codes.astype(np.intp)])
            product = reduce(lambda a, b: linalg.khatri_rao(a.T, b.T).T, contrasts)
            blocks.append(np.zeros((len(columns), product.shape[1])))
            blocks[-1][~numeric] = np.linalg.lstsq(x[:, ~numeric], product)[0]
        scales = [self.prior.fixed] * len(blocks)
        if numeric.any():
            own = centre[:, numeric[1:]]
            root = np.linalg.qr(x @ own * np.sqrt(rows.precision)[:, None], mode="r")
            blocks.append(own @ np.linalg.inv(root) * np.sqrt(len(x)))
            scales.append(self.prior.continuous)
        owner = np.repeat(np.arange(len(blocks)) + 1, [block.shape[1] for block in blocks])
        return np.hstack([np.zeros((len(columns), 0)), *blocks]), owner, np.array(scales)

    def _noise(self, rows: Rows, rho: Any) -> Any:
        """Add the prior on σ, and return σ."""
        prior = self.prior
        if rho is not None:
            pm.Deterministic("rho", rho)
        if isinstance(prior, priors.Normal):
            return pm.Data("known_sigma", prior.sigma)
        unit = np.mean(rows.precision * (rows.target - rows.target.mean()) ** 2) or 1.0
        # Flat in log σ², so that p(σ²) = 1/σ². A series knows its innovations better than σ.
        variance = pm.Data("unit", unit) * pt.exp(pm.Flat("log_variance_ratio"))
        variance = variance if rho is None else variance / (1 - rho**2)
        if isinstance(prior, priors.NIG):
            law = pm.InverseGamma.dist(pm.Data("noise_a", prior.a), pm.Data("noise_b", prior.b))
            pm.Potential("noise_prior", pm.logp(law, variance) + pt.log(variance))
        if isinstance(prior, priors.Independent):
            law = pm.Exponential.dist(scale=pm.Data("noise_mean", float(self._declared["sigma"])))
            pm.Potential("noise_prior", pm.logp(law, pt.sqrt(variance)) + pt.log(variance / 4) / 2)
        return pm.Deterministic("sigma", pt.sqrt(variance))

    def _root(self, term: Varying, x: Floats) -> Any:
        """Add a group term's priors. Return the root of its covariance over σ², in x's units."""
        size, name = len(term.names), str(len(pm.modelcontext(None).free_RVs))
        if isinstance(self.prior, priors.Anova):
            scale = pm.Data(f"scale_{name}", self.prior.random)
            ratio = scale / pt.sqrt(pm.Gamma(f"group_mixing_{name}", 0.5, 0.5, shape=size))
        else:
            text = self.design.encoder.schema.group_prior or "half-cauchy(scale=1)"
            kind, scale = text.rstrip(")").split("(scale=")
            law = {"half-cauchy": pm.HalfCauchy, "half-normal": pm.HalfNormal}[kind]
            ratio = law(f"ratio_{name}", pm.Data(f"scale_{name}", float(scale)), shape=size)
        sd = np.where(term.layout.owner < 0, 1, x.std(axis=0, ddof=1))
        root = pt.eye(size)
        if term.kind == "correlated" and size == 2:
            r = pm.Uniform(f"pair_{name}", -1, 1)
            root = pt.stack([pt.as_tensor([1.0, 0.0]), pt.stack([r, pt.sqrt(1 - r**2)])])
        elif term.kind == "correlated" and size > 2:
            # A Wishart matrix on size + 1 degrees of freedom has uniform correlations.
            below = np.tril_indices(size, -1)
            lengths = pm.ChiSquared(f"lengths_{name}", size + 1 - np.arange(size))
            root = pt.diag(pt.sqrt(lengths))[below].set(
                pm.Normal(f"pairs_{name}", shape=len(below[0]))
            )
            root = root / pt.sqrt(pt.sum(root**2, axis=1, keepdims=True))
        return (ratio / pm.Data(f"spread_{name}", sd))[:, None] * root

    def _g(self, rows: Rows, flat: _Part, slopes: _Part) -> Any:
        """Add the prior on g, and return g."""
        prior, (n, k) = self.prior, slopes.basis.shape
        if isinstance(prior, priors.G):
            return pm.Data("fixed_g", float(prior.g or n))
        if isinstance(prior, priors.EmpiricalBayes):
            whole = np.column_stack([flat.basis, slopes.basis, rows.target])
            last = np.linalg.qr(whole * np.sqrt(rows.precision)[:, None], mode="r")[-k - 1 :, -1]
            ratio = np.mean(last[:-1] ** 2) / last[-1] ** 2 * (n + 1 - whole.shape[1])
            return pm.Data("fixed_g", max(ratio - 1, 1e-12))
        if isinstance(prior, priors.ZellnerSiow):
            g = pm.Data("g_top", n * prior.r**2) / pm.Gamma("mixing", 0.5, 0.5)
        else:
            # top / (g + shift) is Beta(shape, 1).
            laws: dict[type, tuple[float, float, float]] = {
                priors.HyperG: (vars(prior).get("a", 0) / 2 - 1, 1, 1),
                priors.HyperGN: (vars(prior).get("a", 0) / 2 - 1, n, n),
                priors.Robust: (0.5, (n + 1) / (k + 1), 1),
            }
            shape, top, shift = laws[type(prior)]
            mixing = pm.Beta("mixing", pm.Data("g_shape", float(shape)), 1)
            g = pm.Data("g_top", float(top)) / mixing - pm.Data("g_shift", float(shift))
        pm.Deterministic("shrinkage", g / (1 + g))
        return pm.Deterministic("g", g)


def _largest_first(control: tuple[Varying, Ints, Floats]) -> int:
    return -len(control[0].grouping)


def _anova_scales(scales: Floats) -> Any:
    """Add each term's g, for which scale² / g is χ² on one degree of freedom. Return the √g."""
    known = pm.Data("term_scales", scales)
    return known / pt.sqrt(pm.Gamma("term_mixing", 0.5, 0.5, shape=known.shape))


def _mixing(before: int, groups: list[Any], roots: list[Any], after: int) -> Any:
    """Return the matrix that gives independent unknowns the group terms' covariances."""
    blocks, entries, start = [np.eye(before, dtype=np.intp)], [pt.as_tensor([0.0, 1.0])], 2
    for (term, _, _), root in zip(groups, roots, strict=True):
        size = len(term.names)
        places = np.arange(start, start := start + size**2).reshape(size, size)
        blocks.append(np.kron(places, np.eye(len(term.grouping), dtype=np.intp)))
        entries.append(root.ravel())
    places = linalg.block_diag(*blocks, np.eye(after, dtype=np.intp)).astype(np.intp)
    return pt.concatenate(entries)[pm.Data("places", places)]


def _unknowns(gram: Any, mixing: Any, owner: Ints, sigma: Any, g: Any, spread: Any) -> Any:
    """Add the unknowns and their prior. An ``owner`` is -1 if flat, and -2 under the g-prior."""
    scales = pt.ones(1) if spread is None else pt.concatenate([pt.ones(1), spread])
    scale = scales[pm.Data("owner", np.maximum(owner, 0))]
    normal = pm.Data("normal", 1.0 * (owner >= 0))
    lower = pt.linalg.cholesky(mixing.T @ gram[:-1, :-1] @ mixing + pt.diag(normal / scale**2))
    shared = None if g is None else pm.Data("shared", 1.0 * (owner == -2))
    tight = lower if g is None else lower * pt.sqrt(1 + shared / g)
    centre = pt.linalg.solve_triangular(tight, mixing.T @ gram[:-1, -1], lower=True)
    white = pm.Flat("white", shape=normal.shape)
    unknowns = pt.linalg.solve_triangular(tight.T, centre + sigma * white, lower=False)
    pm.Potential("jacobian", pt.sum(pt.log(sigma / pt.diag(tight))))
    pm.Potential("effects_prior", normal @ pm.logp(pm.Normal.dist(0, sigma * scale), unknowns))
    if g is not None:
        # The slopes come last, so their block of the factor is a root of X̃ᵀX̃.
        density = pm.logp(pm.Normal.dist(0, sigma * pt.sqrt(g)), lower.T @ unknowns)
        pm.Potential("slopes_prior", shared @ (density + pt.log(pt.diag(lower))))
    return unknowns


class _Noise:
    """Each row's noise, given that of the row before it in its series."""

    def __init__(self, rows: Rows, serial: Placed | None, rho: Any) -> None:
        self.weight, self.serial = pm.Data("root_weight", np.sqrt(rows.precision)), serial
        if serial is None:
            return
        assert isinstance(serial.term, Serial)
        times, before, gaps = serial.values[:, 0], np.arange(len(rows)), np.zeros(len(rows))
        last: dict[int, int] = {}
        for row in np.argsort(times).tolist():
            before[row], last[serial.codes[row]] = last.get(serial.codes[row], row), row
            gaps[row] = times[row] - times[before[row]]
        self.before = pm.Data("before", before)
        sign = pt.where(rho < 0, pm.Data("parity", (-1.0) ** gaps), 1.0)
        size = pt.maximum(abs(rho), 1e-150) ** pm.Data("gaps", gaps)
        self.carried = pm.Data("follows", 1.0 * (gaps > 0)) * sign * size
        self.fresh = pt.sqrt(1 - self.carried**2)

    def products(self, columns: Floats) -> Any:
        """Return the sums of products of columns, once their rows are made independent."""
        columns = columns * self.weight.get_value()[:, None]
        if self.serial is None:
            return pm.Data("products", columns.T @ columns)
        given = pm.Data("weighted", columns)
        white = (given - self.carried[:, None] * given[self.before]) / self.fresh[:, None]
        return white.T @ white

    def observe(self, mean: Any, sigma: Any, observed: Any, public: bool) -> None:
        """Add the likelihood."""
        alone = given = mean, sigma / self.weight
        if self.serial is not None:
            left = ((observed - mean) * self.weight)[self.before] / self.weight
            given = mean + self.carried * left, alone[1] * self.fresh
        pm.Normal("y", *(given if public else alone), observed=observed, dims="row")
        if given is not alone and not public:
            # A check predicts each row afresh, so y is kept apart from the serial part.
            logs = [pm.logp(pm.Normal.dist(*each), observed) for each in (given, alone)]
            pm.Potential("serial", pt.sum(logs[0] - logs[1]))


def _report(groups: list[Any], roots: list[Any], effects: Any, sigma: Any, rows: Rows) -> None:
    """Name the group sds, their correlations and shares, and the effects."""
    total = pm.Data("noise_share", 1 / rows.precision[0]) + sum(pt.sum(r**2) for r in roots)
    for (term, _, _), root in zip(groups, roots, strict=True):
        covariance, count, labels = root @ root.T, len(term.grouping), term.layout.names
        for a, name in enumerate(term.names):
            _named(f"sd({name})", sigma * pt.sqrt(covariance[a, a]))
            if not any(other.inputs for other, _, _ in groups):
                _named(f"icc({name})", covariance[a, a] / total)
            _named(f"effects({name})", effects[:count])
            effects = effects[count:]
            for b in range(a * (term.kind == "correlated")):
                value = covariance[a, b] / pt.sqrt(covariance[a, a] * covariance[b, b])
                _named(f"correlation({labels[b]}, {labels[a]} | {term.grouping.name})", value)


def _report_controls(controls: list[Any], kept: Ints, unknowns: Any) -> None:
    """Name the controls' effects. One that the others determine is zero."""
    sizes = [(name, len(term.grouping)) for term, _, _ in controls for name in term.names]
    effects = pt.zeros(sum(count for _, count in sizes))[kept].set(unknowns[: len(kept)])
    for name, count in sizes:
        _named(f"effects({name})", effects[:count])
        effects = effects[count:]

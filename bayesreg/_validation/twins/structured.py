"""Group effects, serial correlation, controls and the ANOVA prior, as a PyMC model.

PyMC samples every effect, sd, correlation and g. The unknowns that enter the mean are written as a
linear map of the free variable ``white``, chosen so that NUTS meets no funnel. Their prior, the
likelihood and the map's Jacobian are all stated outright, so a poor map could only slow it down.
"""

from collections.abc import Mapping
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
from bayesreg._models.interface import ModelScores
from bayesreg._models.structured.models import StructuredModels
from bayesreg._validation.twins.base import Proposed, Twin, Values, no_twin, row_labels
from bayesreg._validation.twins.independent import declared
from bayesreg._validation.twins.maxima import Profile
from bayesreg._validation.twins.observations import Observations

_MOST_CHECKED, _MOST_PUBLIC = 80, 2000  # effects, whose number the cost goes with as a cube
_MOST_ROWS = 2000
_MOST_MAXIMISED = 256  # models, where each likelihood needs a search
_SLASH = "\N{DIVISION SLASH}"  # since PyMC allows no "/" in a name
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

    Each has the prior sd σ times its ``owner``'s scale, where -1 is flat and -2 is g's.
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


def _named(name: str, value: Any) -> None:
    pm.Deterministic(name.replace("/", _SLASH), value)


class StructuredTwin(Twin):
    """Its cost grows quickly with the effects, so a check of many takes some whole groups."""

    classes = (StructuredModels,)
    most_models = 400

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

    @cached_property
    def _rows(self) -> Rows:
        return self.design.rows.take(self.seen)

    @cached_property
    def _layouts(self) -> dict[bytes, "_Layout"]:
        return {}

    def _layout(self, columns: Bools) -> "_Layout":
        """Return what the models with the same group terms and ``ar1`` share."""
        if (key := columns[len(self.design.encoder.names) :].tobytes()) not in self._layouts:
            self._layouts[key] = _Layout.of(self._terms(self._rows, columns), len(self._rows))
        return self._layouts[key]

    def varying(self, columns: Bools) -> Values:
        """Return the data that depend on the columns."""
        if type(self.prior) not in _KNOWN:
            raise no_twin(self.prior)
        if _count(self.design) > (most := _MOST_PUBLIC if self.public else 2 * _MOST_CHECKED):
            raise BayesregError(
                f"This PyMC twin is limited to {most:,} effects of groups and controls. Fit fewer "
                "groups, or take exact draws with to_datatree."
            )
        rows, layout = self._rows, self._layout(columns)
        own, z = np.flatnonzero(columns[: len(self.design.encoder.names)]), layout.z
        origin, flat, slopes, scales = self._coefficients(rows, own, layout.w)
        whole, fitted = np.hstack([flat.basis, z, slopes.basis]), rows.x[:, own] @ origin
        weighted = np.column_stack([whole, rows.target - fitted]) * np.sqrt(rows.precision)[:, None]
        owner = np.r_[flat.owner, np.zeros(z.shape[1], np.intp), slopes.owner]
        found: dict[str, Any] = {
            "basis": whole,
            "baseline": fitted + (0 if rows.offset is None else rows.offset),
            "origin": origin,
            "loadings": np.hstack([flat.loadings, np.zeros((len(own), len(z.T))), slopes.loadings]),
            "places": _places(flat.basis.shape[1], layout.groups, slopes.basis.shape[1]),
            "first_effect": flat.basis.shape[1],
            "owner": np.maximum(owner, 0),
            "normal": 1.0 * (owner >= 0),
        }
        found |= {"weighted": weighted} if layout.serial else {"products": weighted.T @ weighted}
        if type(self.prior) in (*_G_FAMILY, priors.EmpiricalBayes) and len(slopes.owner):
            found |= {"shared": 1.0 * (owner == -2)} | self._of_g(rows, flat, slopes)
        elif len(scales):
            found["term_scales"] = scales
        return {name: np.asarray(value) for name, value in found.items()}

    def build(self, columns: Bools) -> pm.Model:
        """Return the model with these columns and, after them, these optional terms."""
        numbers, layout = self.varying(columns), self._layout(columns)
        rows, names = self._rows, np.array(self.design.encoder.names)
        labels = {"coefficient": names[columns[: len(names)]].tolist()}
        with pm.Model(coords=labels | {"row": row_labels(rows.index)}) as model:
            given = {name: pm.Data(name, value) for name, value in numbers.items()}
            rho = 2 * pm.Beta("persistence", 2, 2) - 1 if layout.serial else None
            sigma = self._noise(rows, rho)
            roots = [self._root(term, x) for term, _, x in layout.groups]
            entries = [pt.as_tensor([0.0, 1.0]), *(root.ravel() for root in roots)]
            mixing = pt.concatenate(entries)[given["places"]]
            noise = _Noise(rows, layout.serial, rho)
            g = self._g(given) if "shared" in given else None
            spread = _anova_scales(given["term_scales"]) if "term_scales" in given else None
            if isinstance(self.prior, priors.Independent):
                spread = 1 / sigma[None]  # so that the coefficients' prior does not scale with σ
            unknowns = mixing @ _unknowns(noise.products(given), mixing, given, sigma, g, spread)
            coefficients = given["origin"] + given["loadings"] @ unknowns
            pm.Deterministic("coefficients", coefficients, dims="coefficient")
            mean = given["baseline"] + given["basis"] @ unknowns
            noise.observe(mean, sigma, pm.Data("observed", rows.y), self.public)
            _report(layout.groups, roots, unknowns[given["first_effect"] :], sigma, rows)
            _report_controls(layout.controls, layout.kept - 1, unknowns)
        return model

    def propose(self, columns: Bools, models: Ints, rng: np.random.Generator) -> Proposed | None:
        """Return draws under the names that the results use, with σ even if it is known."""
        if (found := super().propose(columns, models, rng)) is None:
            return None
        values = {name.replace(_SLASH, "/"): each for name, each in found.values.items()}
        if isinstance(self.prior, priors.Normal):
            values["sigma"] = np.full(len(models), self.prior.sigma)
        return found._replace(values=values)

    def score(self, columns: Bools, rng: np.random.Generator) -> ModelScores | None:
        """Return each model's greatest likelihood, or NaN where it may have none."""
        rows, layout = self._rows, self._layout(columns[0])
        if len(columns) > _MOST_MAXIMISED * (1 if layout.groups or layout.serial else 64):
            return None
        flat, size = layout.w.shape[1], rows.x.shape[1]
        whole = np.column_stack([layout.z, layout.w, rows.x, rows.target])
        if self.design.encoder.has_intercept and columns[:, 0].all():
            whole[:, -size:] -= whole[:, -size:].mean(axis=0)
        blocks = [
            (len(t.names), len(t.grouping), t.kind == "correlated") for t, *_ in layout.groups
        ]
        steps = _steps(layout.serial) if layout.serial else None
        profile = Profile(whole, rows.precision, blocks, steps)
        fixed = np.pad(columns, [(0, 0), (flat, 0)], constant_values=True)
        found = np.array([profile.maximum(model) for model in fixed])
        count = fixed.sum(axis=1, dtype=float) + profile.size + 1
        return ModelScores(np.full(len(columns), np.nan), found, count)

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

    def _of_g(self, rows: Rows, flat: _Part, slopes: _Part) -> dict[str, float]:
        """Return the numbers of the prior on g."""
        prior, (n, k) = self.prior, slopes.basis.shape
        if isinstance(prior, priors.G):
            return {"fixed_g": float(prior.g or n)}
        if isinstance(prior, priors.EmpiricalBayes):
            whole = np.column_stack([flat.basis, slopes.basis, rows.target])
            last = np.linalg.qr(whole * np.sqrt(rows.precision)[:, None], mode="r")[-k - 1 :, -1]
            ratio = np.mean(last[:-1] ** 2) / last[-1] ** 2 * (n + 1 - whole.shape[1])
            return {"fixed_g": max(ratio - 1, 1e-12)}
        if isinstance(prior, priors.ZellnerSiow):
            return {"g_top": float(n * prior.r**2)}
        # top / (g + shift) is Beta(shape, 1).
        laws: dict[type, tuple[float, float, float]] = {
            priors.HyperG: (vars(prior).get("a", 0) / 2 - 1, 1, 1),
            priors.HyperGN: (vars(prior).get("a", 0) / 2 - 1, n, n),
            priors.Robust: (0.5, (n + 1) / (k + 1), 1),
        }
        return dict(
            zip(["g_shape", "g_top", "g_shift"], map(float, laws[type(prior)]), strict=True)
        )

    def _g(self, given: Mapping[str, Any]) -> Any:
        """Add the prior on g, and return g."""
        if "fixed_g" in given:
            return given["fixed_g"]
        if "g_shape" in given:
            g = given["g_top"] / pm.Beta("mixing", given["g_shape"], 1) - given["g_shift"]
        else:
            g = given["g_top"] / pm.Gamma("mixing", 0.5, 0.5)
        pm.Deterministic("shrinkage", g / (1 + g))
        return pm.Deterministic("g", g)


@dataclass(frozen=True, eq=False)
class _Layout:
    """The terms beside the coefficients, with the columns of the controls, w, and groups, z."""

    groups: list[Any]
    controls: list[Any]
    serial: Placed | None
    kept: Ints
    w: Floats
    z: Floats

    @classmethod
    def of(cls, terms: list[Placed], n: int) -> "_Layout":
        varying = [(t, codes, z) for t, codes, z in terms if isinstance(t, Varying)]
        groups = [(t, codes, z * t.scale) for t, codes, z in varying if t.kind != "flat"]
        controls = sorted((each for each in varying if each[0].kind == "flat"), key=_largest_first)
        w = np.hstack([np.ones((n, 1)), *(_indicators(*each) for each in controls)])
        z = np.hstack([np.empty((n, 0)), *(_indicators(*each) for each in groups)])
        kept, serial = _independent(w)[1:], terms[-1] if len(varying) < len(terms) else None
        return cls(groups, controls, serial, kept, w[:, kept], z)


def _largest_first(control: tuple[Varying, Ints, Floats]) -> int:
    return -len(control[0].grouping)


def _anova_scales(known: Any) -> Any:
    """Add each term's g, for which scale² / g is χ² on one degree of freedom. Return the √g."""
    return known / pt.sqrt(pm.Gamma("term_mixing", 0.5, 0.5, shape=known.shape))


def _places(before: int, groups: list[Any], after: int) -> Ints:
    """Return where 0, 1 and the roots' entries go in the matrix that correlates the unknowns."""
    blocks, start = [np.eye(before, dtype=np.intp)], 2
    for term, _, _ in groups:
        size = len(term.names)
        places = np.arange(start, start := start + size**2).reshape(size, size)
        blocks.append(np.kron(places, np.eye(len(term.grouping), dtype=np.intp)))
    return linalg.block_diag(*blocks, np.eye(after, dtype=np.intp)).astype(np.intp)


def _steps(serial: Placed) -> tuple[Ints, Floats]:
    """Return the row before each in its series, and the time since then. It is 0 for the first."""
    assert isinstance(serial.term, Serial)
    times = serial.values[:, 0]
    before, gaps, last = np.arange(len(times)), np.zeros(len(times)), dict[int, int]()
    for row in np.argsort(times).tolist():
        before[row], last[serial.codes[row]] = last.get(serial.codes[row], row), row
        gaps[row] = times[row] - times[before[row]]
    return before, gaps


def _unknowns(
    gram: Any, mixing: Any, given: Mapping[str, Any], sigma: Any, g: Any, spread: Any
) -> Any:
    """Add the unknowns and their prior. Those neither ``normal`` nor ``shared`` by g are flat."""
    scales = pt.ones(1) if spread is None else pt.concatenate([pt.ones(1), spread])
    scale, normal, shared = scales[given["owner"]], given["normal"], given.get("shared")
    lower = pt.linalg.cholesky(mixing.T @ gram[:-1, :-1] @ mixing + pt.diag(normal / scale**2))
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
        before, gaps = _steps(serial)
        self.before = pm.Data("before", before)
        sign = pt.where(rho < 0, pm.Data("parity", (-1.0) ** gaps), 1.0)
        size = pt.maximum(abs(rho), 1e-150) ** pm.Data("gaps", gaps)
        self.carried = pm.Data("follows", 1.0 * (gaps > 0)) * sign * size
        self.fresh = pt.sqrt(1 - self.carried**2)

    def products(self, given: Mapping[str, Any]) -> Any:
        """Return the sums of products of the columns, once their rows are made independent."""
        if self.serial is None:
            return given["products"]
        columns = given["weighted"]
        white = (columns - self.carried[:, None] * columns[self.before]) / self.fresh[:, None]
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

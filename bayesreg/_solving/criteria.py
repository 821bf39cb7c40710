"""A solved model's BIC, and each observation's density given the others."""

from hashlib import sha256
from typing import Any

import numpy as np
from pymc.distributions.censored import CensoredRV
from pytensor.graph import ancestors, graph_inputs
from pytensor.graph.op import HasInnerGraph
from pytensor.printing import debugprint
from scipy import sparse
from scipy.special import logsumexp

from bayesreg._assessment.solved import Constant, HeldOut, Maximum
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._display.wording import listing
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._solving.conditional import Conditional
from bayesreg._solving.landscape import Landscape
from bayesreg._solving.marginals import Summariser
from bayesreg._solving.posterior import Nodes, Posterior
from bayesreg._solving.program import Program
from bayesreg._solving.proof import degrees, gaussian_variables
from bayesreg._solving.reading import Reading, total

_MOST_CLIMBED = 40  # parameters that are not Gaussian
_MOST_WORK = 2e9
_GOOD_K = 0.7
_SMALLEST_SHARE = 0.05  # of the posterior's effective nodes, which must remain without a row


def maximum(reading: Reading) -> Maximum:
    """Return the likelihood's maximum over all the free variables, or why it has no unique one."""
    if reading.potentials:
        return Maximum(why_none=f"{listing(reading.potentials)} could be prior or likelihood")
    if reading.rescaled:
        return Maximum(why_none=f"total_size rescales {listing(reading.rescaled)}")
    likelihood = total(list(reading.likelihood.values()))
    if absent := [name for name, v in reading.inputs.items() if not degrees([likelihood], [v])[0]]:
        return Maximum(why_none=f"the likelihood does not depend on {listing(absent)}")
    sizes = {variable: value.size for variable, value in reading.start.items()}
    ridge = Maximum(why_none="the likelihood has no unique maximum inside the parameters' range")
    if sum(sizes.values()) > sum(y.size for y in reading.responses.values()):
        return Maximum(why_none="the model has more parameters than observations")
    conditional = Conditional(reading, likelihood, gaussian_variables(likelihood, sizes))
    if (
        d := len(conditional.start)
    ) > _MOST_CLIMBED or 50 * d * d * conditional.cost > 10 * _MOST_WORK:
        return Maximum(why_none="the model is too large to search for the likelihood's maximum")
    land, top = Landscape(conditional.log_maximum, conditional.transforms != ""), np.empty((1, 0))
    if d:
        if (summit := land.summit(conditional.start)) is None:
            return ridge
        peaks = land.peaks(summit, conditional.prior_range(summit), 500, np.empty((0, d)))
        if np.sum(peaks.heights > peaks.heights[0] - 0.01) > 1:
            return Maximum(why_none="the likelihood has several equal maxima")
        if (summit := land.summit(summit.at(peaks.points)[0])) is None or not land.is_sharp(summit):
            return ridge
        top = summit.origin[None]
    value = conditional.log_maximum(top)[0]
    return Maximum(float(value), sum(sizes.values())) if np.isfinite(value) else ridge


def held_out(posterior: Posterior, summariser: Summariser) -> HeldOut:
    """Return each observation's log density given the others, in closed form where it has one."""
    reading = posterior.conditional.reading
    if reading.potentials:
        return HeldOut(why_none=f"{listing(reading.potentials)} could be prior or likelihood")
    if reading.rescaled:
        return HeldOut(why_none=f"total_size rescales {listing(reading.rescaled)}")
    parts, way, doubtful = [], Accuracy("approximate", "the posterior's nodes, reweighted"), 0
    for name, y in reading.responses.items():
        if (exact := _normal_rows(posterior, summariser, name, y.ravel())) is not None:
            log_weights = np.log(posterior.nodes.weights)[:, None] - exact
            parts.append(-logsumexp(log_weights, axis=0))
            kept = 1 / np.sum(np.exp(2 * (log_weights + parts[-1])), axis=0)
            doubtful += int(np.sum(~(kept * np.sum(posterior.nodes.weights**2) > _SMALLEST_SHARE)))
            continue
        program = posterior.conditional.program([reading.likelihood[name]])
        if program.examples[0].size != y.size:
            return HeldOut(why_none=f"the elements of {name} have only a joint density")
        densities, k = _smoothed(program(*summariser.draws)[0][:, 0].T)
        parts.append(densities)
        way, doubtful = (
            Accuracy("sampled", "PSIS on posterior draws"),
            doubtful + int(np.sum(~(k <= _GOOD_K))),
        )
    return HeldOut(np.concatenate(parts), way, int(doubtful))


def _smoothed(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Return ArviZ's estimates from (rows, draws) log densities, and their Pareto k."""
    from arviz_stats.base import array_stats

    log_weights, k = array_stats.psislw(log_likelihood.copy(), r_eff=1.0, axis=-1)
    return logsumexp(log_weights + log_likelihood, axis=1) - logsumexp(log_weights, axis=1), k


def _normal_rows(posterior: Posterior, summariser: Summariser, name: str, y: Floats) -> Any:
    """Return (q, n) log densities of normal rows given the other rows and θ, or else None."""
    conditional, nodes = posterior.conditional, posterior.nodes
    if (normal := conditional.reading.normal(name)) is None or len(nodes.weights) * len(y) > 2**25:
        return None
    mean_degree, spread_degree = degrees(normal.graphs, conditional.inner)
    if mean_degree > 1 or spread_degree:
        return None
    program, shape = conditional.program(normal.graphs), conditional.reading.responses[name].shape
    if not normal.joint:
        if (found := summariser.linear(program, nodes)) is None:
            return None
        own = program.examples[0]
        rows = np.broadcast_to(np.arange(own.size).reshape(own.shape), shape).ravel()
        mean, variance, sd = (each[:, rows] for each in found)
        slope, precision = (y - mean) / sd**2, (1 - variance / sd**2) / sd**2
    elif len(shape) == 1 and len(nodes.weights) * len(y) ** 3 < 100 * _MOST_WORK:
        slope, precision = _joint_rows(conditional, normal.graphs, nodes, y)
    else:
        return None
    return (np.log(precision) - slope**2 / precision - LOG_2PI) / 2


def _joint_rows(conditional: Conditional, graphs: Any, nodes: Nodes, y: Floats) -> Floats:
    """Return the slope and the curvature of log p(y | θ) in each row of a multivariate normal."""
    mean, covariance = (conditional.program([graph]) for graph in graphs)
    n, parts = conditional.size, []
    for given in conditional.given(nodes.points, len(y) * (len(y) + n)):
        (means,) = mean(given.theta, given.mean + given.root.colour(np.eye(n + 1, n, -1)[None]))
        inverse = np.linalg.inv(covariance(given.theta, given.mean)[0].reshape(-1, len(y), len(y)))
        rows = np.concatenate([y - means[:, :1], means[:, 1:] - means[:, :1] + 0 * y], 1) @ inverse
        parts.append([rows[:, 0], np.einsum("bii->bi", inverse) - np.sum(rows[:, 1:] ** 2, axis=1)])
    return np.concatenate(parts, axis=1)


def masses(conditional: Conditional) -> Bools:
    """Return which observations have a probability and no density: counts, and censored values."""
    reading, found = conditional.reading, []
    for rv, y in zip(reading.observed, reading.responses.values(), strict=True):
        own = np.full(y.shape, not rv.dtype.startswith("float"))
        if isinstance(rv.owner.op, CensoredRV):
            lower, upper = conditional.program(reading.graphs(rv.owner.inputs[1:3])).examples
            own |= (y <= lower) | (y >= upper)
        found.append(own.ravel())
    return np.concatenate(found)


def constants(conditional: Conditional) -> list[Constant]:
    """Describe each arbitrary constant in the evidence, so that equal ones can be told."""
    reading = conditional.reading
    found = [Constant(f"the total_size of {k}", repr(x)) for k, x in reading.rescaled.items()]
    normals = filter(None, map(reading.normal, reading.likelihood))
    means = [normal.graphs[0] for normal in normals]
    for name in reading.unnormalised:
        if name in reading.potentials:
            found.append(Constant(name, _form(reading, reading.potentials[name])))
            continue
        variable, columns = reading.inputs[name], None
        if means and max(degrees(means, [variable])) == 1:
            # A flat prior's constant depends on the units of what its variable multiplies.
            others = {v: x for v, x in reading.start.items() if v is not variable}
            own, size = {variable: reading.start[variable]}, reading.start[variable].size
            program = Program(means, {}, own, {**reading.data, **others})
            values = np.hstack(
                [x[0] for x in program(np.empty((1, 0)), np.eye(size + 1, size, -1)[None])]
            )
            columns = values[1:] - values[0]
        form = f"{reading.transforms[name]} {reading.start[variable].shape}"
        if name not in reading.improper:
            form += _form(reading, reading.priors[name])
        found.append(Constant(name, form, columns))
    return found


def _form(reading: Reading, term: Any) -> str:
    """Return a digest of all that the constant which normalises a term depends on.

    That is the term, the priors of the variables in it, those of the variables in them, and so on.
    """
    terms, reached = [term], list[str]()
    while True:
        leaves = set(graph_inputs(terms))
        if (names := sorted(k for k, v in reading.inputs.items() if v in leaves)) == reached:
            break
        terms, reached = [term, *(reading.priors[name] for name in names)], names
    digest = sha256(debugprint(terms, file="str").encode())
    # The printed graph omits the values of pm.Data, and cuts long constants short.
    while terms:
        variables, terms = list(ancestors(terms)), []
        for v in variables:
            if v.owner and isinstance(v.owner.op, HasInnerGraph):
                terms += v.owner.op.inner_outputs
            value: Any = reading.data.get(v, getattr(v, "data", None))
            value = value.toarray() if sparse.issparse(value) else np.asarray(value)
            digest.update(repr(value.tolist()).encode())
    return digest.hexdigest()

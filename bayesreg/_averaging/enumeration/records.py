"""The arrays that the kernel reads, works in and fills."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesreg._core.arrays import Bools, Floats, Ints

# Weights are held relative to a reference in each lane. Below FAINT they are summed as logarithms
# instead; above CEILING the reference was a poor one, and the chunk is run again with a better.
FAINT, CEILING = -250.0, 300.0

# The levels in a twig.
TWIG = 3

# Entries of Scratch.state. Those in the first line have a second entry, for BIC.
REFERENCE, ANCHOR, BAR, WEIGHT_BAR, CLOCK, RATE, DARK = range(0, 14, 2)
HEAD_PRIOR, NOISE, STATE_SIZE = range(14, 17)

# Entries of each leaf. WEIGHTS, CURVES and LOCATION have two each.
RHO, WEIGHTS, CURVES, V, UV, LOCATION, LEAF_SIZE = 0, 1, 3, 5, 6, 7, 9

# Entries of Findings.status.
VISITED, OVERFLOWED, SINGULAR = range(3)


class Powers(NamedTuple):
    """Bayes factors of the form exp(-k · penalty) (v + u rho)^(-halves / 2): exact, then BIC's.

    They are ``usable`` under a fixed g, unless the prior's range or an exact fit risks overflow.
    """

    usable: bool
    penalty: tuple[float, float]
    v: tuple[float, float]
    u: tuple[float, float]
    halves: tuple[int, int]


class Problem(NamedTuple):
    """The data and the space of models, with terms in the order of the plan.

    Attributes
    ----------
    columns : (p + 1, rows) array
        The centred factor's columns at unit length, the response last.
    least_pivot : (p + 1,) array
        A column with a smaller pivot is rounding error.
    starts : (T + 1,) int array
        Each term's first column.
    needs : (tail,) int array
        For each term of the tail, a bit for each parent in the tail.
    per_df : float
        1 / (n - 3), which turns a sum of squares into the mean of σ².
    """

    columns: Floats
    least_pivot: Floats
    starts: Ints
    term_weight: Floats
    size_weight: Floats
    needs: Ints
    first_tail: int
    max_size: int
    max_columns: int
    per_df: float
    powers: Powers


class Scratch(NamedTuple):
    """Working memory for one bundle of heads.

    Attributes
    ----------
    factors, sums : arrays of lanes
        A block for each exclusion on the path. The root's starts at ``root``, and each further one
        lies ``stride`` lower.
    sides : array of lanes, (tail, out or in, 2)
    sizes : array of lanes, (tail + 1, 2)
        Weights by term, and by the number of terms added to the head.
    places, edges, priors : (tail + 1,) arrays
        For each open term: its place in the tail, its highest column, and the log prior of the
        tail's terms before it on the path.
    sources : (LANES, rows) int array
        The column of the problem that each row of the factor stands for.
    least_pivot : array of lanes
    leaves, twig : arrays of lanes
        A twig's models, and the rows of its nodes.
    leaf_sizes, leaf_terms, leaf_priors : (2^TWIG,) arrays
        What each leaf adds to a model: a count, bits of the tail, and a log prior weight.
    leaf_offsets : (2^TWIG,) array
        The current leaves' log prior weights, less the terms of the head.
    leaf_factors, levels : (2 · 2^TWIG,) and (2,) arrays
        For ``Powers``: the part of each leaf's weight that is the same in all lanes, and the log of
        its unit.
    met_faint : (1,) array
        Whether the bundle has had a faint model yet.
    """

    factors: Floats
    sums: Floats
    state: Floats
    sides: Floats
    sizes: Floats
    least_pivot: Floats
    leaves: Floats
    twig: Floats
    leaf_sizes: Ints
    leaf_terms: Ints
    leaf_priors: Floats
    leaf_offsets: Floats
    leaf_factors: Floats
    levels: Floats
    met_faint: Bools
    places: Ints
    edges: Ints
    priors: Floats
    sources: Ints
    random: NDArray[np.uint64]
    root: int
    stride: int


class Findings(NamedTuple):
    """Sums over one chunk. A leading axis of 2 is the exact weighting, then BIC's.

    Attributes
    ----------
    peaks : (2, heads) array
        Log weights known to occur under each head.
    head_totals : (2, heads) array
        The log of the sum of the weights under each head.
    tallies : (2, 3, T + 1, 2) array
        Weights without each term of the tail, with each term, and of each size. Each is a
        logarithm, and a multiplier of at least 1.
    products : (p + 1, p + 1) array
    means : (p + 1,) array
        Weighted sums relative to ``exp(scale)``. Each pair of columns is in ``products`` once,
        either way round. ``means`` ends with the noise, and ``products`` with the weight.
    least_rho, least_models : (T + 1,) and (T + 1, bytes) arrays
        The best fit of each size.
    singular : (1, bytes) array
    """

    status: Ints
    peaks: Floats
    head_totals: Floats
    tallies: Floats
    scale: Floats
    products: Floats
    means: Floats
    least_rho: Floats
    least_models: NDArray[np.uint8]
    singular: NDArray[np.uint8]


class Bundle(NamedTuple):
    """Heads ``start`` to ``start + live``, one to a lane; spare lanes repeat the last."""

    heads: NDArray[np.int16]
    start: int
    live: int
    n_open: int
    head_columns: int
    first_tail: int


class TreeNode(NamedTuple):
    """A place in the tail's tree: the terms ``chosen`` as bits, and their log prior weight.

    ``size`` and ``columns`` count the head too.
    """

    chosen: int
    prior: float
    size: int
    columns: int

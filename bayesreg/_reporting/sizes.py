"""How much the response changes with each predictor, for a change that the reader can picture.

A numeric predictor goes from its lower quartile to its upper one, and a factor from its baseline to
each other level, through every term that uses it. The other predictors keep their observed values.
With a link the change is averaged on the link's scale, so that its exponential is a ratio.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.coefficients import aliased_columns
from bayesreg._data.design.design import Design
from bayesreg._data.formula.bases import PERIODS
from bayesreg._data.formula.expressions import Node
from bayesreg._data.tables.dates import from_years
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.ratios import ratio_name
from bayesreg._questions.comparisons import compare_values
from bayesreg._questions.controls import controlled
from bayesreg._questions.grids import Grids, Points, product, varying
from bayesreg._questions.nesting import Nesting
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables, as_text

_MOST_PREDICTORS, _MOST_LEVELS, _MOST_ROWS = 25, 12, 10_000
_MOST_PAIRS, _MOST_DIFFERENCES, _FEW_LEVELS = 6, 40, 4  # of interactions
ANY_VALUE = "x"  # where a step of 1 starts, if there are no rows to give quartiles

# For each predictor whose curve turns, the two ends of each clear rise or fall.
type Turns = Mapping[str, list[Floats]]


@dataclass(frozen=True, eq=False)
class Predictor:
    """A variable, with the terms that read it."""

    name: str
    terms: Bools
    partners: dict[str, float]  # the variables that share a term with it, by falling probability
    curved: bool
    curve: float  # the probability of a term that bends it
    always_curved: bool  # no term of it is straight
    forced: bool
    inclusion: float

    @property
    def tangled(self) -> bool:
        """Whether it has several terms, so that no one coefficient gives its effect."""
        return bool(self.terms.sum() > 1)


@dataclass(frozen=True, eq=False)
class Interaction:
    """One comparison of the predictor ``name``, at some values of its ``partner``.

    ``frame`` is as in `Sizes`, by the partner's value. Its last row is the difference between the
    two values in ``compared``, the first minus the second.
    """

    name: str
    partner: str
    frame: pd.DataFrame
    compared: tuple[str, str]


@dataclass(frozen=True, eq=False)
class Sizes:
    """The comparisons, forced-in predictors first.

    ``frame`` has the ``predictor``, the values ``start`` and ``end`` as text, and the change's
    ``estimate``, ``sd``, ``lower`` and ``upper``. ``step`` is the distance from start to end, or
    NaN for two levels or a 0/1 column. ``notes`` say what is left out.
    """

    frame: pd.DataFrame
    predictors: dict[str, Predictor]
    notes: list[str]
    has_rows: bool
    interactions: list[Interaction]

    def without(self, names: Collection[str]) -> "Sizes":
        """Leave out the comparisons of some predictors."""
        frame = self.frame[~self.frame["predictor"].isin(list(names))].reset_index(drop=True)
        return replace(self, frame=frame)


def sizes_of(analysis: Analysis, seed: int, turns: Turns | None = None) -> Sizes:
    """Compare two values of each predictor where that can be done, or the pairs in ``turns``."""
    design = _manageable(analysis.design, seed)
    variables, notes = Variables(design), list[str]()
    nesting = Nesting(variables)
    predictors = _predictors(analysis, nesting)
    if len(predictors) > _MOST_PREDICTORS:
        which = "most probable" if analysis.n_models > 1 else "clearest"
        notes.append(f"These are the {_MOST_PREDICTORS} {which} of {len(predictors):,} predictors.")
        predictors = _leading(analysis, predictors)
    labels, maps, missing = list[tuple](), list[Floats](), list[tuple[str, str]]()
    encoder, aliased = design.encoder, np.zeros(0, np.intp)
    if analysis.n_models == 1 and len(encoder.names) <= analysis.design.summary.n_rows:
        aliased = encoder.owner[aliased_columns(analysis.design) & (encoder.owner >= 0)]
    for predictor in predictors:
        if predictor.terms[aliased].any():
            missing.append(("The data cannot separate terms that are aliased.", predictor.name))
            continue
        try:
            chosen = (turns or {}).get(predictor.name) or [_values(variables, predictor)[0]]
            each = [_comparisons(nesting, predictor, values) for values in chosen]
        except BayesregError as error:
            missing.append((str(error), predictor.name))
        else:
            labels += [label for own, _ in each for label in own]
            maps += [matrix for _, matrix in each]
    for reason in dict(missing):
        names = listing(name for why, name in missing if why == reason)
        notes.append(f"No effect is given for {names}. {reason}")
    frame = pd.DataFrame(labels, columns=["predictor", "start", "end", "step"])
    if maps:
        frame = frame.join(_summary(analysis, np.vstack(maps)))
        if frame["lower"].isna().any():
            notes.append("A comparison that needs a cell without rows cannot be estimated.")
        if design is not analysis.design:
            notes.append(f"Quartiles and averages are those of {design.summary.n:,} random rows.")
    given = [each for each in predictors if each.name in set(frame["predictor"])]
    pairs = _interactions(analysis, nesting, given) if design.has_rows else []
    return Sizes(frame, {each.name: each for each in predictors}, notes, design.has_rows, pairs)


def _manageable(design: Design, seed: int) -> Design:
    large = not design.has_rows or design.summary.n_rows > _MOST_ROWS
    if large and design.can_sample and not design.encoder.dependence:
        return design.sampled(_MOST_ROWS, seed)
    return design


def _predictors(analysis: Analysis, nesting: Nesting) -> list[Predictor]:
    variables = nesting.variables
    encoder, inclusion, found = analysis.design.encoder, analysis.inclusion, []
    terms = [*encoder.layout.terms, *((curve.code,) for curve in variables.curves.values())]
    readers = [variables.read_by(term) for term in terms]
    inclusion = inclusion.reindex(list(encoder.choices))

    def chance(places: Sequence[int]) -> float:
        places = [j for j in places if j < len(inclusion)]  # listed formulas' smooths are not
        if len(places) < 2:
            return float(inclusion["posterior"].iloc[list(places)].sum())
        return analysis.probability_of_any(np.isin(np.arange(len(inclusion)), places), "exact")

    for name in encoder.variables:
        own = np.array([name in names for names in readers])
        places = np.flatnonzero(own).tolist()
        # A factor does not interact with one that is nested in it.
        line = {name, *nesting.parents.get(name, [])}
        line |= {child for child, parents in nesting.parents.items() if name in parents}
        others = dict.fromkeys(n for j in places for n in readers[j] if n not in line)
        shared = {n: chance([j for j in places if n in readers[j]]) for n in others}
        partners = dict(sorted(shared.items(), key=lambda item: -round(item[1], 9)))
        bent = [j for j in places if _bends(variables, terms[j], name)]
        forced = bool((inclusion["prior"].to_numpy()[own[: len(inclusion)]] > 1 - 1e-12).any())
        curve, present = chance(bent), chance(places)
        if (
            isinstance(analysis, Averaged)
            and (shapes := analysis.shapes) is not None
            and name in shapes.index
        ):
            curve, present = shapes["bent"][name], 1 - shapes["absent"][name]
        found.append(
            Predictor(name, own, partners, bool(bent), curve, bent == places, forced, present)
        )
    return sorted(found, key=lambda each: (not each.forced, 0 if each.forced else -each.inclusion))


def _bends(variables: Variables, term: Sequence[str], name: str) -> bool:
    """Return whether a term is other than a straight line along a numeric variable."""
    if curve := variables.curves.get(term[0]):
        return name in curve.axes
    own = [variables.inputs[code] for code in term if name in variables.read_by([code])]
    straight = len(own) == 1 and own[0].levels is None and _degree(own[0].expression.root, name) < 2
    return not straight and variables.has_slope(name)


def _degree(node: Node, name: str) -> int:
    """Return 0 for a piece that is constant in a variable, 1 if it is linear, or else more."""
    if node.kind == "column":
        return int(node.value == name)
    each = [_degree(argument, name) for argument in node.arguments]
    function = node.value.name if node.kind == "transform" else node.kind == "numpy" and node.value
    if function in ("add", "subtract", "negative", "center", "scale", "standardize"):
        return max(each)
    if function == "multiply" or (function == "divide" and not each[1]):
        return sum(each)
    return 2 * any(each)


def _leading(analysis: Analysis, predictors: list[Predictor]) -> list[Predictor]:
    if analysis.n_models > 1:
        return predictors[:_MOST_PREDICTORS]
    table, owner = analysis.estimates, analysis.design.encoder.owner
    clarity = ((table["lower"] + table["upper"]).abs() / (table["upper"] - table["lower"])).values
    each = [clarity[np.r_[p.terms, False][owner]].max(initial=0) for p in predictors]
    return [predictors[j] for j in np.sort(np.argsort(each)[::-1][:_MOST_PREDICTORS])]


def _values(variables: Variables, predictor: Predictor) -> tuple[Floats, int]:
    """Return the values of a predictor to compare, and the position of the one to start from."""
    name, design = predictor.name, variables.design
    if name in controlled(design):
        raise BayesregError("A control also uses it, and that part cannot be counted.")
    if name in variables.levels:
        values, base = variables.usual(name), variables.baseline(name)
        if len(values) > _MOST_LEVELS:
            raise BayesregError(f"It has over {_MOST_LEVELS} levels; see the coefficients.")
    elif design.has_rows or predictor.curved:
        values, base = _typical(variables.observed(name), variables.counts), 0
        if design.encoder.schema.kinds.get(name) == "date":  # rounding would give odd days
            seen = variables.observed(name)
            values = seen[np.abs(seen - values[:, None]).argmin(axis=1)]
        if (period := season(variables, name)) and np.ptp(values) > period:  # which then cancels
            values[1] = values[0] + period * round(np.ptp(values) / period)
    else:
        values, base = np.array([0.0, 1.0]), 0
    return values, base


def texts_of(variables: Variables, name: str, values: Floats) -> list[str]:
    """Write some values of a numeric variable. Dates that span weeks go to the nearest day."""
    if variables.design.encoder.schema.kinds.get(name) != "date":
        return [as_text(value) for value in values.tolist()]
    unit = "D" if np.ptp(values) > PERIODS["week"] else "min"
    return from_years(values).round(unit).astype(str).tolist()


def season(variables: Variables, name: str) -> float:
    """Return the period of the longest cyclic smooth of a variable, or zero."""
    periods = [curve.period for curve in variables.curves.values() if curve.axes == [name]]
    return max((PERIODS[p] if isinstance(p, str) else p for p in periods if p), default=0)


def _observed(variables: Variables, names: Sequence[str]) -> tuple[Points, Floats]:
    return {name: variables.observed(name) for name in names}, variables.counts


def _comparisons(
    nesting: Nesting, predictor: Predictor, values: Floats, at: Mapping[str, float] | None = None
) -> tuple[list[tuple], Floats]:
    """Return the labels of a predictor's comparisons, and their maps of the coefficients.

    ``at`` holds other variables at one value each.
    """
    variables, name, at = nesting.variables, predictor.name, at or {}
    compared, settings, weights = compare_values(
        nesting,
        name,
        at,
        nesting.related([name, *at]),
        None if name in variables.levels else values,
    )
    if not compared:
        raise BayesregError("It has no two levels to compare.")
    background = partial(_observed, variables)
    rows = Grids(variables).averaged(settings, background, through=varying(settings))
    step = float(np.ptp(values)) if variables.has_slope(name) else np.nan
    if np.isfinite(step) and not (variables.design.has_rows or predictor.curved):
        compared = [(ANY_VALUE, f"{ANY_VALUE} + 1", "")]
    if variables.design.encoder.schema.kinds.get(name) == "date":
        start, end = texts_of(variables, name, values)
        compared = [(start, end, "")]
    labels = [(name, start + place, end + place, step) for start, end, place in compared]
    return labels, product(weights, rows)


def _interactions(
    analysis: Analysis, nesting: Nesting, predictors: list[Predictor]
) -> list[Interaction]:
    """Return the interactions that are clear or, in an average, more likely in than out."""
    # The effect of a numeric predictor by level reads better than the reverse.
    ordered = sorted(predictors, key=lambda each: len(nesting.variables.levels.get(each.name, ())))
    pairs = [p for p in itertools.combinations(ordered, 2) if p[0].partners.get(p[1].name, 0) > 0.5]
    pairs.sort(key=lambda pair: -round(pair[0].partners[pair[1].name], 9))
    found = (_interaction(analysis, nesting, *pair) for pair in pairs[:_MOST_PAIRS])
    return [each for each in found if each]


def _interaction(
    analysis: Analysis, nesting: Nesting, predictor: Predictor, partner: Predictor
) -> Interaction | None:
    """Find the comparison that differs most clearly between two values of a partner."""
    variables = nesting.variables
    if nesting.qualifiers(partner.name):  # its levels mean nothing alone
        return None
    values, base = _values(variables, partner)
    compared, _ = _values(variables, predictor)
    if (len(values) - 1) * (len(compared) - 1) > _MOST_DIFFERENCES:
        return None
    try:
        each = [
            _comparisons(nesting, predictor, compared, {partner.name: value}) for value in values
        ]
    except BayesregError:  # an expression may be undefined at a combination that no row has
        return None
    labels = each[0][0]
    if any([own[:3] for own in other] != [own[:3] for own in labels] for other, _ in each):
        return None  # nesting allows other comparisons at other values of the partner
    maps = np.array([matrix for _, matrix in each])
    cells = [(j, k) for j in range(len(values)) if j != base for k in range(len(labels))]
    signs = np.array([[1.0, -1.0]])
    gaps = _summary(analysis, np.vstack([product(signs, maps[[j, base], k]) for j, k in cells]))
    clarity = ((gaps["lower"] + gaps["upper"]).abs() / (gaps["upper"] - gaps["lower"])).dropna()
    certain = predictor.partners[partner.name] > 1 - 1e-12
    if clarity.empty or (certain and clarity.max() <= 1):
        return None
    j, k = cells[best := clarity.idxmax()]
    shown = [as_text(value) for value in variables.shown(partner.name, values)]
    said = list(range(len(values))) if len(values) <= _FEW_LEVELS else [base, j]
    frame = pd.concat([_summary(analysis, maps[said, k]), gaps.loc[[best]]])
    frame = frame.set_axis([*(shown[place] for place in said), ""]).dropna(subset="lower")
    frame = frame.assign(**dict(zip(["predictor", "start", "end", "step"], labels[k], strict=True)))
    if len(frame) < 3:  # the difference is estimable, but its sides are not
        return None
    return Interaction(predictor.name, partner.name, frame, (shown[j], shown[base]))


def _typical(values: Floats, counts: Floats) -> Floats:
    """Return the quartiles or, if they are equal, values further out. Both are rounded."""
    for tail in (0.25, 0.1, 0.01, 0):
        ends = np.quantile(values, [tail, 1 - tail], weights=counts, method="inverted_cdf")
        if ends[0] < ends[1]:
            break
    else:
        raise BayesregError("It has only one value.")
    if len(np.unique(values)) <= _MOST_LEVELS:  # a formula may tell exactly these values apart
        return ends
    decimals = 1 - int(np.floor(np.log10(np.ptp(ends))))
    rounded = np.round(ends, max(decimals, 0) if np.ptp(ends) < 1e4 else decimals)
    return np.where((rounded >= values.min()) & (rounded <= values.max()), rounded, ends)


def _summary(analysis: Analysis, matrix: Floats) -> pd.DataFrame:
    """Summarise linear maps. A multiple of one coefficient reuses that coefficient's summary."""
    encoder, posterior = analysis.design.encoder, analysis.posterior
    weights, constants = (targets := Targets(("",) * len(matrix), matrix)).linear(encoder)
    frame = pd.DataFrame(np.nan, range(len(matrix)), ["mean", "sd", "lower", "upper"])
    known = np.isfinite(constants)
    simple = known & (np.count_nonzero(weights, axis=1) == 1) & (weights.sum(axis=1) > 0)
    simple &= (constants == 0) & ~targets.bends(encoder).any(axis=1)

    def of(rows: Bools) -> Distribution:
        return Targets((), matrix[rows]).distribution(analysis.design, posterior, frame.index[rows])

    own = analysis.estimates[frame.columns].to_numpy()[weights[simple].argmax(axis=1)]
    frame[simple] = own * weights[simple].sum(axis=1, keepdims=True)
    if (rest := known & ~simple).any():
        found = of(rest)
        frame[rest] = found.summary()[frame.columns].to_numpy()
    # One model's ratio is its median, as in `ratios`. So is an estimate that has no mean.
    ratio = bool(ratio_name(analysis)) and analysis.n_models == 1
    if (median := known & (ratio | frame["mean"].isna().to_numpy())).any():
        found = of(median)
        frame.loc[median, "mean"] = found.quantile(0.5)
    return frame.rename(columns={"mean": "estimate"})

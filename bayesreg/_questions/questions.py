"""Effects and marginal means, as functions of the coefficients."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.structure import GroupTerm
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.response_scale import ResponseScale
from bayesreg._models.posterior.simulation import Draws
from bayesreg._questions import controls
from bayesreg._questions.cells import Cell
from bayesreg._questions.grids import Grids, crossed, product, size
from bayesreg._questions.nesting import Nesting
from bayesreg._questions.scales import Scale
from bayesreg._questions.targets import Rising, Targets, mean_orders
from bayesreg._questions.variables import OFFSET, Points, Variables, as_text

MOST_PAIRS = 5_000
_LARGEST_GRID = 10**6
Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Question:
    """Some quantities, with what a reader needs to be told of them.

    ``kind`` is their key in JSON. ``settings`` has a row of labels for each quantity, and ``focus``
    names its columns that means are compared along. ``slopes`` gives each slope's variable, and
    ``indicators`` gives the lesser value of each variable that has two, one apart.
    ``compute`` gives the quantities if they need more of each draw than its coefficients.
    ``of`` says what the quantities are of, and ``ratios`` asks for their ratios, if they have any.
    """

    kind: str
    title: str
    caption: str
    targets: Targets
    settings: pd.DataFrame
    cautions: tuple[Caution, ...] = ()
    focus: tuple[str, ...] = ()
    slopes: Mapping[str, str] = field(default_factory=dict)
    indicators: Mapping[str, float] = field(default_factory=dict)
    compute: Callable[[Analysis, Draws], Floats] | None = None
    of: str = ""
    ratios: Callable[[], "Question"] | None = None

    @property
    def null(self) -> float:
        """The value that stands for no effect."""
        return 1.0 if self.kind == "ratios" else 0.0

    @property
    def index(self) -> pd.Index:
        """The quantities' labels."""
        labels = pd.MultiIndex.from_frame(self.settings)
        return labels if labels.nlevels > 1 else labels.get_level_values(0)

    @property
    def phrases(self) -> list[str]:
        """The quantities as a sentence would name them, less any article."""
        found = []
        for name, row in zip(self.targets.names, self.settings.astype(object).values, strict=True):
            pairs = [_held(*pair) for pair in zip(self.settings, row, strict=True)]
            noun = {"effects": "effect ", "margins": "margin of "}.get(self.kind, "")
            first = f"slope of {row[0]}" if name in self.slopes else f"{noun}{row[0]}"
            if self.kind == "effects" and row[0] in self.indicators:
                low = self.indicators[row[0]]
                first = f"effect of {row[0]} ({low + 1:g} rather than {low:g})"
            if self.kind == "differences":
                first = f"difference {_tag(self.settings.columns[0], row[0])}"
            if self.kind == "ratios" and self.settings.columns[0] in ("effect", "effect_"):
                first = f"ratio per unit of {row[0]}" if name in self.slopes else f"ratio {row[0]}"
            elif self.kind == "ratios":
                first = f"ratio {_tag(self.settings.columns[0], row[0])}"
            where = f" at {listing(pairs[1:])}" if len(pairs) > 1 else ""
            found.append(listing(pairs) if self.focus else first + where)
        return found


def _tag(name: str, value: object) -> str:
    return f"{name}[{as_text(value)}]"


def names_of(settings: pd.DataFrame) -> list[str]:
    """Name each setting, as in ``dose[2]:supp[OJ]``."""
    return [":".join(map(_tag, settings.columns, row)) for row in settings.astype(object).values]


def _labels(variables: Variables, points: Points) -> pd.DataFrame:
    shown = {name: variables.shown(name, values) for name, values in points.items()}
    return pd.DataFrame(shown, range(size(points)))


def response_name(variables: Variables) -> str:
    """Say what the mean response is."""
    encoder, family = variables.design.encoder, variables.family
    if variables.scale and not variables.scale.family:
        return ResponseScale.of(variables.design).variable
    response = (encoder.outcome.expression.recorded or encoder.outcome.expression).label
    if family and family.categories:
        return f"the {family.quantity} of {encoder.response_variables[0]}"
    if family is None or not family.bounded:
        return response
    if encoder.outcome.expression.trials and not encoder.outcome.levels:
        return "P(success)"
    levels = encoder.outcome.levels
    return f"P({encoder.response} = {levels[-1]})" if levels else f"P({encoder.response})"


def _typical(variables: Variables) -> str:
    """Say that group effects are left out, if there are any."""
    structure = variables.design.encoder.schema.model.structure
    if not any(isinstance(part, GroupTerm) for part in structure.parts):
        return ""
    linked = variables.scale and variables.scale.family
    contrast = ", and not for the average over all groups" if linked else ""
    return f"It holds for a typical group, whose own effects are zero{contrast}."


def _outside(variables: Variables, at: Mapping[str, Floats]) -> list[Caution]:
    """Say which chosen values lie beyond the data."""
    found = []
    for name in (n for n in at if n not in variables.levels and variables.design.has_rows):
        seen = variables.observed(name)
        beyond = at[name].min() < seen.min() or at[name].max() > seen.max()
        if beyond and name in variables.design.encoder.variables:
            ends = variables.shown(name, np.array([seen.min(), seen.max()]))
            low, high = (end if isinstance(end, str) else f"{end:g}" for end in ends)
            found.append(
                Caution(
                    f"The fitted rows have {name} from {low} to {high}. Beyond "
                    "that, the answer rests on the form of the model alone.",
                    "extrapolation",
                )
            )
    return found


def _grid(nesting: Nesting, names: Sequence[str], given: Mapping[str, Floats]) -> Points:
    """Cross some variables' values, leaving out each nested level that is not with its parents."""
    grid = crossed({n: given[n] if n in given else nesting.variables.usual(n) for n in names})
    nesting.require_known()
    exists = nesting.exists(grid, given)
    if not exists.any():
        raise BayesregError(f"No row has the levels in at. {_nested(nesting, given)}")
    return {name: values[exists] for name, values in grid.items()}


def _nested(nesting: Nesting, names: Iterable[str]) -> str:
    """Say how the factors that are tied to some variables are nested, if any are."""
    children = [name for name in nesting.related(names) if name in nesting.parents]
    each = [f"{name} is nested in {listing(nesting.parents[name])}" for name in children]
    return f"The factor {', and '.join(each)}." if each else ""


def ask_means(variables: Variables, of: Names, by: Names, at: Any) -> Question:
    """Return the mean response at each setting of some variables, as R's emmeans does."""
    encoder, scale, given = variables.design.encoder, variables.scale, variables.chosen(at)
    focus, by = variables.named(of, "variable"), variables.named(by, "by")
    if not focus:
        raise BayesregError(f"Name the variable whose means you want: {listing(variables.names)}.")
    controls.refuse_controlled(variables.design, [*focus, *by, *given])
    if both := set(focus) & set(by):
        raise BayesregError(f"{both.pop()} cannot be both the variable and in by.")
    nesting = Nesting(variables)
    by = list(
        dict.fromkeys([*by, *(p for n in by for p in nesting.qualifiers(n) if p not in focus)])
    )
    focus = list(
        dict.fromkeys([*focus, *(p for n in focus for p in nesting.qualifiers(n) if p not in by)])
    )
    grid = _grid(nesting, [*by, *focus], given)
    every = controls.WithControls(variables.design)

    @cache
    def usual(name: str) -> Floats:
        if name in given or name in every.levels:
            return given[name] if name in given else every.usual(name)
        return np.array([every.mean(name)])

    def balanced(names: Sequence[str]) -> tuple[Points, Floats]:
        points = crossed({name: usual(name) for name in names}, _LARGEST_GRID)
        return points, np.ones(size(points))

    settings = _labels(variables, grid)[[*focus, *by]]
    cells, shares = nesting.complete(grid, nesting.related(variables.names), given)
    matrix = product(shares, Grids(variables).averaged(cells, balanced))
    targets = Targets(tuple(names_of(settings)), matrix)
    implied = {parent for name in grid for parent in nesting.parents.get(name, [])}
    rest, held = [name for name in every.names if name not in {*grid, *implied}], []
    if encoder.offset and {*grid, *given, *encoder.variables}.isdisjoint(
        variables.read_by([OFFSET])
    ):
        # An offset such as log(exposure) is at its own mean, and not at that of the exposure.
        offset = np.average(np.asarray(variables.design.rows.offset), weights=variables.counts)
        targets.matrix[:, -1], held = offset, [_held(encoder.offset, offset)]
        read = {*encoder.variables, *controls.controlled(variables.design)}
        rest = [name for name in rest if name in read]
    several = [name for name in rest if len(usual(name)) > 1]
    held += [_held(n, *every.shown(n, usual(n))) for n in rest if n not in several]
    linear, shift, compute = targets, every.shift(balanced), None
    cost = controls.draw_cost(variables.design) if shift else 0

    def eta(draws: Draws) -> Floats:
        return linear.at(draws, encoder) + (shift(draws)[:, None] if shift else 0.0)

    if scale:
        targets = replace(
            linear,
            curved=lambda draws: scale.value(eta(draws)),
            cost=cost + len(settings),
            rising=(Rising("mean", False) if scale.rising else None,) * len(settings),
            orders=lambda posterior: mean_orders(posterior, scale, linear.linear(encoder)[0]),
            whole=bool(shift),
            skewed=scale.family is None,
            outer=None if scale.family or shift else scale.value,
        )
    elif shift:  # it cancels in differences, which stay exact
        targets, compute = replace(linear, cost=cost), lambda _, draws: eta(draws)
    average, response = "median" if targets.skewed else "mean", response_name(variables)
    where = f" on the {scale.name} scale" if scale else ""
    caption = [
        f"The {average} of {response} at each value of {listing(focus)}.",
        _nested(nesting, variables.names),
        f"The levels of {listing(several)} count equally{where}." if several else "",
        f"It is taken at {listing(held)}." if held else "",
        _typical(variables),
    ]
    means = Question(
        "means",
        f"Marginal {average}s of {response}",
        " ".join(filter(None, caption)),
        targets,
        settings,
        (*_outside(variables, given), *targets.unknown(encoder)),
        tuple(focus),
        compute=compute,
        of=response,
    )
    if scale and scale.has_ratios:
        return replace(means, ratios=partial(ask_pairs, means, variables, scale))
    return means


def _held(name: str, value: object) -> str:
    return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"


def ask_pairs(means: Question, variables: Variables, ratios: Scale | None = None) -> Question:
    """Return each mean less each later one or, given their scale, the ``ratios`` of the two.

    The pairs are within each setting of ``by``.
    """
    settings, focus = means.settings, list(means.focus)
    by = [name for name in settings if name not in focus]
    groups = settings.groupby(by, sort=False).ngroup() if by else np.zeros(len(settings), int)
    counts = np.bincount(groups)  # the rows of one group are next to each other
    if (total := int(np.sum(counts * (counts - 1) // 2))) > MOST_PAIRS:
        raise BayesregError(
            f"These means have {total:,} pairwise differences, and the limit is {MOST_PAIRS:,}. "
            "Choose fewer levels with at."
        )
    starts = np.cumsum(counts) - counts
    one, other = np.hstack(
        [np.add(np.triu_indices(n, 1), start) for n, start in zip(counts, starts, strict=True)]
    )
    weights = np.zeros((total, len(settings)))
    weights[np.arange(total), one], weights[np.arange(total), other] = 1, -1
    levels = [":".join(map(as_text, row)) for row in settings[focus].astype(object).values]
    pairs = [
        f"{levels[a]} {'/' if ratios else '-'} {levels[b]}" for a, b in zip(one, other, strict=True)
    ]
    labels = settings[by].iloc[one].reset_index(drop=True)
    labels.insert(0, ":".join(focus), pairs)
    targets = means.targets.combined(names_of(labels), weights, np.zeros(total))
    encoder = variables.design.encoder
    if targets.curved:  # through a link, both means must be known
        known = np.isfinite(means.targets.linear(encoder)[1])
        targets.matrix[~(known[one] & known[other])] = np.nan
    average = "median" if means.targets.skewed else "mean"
    kind, title, verb = "differences", "Differences between", "less"
    if ratios:
        kind, title, verb = "ratios", "Ratios of", "over"

        def divided(draws: Draws) -> Floats:
            each = means.targets.at(draws, encoder)
            return each[:, one] / each[:, other]

        outer = ratios.factor if ratios.is_exponential else None
        targets = replace(targets, curved=divided, skewed=True, outer=outer)
    caption = [
        f"Each {average} {verb} each later one.",
        _typical(variables) if variables.scale else "",
        "No interval is widened for the number of comparisons.",
    ]
    return Question(
        kind,
        f"{title} the {average}s of {means.of}",
        " ".join(filter(None, caption)),
        targets,
        labels,
        tuple(targets.unknown(encoder)),
        of=means.of,
    )


def ask_effects(
    variables: Variables, of: Names, by: Names, at: Any, ratios: bool = False
) -> Question:
    """Return the slopes of numeric variables, and the differences of levels from the baseline.

    With ``ratios``, each is instead the factor by which the average changes.
    """
    encoder, given, by = variables.design.encoder, variables.chosen(at), variables.named(by, "by")
    wanted = (
        _every_effect(variables, [*by, *given]) if of is None else variables.named(of, "variables")
    )
    if not wanted:
        raise BayesregError("The model has no predictors, so it has no effects.")
    controls.refuse_controlled(variables.design, wanted)
    nesting, grids = Nesting(variables), Grids(variables)
    grid = _grid(nesting, [*by, *given], given)
    groups = [
        name for name in by if variables.is_discrete(name) and variables.has(name, grid[name])
    ]
    labels, fixed = _labels(variables, grid), [name for name in grid if name not in groups]
    if scale := variables.scale:
        controls.refuse_controlled(variables.design, fixed)
    cells = [
        Cell(grids, nesting, {name: values[place] for name, values in grid.items()}, groups, ratios)
        for place in range(size(grid))
    ]
    parts, rows, slopes, cautions = [], [], dict[str, str](), _outside(variables, given)
    for name in wanted:
        has_slope = variables.has_slope(name)
        for cell, tag, row in zip(
            cells, names_of(labels), labels.astype(object).values, strict=True
        ):
            part = cell.slope(name) if has_slope else cell.contrasts(name)
            names = tuple(f"{own}:{tag}" if tag else own for own in part.names)
            parts.append(replace(part, names=names))
            rows += [(own, *row) for own in part.names]
            if has_slope:
                slopes[names[0]] = name
            cautions += [words(listing(names)) for words in cell.doubts]
            cell.doubts.clear()
        if has_slope and variables.jumps(name):
            cautions.append(_jump(name))
    if not rows:
        raise BayesregError(
            f"There are no two levels of {listing(wanted)} to compare"
            f"{f' within one setting of {listing(grid)}' if grid else ''}. "
            f"{_nested(nesting, wanted)}".strip()
        )
    targets, response = Targets.joined(parts, encoder), response_name(variables)
    indicators = {name: variables.usual(name)[0] for name in wanted if variables.is_indicator(name)}
    what, caption = f"the median of {response}" if scale and not scale.family else response, []
    noun, sign, verb = ("ratio", "/", "over") if ratios else ("effect", "-", "less")
    if slopes and ratios:
        caption.append(f"A numeric variable's ratio is the factor in {what} for one more unit.")
    elif slopes:
        caption.append(f"A slope is the change in {what} per unit of its variable.")
    if dated := [n for n in slopes.values() if encoder.schema.kinds.get(n) == "date"]:
        caption.append(f"The unit of {listing(dict.fromkeys(dated))} is a year.")
    for low in dict.fromkeys(indicators.values()):
        alike = listing(name for name, own in indicators.items() if own == low)
        caption.append(f"For {alike}, the {noun} is {what} at {low + 1:g} {verb} that at {low:g}.")
    if variables.levels.keys() & set(wanted):
        caption.append(f"f[b {sign} a] is {what} at the level b {verb} that at a.")
    within = f" with that {listing(groups)}" if groups else ""
    ending = f", with {listing(fixed)} set as shown" if fixed else ""
    how = "is a ratio of averages" if ratios else "is averaged"
    caption.append(f"Each {how} over the fitted rows{within}{ending}.")
    caption += [_nested(nesting, [*wanted, *grid]), _typical(variables)]
    has_ratios = scale and scale.has_ratios and not ratios
    return Question(
        f"{noun}s",
        f"Effects on {what}, as ratios" if ratios else f"Effects on {what}",
        " ".join(filter(None, caption)),
        targets,
        pd.DataFrame(rows, columns=["effect_" if "effect" in grid else "effect", *grid]),
        (*dict.fromkeys(cautions), *targets.unknown(encoder)),
        slopes=slopes,
        indicators=indicators,
        of=response,
        ratios=partial(ask_effects, variables, of, by, at, True) if has_ratios else None,
    )


def _every_effect(variables: Variables, held: Sequence[str]) -> list[str]:
    """Return the predictors that have an effect. A factor has none within one of its own levels."""
    names = list(variables.design.encoder.variables)
    names = [name for name in names if name not in held or variables.has_slope(name)] or names
    return [name for name in names if name not in controls.controlled(variables.design)] or names


def _jump(name: str) -> Caution:
    return Caution(
        f"The model lets the response jump as {name} passes some value, and a slope does not count "
        f"the jump. Use means, with at, to compare two values of {name}.",
        "jump",
    )

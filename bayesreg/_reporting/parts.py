"""What a result contributes to a report."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import singledispatch

from matplotlib.figure import Figure

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED
from bayesreg._display.results import Result
from bayesreg._display.tables import Table
from bayesreg._reporting.adequacy import Adequacy

# The seed of the report being written, for figures that draw or subsample.
report_seed = ContextVar("report_seed", default=SEED)
# Keys of the draws, models and methods that it has described, since results may share them.
described = ContextVar[set[int]]("described")

BY_BIC = Accuracy("approximate", "the same models, weighted by BIC")


@dataclass(frozen=True)
class Chart:
    """A figure, with how to read it and how its numbers were obtained."""

    title: str
    figure: Figure
    accuracy: Accuracy | Mapping[str, Accuracy]
    caption: str


@dataclass(frozen=True)
class Picture:
    """A chart that has been drawn: its size in inches, the page's SVG, and any files to export."""

    title: str
    accuracy: Accuracy | Mapping[str, Accuracy]
    caption: str
    width: float
    height: float
    svg: bytes
    files: Mapping[str, bytes]  # by suffix


def attempt(
    title: str,
    draw: Callable[[], Figure],
    accuracy: Accuracy | Mapping[str, Accuracy],
    caption: str,
) -> Chart | str:
    """Return a chart or, if the plot refuses this result, a paragraph that says why."""
    try:
        return Chart(title, draw(), accuracy, caption)
    except BayesregError as error:
        return f"{title}: not drawn. {error}"


@dataclass(frozen=True)
class Section:
    """Tables, charts and paragraphs under one heading. A block that is None is left out.

    A ``technical`` section goes to the appendix. Its ``findings`` join those that open the report.
    Of the sections that have ``leads``, the first gives the first findings and the first figure.
    """

    title: str
    blocks: Sequence[Table | Chart | Picture | str | None]
    technical: bool = False
    findings: Sequence[str] = ()
    leads: bool = False


@dataclass(frozen=True)
class Chapter:
    """All that a report shows of one result, beyond its findings, cautions and verdict.

    Attributes
    ----------
    sections : list of Section
    methods : str or list of str
        A paragraph for a paper that says what was run, or several.
    facts : dict
        Lines for the record at the end, such as the prior, the data's fingerprint and the seed.
    references : collection of str
        The works that ``methods`` cites.
    findings : list of str, optional
        The sentences that open the report, in place of the result's own. The last is on the data.
    fit : Adequacy, optional
        How well a model fits its data.
    """

    sections: Sequence[Section]
    methods: str | list[str] = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    references: Collection[str] = ()
    findings: Sequence[str] | None = None
    fit: Adequacy | None = None


@singledispatch
def chapter(result: Result) -> Chapter:
    """Lay a result out. A type with more to show than its tables registers in ``sections``."""
    return Chapter([Section("Results", list(result.tables().values()))])

"""A fit or an average under other priors."""

import re
from dataclasses import replace

from bayesreg import plots
from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._core.facade import inner
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._reporting.parts import Chapter, Chart, Section, attempt, chapter
from bayesreg.plots._style import namer

# A choice's short form, as a pattern, with its words for a column's head and for a sentence.
_WORDS = [
    (r"g", "Fixed g = n", "a fixed g = n"),
    (r"g\(g=(.*)\)", r"Fixed g = \1", r"a fixed g = \1"),
    (r"zellner-siow\(r=1\)", "Zellner–Siow", "the Zellner–Siow prior"),
    (r"hyper-g\(a=3\)", "Hyper-g", "the hyper-g prior (a = 3)"),
    (r"hyper-g-n\(a=3\)", "Hyper-g/n", "the hyper-g/n prior (a = 3)"),
    (r"robust", "Robust", "the robust prior"),
    (r"empirical-bayes", "Empirical Bayes", "an empirical Bayes estimate of g"),
    (r"uniform models", "Uniform over models", "a uniform prior over models"),
    (
        r"beta-binomial\(a=1, b=1\) models",
        "Beta-binomial over models",
        "a beta-binomial(1, 1) prior over models",
    ),
    (r"anova\(fixed=([^,]*),.*\)", r"ANOVA, scale \1", r"an ANOVA prior of scale \1"),
    (r"(BIC|AICc)", r"\1", r"\1 weights"),
]


def _worded(choices: list[str], head: bool) -> dict[str, str]:
    """Put choices into words, unless two of them could then not be told apart."""
    found = {
        choice: match.expand(short if head else long)
        for choice in choices
        for pattern, short, long in _WORDS
        if (match := re.fullmatch(pattern, choice))
    }
    words = list(found.values())
    return {c: found[c] if words.count(found.get(c, "")) == 1 else c for c in choices}


@chapter.register
def _sensitivity(result: Sensitivity) -> Chapter:
    choices = list(result.inclusion.columns)
    others = listing(list(_worded(choices, head=False).values())[1:], 20)
    tables, title, moves = result.tables(), "Sensitivity to the priors", list[Chart | Table]()
    if followed := inner(result).followed:
        caption = "The top row of each panel is the result as run. Rows that agree are settled."
        moves = [
            Chart(
                "Estimates under other priors", plots.estimates(result), followed.accuracy, caption
            ),
            tables["estimates"],
        ]
    if followed and inner(result).of_one_model:
        return Chapter(
            [Section(title, moves)], f"To assess sensitivity we refitted the model under {others}."
        )
    heads, table = _worded(choices, head=True), tables["inclusion"]
    named = namer(inner(result).design)
    table = formatted(table, heads=heads, rows={term: named(term) for term in table.frame.index})
    table = replace(
        table, frame=table.frame.sort_values(choices[0], ascending=False, kind="stable")
    )
    if any(head.startswith("ANOVA") for head in heads.values()):
        scales = "An ANOVA prior is named by its scale for factors."
        table = replace(table, caption=f"{table.caption} {scales}")
    chart = attempt(
        "Inclusion under other choices",
        lambda: plots.sensitivity(result),
        {heads[name]: way for name, way in inner(result).accuracy.items()},
        "A short grey band is a conclusion that the data settle. A band that crosses the dotted "
        "line, with its term in bold, is one that the choice of prior or criterion decides.",
    )
    methods = (
        "To assess sensitivity we recomputed the inclusion probabilities under "
        f"{others}, changing one choice at a time."
    )
    return Chapter([Section(title, [chart, table, *moves])], methods)

"""A fit or an average under other priors."""

from bayesreg import plots
from bayesreg._averaging.sensitivity import Sensitivity
from bayesreg._core.facade import inner
from bayesreg._display.tables import Table
from bayesreg._display.wording import listing
from bayesreg._reporting.parts import Chapter, Chart, Section, attempt, chapter


@chapter.register
def _sensitivity(result: Sensitivity) -> Chapter:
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
        others = listing(list(followed.summaries)[1:], 20)
        return Chapter(
            [Section(title, moves)], f"To assess sensitivity we refitted it under {others}."
        )
    table = tables["inclusion"]
    chart = attempt(
        "Inclusion under other choices",
        lambda: plots.sensitivity(result),
        table.accuracy,
        "A short grey band is a conclusion that the data settle. A band that crosses the dotted "
        "line, with its term in bold, is one that the choice of prior or criterion decides.",
    )
    methods = (
        "To assess sensitivity we recomputed the inclusion probabilities under "
        f"{listing(result.inclusion.columns[1:], 20)}, changing one choice at a time."
    )
    return Chapter([Section(title, [chart, table, *moves])], methods)

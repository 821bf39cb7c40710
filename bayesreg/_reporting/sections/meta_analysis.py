"""What leads the report of a meta-analysis."""

import pandas as pd

from bayesreg import plots
from bayesreg._core.facade import inner
from bayesreg._display.formats import BY_ROW, evenly
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.meta_analysis import NEW, POOLED, MetaAnalysis
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.parts import Chart, Section
from bayesreg._reporting.references import Citations


def studies(result: Regression) -> Section:
    """Draw and tabulate the studies, and say what they come to."""
    meta, level = MetaAnalysis.of(inner(result)), f"{100 * result.level:g}%"
    pooled, accuracy = meta.pooled, result.posterior.accuracy
    caption = "A square is a study's own estimate, and is larger for a more precise study."
    found, tables = [], []
    if POOLED in pooled.index:
        caption += " The diamond spans the interval of the pooled effect."
        estimate, lower, upper = evenly(*pooled.loc[POOLED])
        found.append(
            f"The pooled effect of the {result.n:,} studies is {estimate} (posterior median; "
            f"{level} interval {lower} to {upper})."
        )
    if meta.group:
        tau, share = meta.heterogeneity.to_numpy()
        beyond = "" if found else ", beyond what the predictors explain,"
        found.append(
            "The studies' true effects differ{} with an sd, τ, of {} ({} to {}). ".format(
                beyond, *evenly(*tau)
            )
            + "That is {:.0%} ({:.0%} to {:.0%}) of the estimates' variance (I²).".format(*share)
        )
        frame = meta.shrunk.assign(own=meta.own["estimate"].to_numpy(), error=meta.errors)
        frame = frame[["own", "error", *meta.shrunk]]
        note = "Each study's own estimate, and then its true effect given all the studies."
        heads = {"own": "Own estimate", "error": "Standard error", "estimate": "Median"}
        table = Table("The studies", frame.rename_axis("study"), accuracy, note)
        tables.append(formatted(table, heads=summary_heads(result.level) | heads, stub=["Study"]))
        pooled = pd.concat([pooled, meta.heterogeneity])
    if NEW in pooled.index:
        caption += " The last bar is the prediction interval for the true effect in a new study."
        _, lower, upper = evenly(*pooled.loc[NEW])
        found.append(f"The {level} prediction interval for a new study is {lower} to {upper}.")
    note = "τ is the sd of the true effects, and I² their share of the estimates' variance."
    table = Table("Summary of the studies", pooled, accuracy, note if meta.group else "")
    heads = summary_heads(result.level) | {"estimate": "Median"}
    tables.insert(0, formatted(table, BY_ROW, heads, ["Quantity"]))
    chart = Chart("Forest plot", plots.forest(result), accuracy, caption)
    return Section("Studies", [chart, *tables], findings=found, leads=True)


def methods(result: Regression, cite: Citations) -> str:
    """Say that it is a meta-analysis."""
    if not MetaAnalysis.of(inner(result)).group:
        return "This is a common-effect meta-analysis, with the standard errors taken as known."
    return (
        "This is a random-effects meta-analysis, with the standard errors taken as known. I² uses "
        f"the typical sampling variance of {cite.by_name('Higgins and Thompson, 2002')}."
    )

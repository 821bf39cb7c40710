"""An analysis's means, sds and intervals as tables."""

from dataclasses import replace

import pandas as pd

from bayesreg._data.design.coefficients import entangled, reader_labels
from bayesreg._display.formats import SUMMARY, reproducing
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting import hyperparameters
from bayesreg._fitting.analysis import Analysis


def estimates_table(
    analysis: Analysis, title: str, frame: pd.DataFrame, caption: str, level: float | None = None
) -> Table:
    """Return a table of means, sds and intervals, each marked with its accuracy."""
    accuracy = dict.fromkeys(frame.columns, analysis.posterior.accuracy)
    accuracy |= dict.fromkeys(["mean", "sd"], analysis.accuracy["moments"])
    caption += f" The {100 * (level or analysis.level):g}% interval is equal-tailed."
    heads = summary_heads(level or analysis.level)
    return formatted(Table(title, frame, accuracy, caption), SUMMARY, heads)


def coefficient_table(analysis: Analysis, title: str, frame: pd.DataFrame, caption: str) -> Table:
    """Return the coefficients, with enough digits to reproduce predictions."""
    encoder = analysis.design.encoder
    if entangled(encoder):
        caption += (
            " A variable with a power or an interaction has several coefficients, and none of "
            "them alone is its effect."
        )
    rows, note = reader_labels(analysis.design, analysis.kind != "average")
    table = estimates_table(analysis, title, frame, caption + note)
    table = formatted(table, stub=["Coefficient"], rows=rows)
    if analysis.posterior.first.noise is None:
        return table
    sigma = float(analysis.posterior.parameter("sigma").mean[0])
    return formatted(table, reproducing("mean", "sd", frame.index, analysis.design.factor, sigma))


def parameter_tables(analysis: Analysis) -> dict[str, Table]:
    """Return the table of the likelihood's own parameters, and those of any hyperparameters."""
    family, terms = analysis.model.likelihood, hyperparameters.tables(analysis)
    names = [each.name for each in family.parameters]
    if family.has_sigma and not names:  # a Gaussian's σ belongs to the prior
        names = ["sigma"]
    if not names or family.categories:  # cutpoints have a table of their own
        return terms
    each, (key, title, caption) = list(map(analysis.posterior.parameter, names)), family.heading
    frame = pd.concat(one.summary() for one in each).rename_axis("parameter")
    table = estimates_table(analysis, title, frame, caption)
    if family.has_sigma:
        table = replace(table, accuracy=each[0].accuracy)
    return {key: formatted(table, stub=["Parameter"])} | terms


def clear_signs(analysis: Analysis) -> tuple[list[str], list[str], int]:
    """Return the slopes whose intervals lie above zero and below it, and count the others."""
    slopes = analysis.estimates[analysis.design.encoder.owner >= 0]
    above, below = slopes.index[slopes["lower"] > 0], slopes.index[slopes["upper"] < 0]
    return list(above), list(below), len(slopes) - len(above) - len(below)

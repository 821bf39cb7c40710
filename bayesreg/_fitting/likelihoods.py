"""What results add for Student noise, for a censored response and for ordered categories."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._core.blocks import blocks
from bayesreg._core.distribution import Distribution, side_by_side
from bayesreg._core.errors import BayesregError
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._core.likelihoods.student import Student
from bayesreg._core.options import SEED
from bayesreg._data.design.reduction import factorise
from bayesreg._data.tables.schema import family_for
from bayesreg._display.formats import in_words
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.estimates import estimates_table
from bayesreg._models.posterior.simulation import row_weights

_DRAWS, _FEWEST_DRAWS, _WORK = 4000, 200, 2 * 10**7  # for the rows' weights; draws times rows
_LOW_WEIGHT, _MOST_LISTED = 0.4, 10
_DECISIVE = 14.0  # a log Bayes factor beyond which only its power of ten is given


def _family[F](analysis: Analysis, kind: type[F], what: str) -> F:
    if not isinstance(family := analysis.model.likelihood, kind):
        raise BayesregError(f"This model has no {what}. Use the family {kind.__name__.lower()}.")
    return family


def cutpoints(analysis: Analysis) -> Distribution:
    """Return an ordinal model's cutpoints."""
    labels = _family(analysis, Ordinal, "cutpoints").cut_labels
    each = [analysis.posterior.parameter(f"cutpoint({label})") for label in labels]
    return side_by_side(each, pd.Index(labels, name="cutpoint"))


def probabilities(analysis: Analysis, predicted: Distribution) -> pd.DataFrame:
    """Return each category's probability in each predicted row."""
    family = _family(analysis, Ordinal, "ordered categories")
    shares = np.diff(predicted.cdf(family.scores[:, None]), axis=0, prepend=0)
    return pd.DataFrame(shares.T, predicted.index, list(family.categories))


def survival(predicted: Distribution, times: ArrayLike) -> pd.DataFrame:
    """Return the probability that each predicted row exceeds each of some times."""
    values = np.atleast_1d(times)
    if values.ndim > 1 or values.dtype.kind not in "fiu":
        raise BayesregError(
            "times must be a number or a list of numbers. It comes before the rows."
        )
    beyond = 1 - predicted.cdf(values[:, None])
    return pd.DataFrame(beyond.T, predicted.index, pd.Index(values, name="time"))


def weights(analysis: Analysis) -> pd.Series:
    """Return the posterior mean of each fitted row's weight under Student noise."""
    _family(analysis, Student, "weights for outliers")
    rows, rng = analysis.design.rows, np.random.default_rng(SEED)
    count = int(np.clip(_WORK // len(rows), _FEWEST_DRAWS, _DRAWS))
    draws, parts = analysis.posterior.draw(count, rng), analysis.model.parts
    each = [row_weights(parts, draws, rows.take(some)) for some in blocks(len(rows), count)]
    return pd.Series(np.concatenate(each), rows.index, name="weight")


def against_gaussian(analysis: Analysis) -> float | None:
    """Return one Student model's log Bayes factor against Gaussian noise, if that has a fit."""
    design = analysis.design
    schema = design.encoder.schema
    schema = replace(schema, family=family_for(schema.model.response, None))
    encoder = design.encoder.with_schema(schema)
    factor = factorise(encoder, design.rows) if schema.reducible else None
    try:
        other = analysis.refit(replace(design, encoder=encoder, _factor=factor))
    except BayesregError:
        return None
    return (analysis.log_evidence or 0.0) - (other.log_evidence or 0.0)


def _low_weights(analysis: Analysis) -> pd.Series:
    found = weights(analysis)
    return found.set_axis(analysis.design.row_labels(found.index)).loc[lambda w: w < _LOW_WEIGHT]


def _student_findings(analysis: Analysis) -> list[str]:
    (nu,) = in_words(analysis.posterior.parameter("nu"), analysis.level)
    found = [f"The noise has the degrees of freedom ν = {nu}; fewer mean heavier tails."]
    if analysis.kind == "model" and (log := against_gaussian(analysis)) is not None:
        sides = "Student", "Gaussian"
        size = abs(log)
        factor = f"{float(f'{np.exp(size):.2g}'):,g}" if size < _DECISIVE else ""
        found.append(
            f"The data favour {sides[log < 0]} noise over {sides[log >= 0]} noise by a Bayes "
            f"factor of {factor or f'about 10^{size / np.log(10):.0f}'}."
        )
    if len(low := _low_weights(analysis).sort_values()):
        named = [f"row {label} ({weight:.2g})" for label, weight in low[:_MOST_LISTED].items()]
        found.append(
            f"Where a typical row has the weight 1, the fit gives {counted(len(low), 'row')} a "
            f"weight below {_LOW_WEIGHT}, as outliers; the lowest: {listing(named[:4])}."
        )
    return found


def findings(analysis: Analysis) -> list[str]:
    """Say how many rows are censored, and how heavy the tails are."""
    design, found = analysis.design, []
    if design.has_rows and design.encoder.outcome.expression.censoring:
        rows, sides = design.rows, {"left": -1, "right": 1}
        counts = {side: int(rows.counts @ (rows.censoring == mark)) for side, mark in sides.items()}
        said = [
            f"{count:,} {'is' if count == 1 else 'are'} censored on the {side}"
            for side, count in counts.items()
            if count
        ] or ["none is censored"]
        found.append(
            f"Of {counted(design.summary.n, 'observation')}, {listing(said)}. "
            "The results describe the response as it would be without censoring."
        )
    if isinstance(analysis.model.likelihood, Student):
        found += _student_findings(analysis)
    return found


def tables(analysis: Analysis) -> dict[str, Table]:
    """Return the table ``cutpoints``, or ``row_weights`` if any are low."""
    family = analysis.model.likelihood
    if family.categories:
        caption = "The log odds of being at or below a category are its cutpoint less the terms."
        table = estimates_table(analysis, "Cutpoints", cutpoints(analysis).summary(), caption)
        return {"cutpoints": formatted(table, stub=["Cutpoint"])}
    if not (isinstance(family, Student) and len(low := _low_weights(analysis))):
        return {}
    frame = low.nsmallest(_MOST_LISTED).rename_axis("row").to_frame()
    caption = "The rows that count least in the fit. A typical row has the weight 1."
    table = Table("Outlying rows", frame, analysis.posterior.accuracy, caption)
    return {"row_weights": formatted(table, heads={"weight": "Weight"}, stub=["Row"])}


def parameter(analysis: Analysis, name: str) -> Distribution:
    """Return the posterior of one of the likelihood's own parameters."""
    if all(each.name != name for each in analysis.model.likelihood.parameters):
        raise BayesregError(f"This model has no {name}.")
    return analysis.posterior.parameter(name)


def record(analysis: Analysis) -> dict[str, Any]:
    """Return the JSON keys that the family has a use for."""
    family, found = analysis.model.likelihood, dict[str, Any]()
    if family.categories:
        found["cutpoints"] = cutpoints(analysis).summary().to_dict("index")
    else:
        names = (each.name for each in family.parameters)
        found = {name: parameter(analysis, name).summary().iloc[0].to_dict() for name in names}
    if isinstance(family, Student):
        found["low_weights"] = _low_weights(analysis).rename(str).to_dict()
        if analysis.kind == "model":
            found["log_bayes_factor_against_gaussian"] = against_gaussian(analysis)
    return found

"""A fit's or an average's coefficients, as the formula defines them."""

from dataclasses import replace

from bayesreg import plots
from bayesreg._core.facade import inner
from bayesreg._display.formats import BIC_SUMMARY
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.parts import BY_BIC, Chart, Section


def coefficients(result: Regression, tables: dict[str, Table], tangled: bool) -> Section:
    """Tabulate and draw them. ``tangled`` says that some predictor has several terms."""
    warning = (
        "A predictor with a square or an interaction has several coefficients, and none of them "
        "alone gives its effect or even its sign. For that, read the effects above."
    )
    own = _beside_bic(result, tables["coefficients"])
    noise = [tables.get("sigma"), tables.get("dispersion")]
    blocks = [warning * tangled, own, tables.get("ratios"), *noise, _densities(result)]
    return Section("Coefficients", blocks)


def _densities(result: Regression) -> Chart:
    caption = (
        "Each coefficient's posterior density, in the data's own units. The area over a range is "
        "the probability that the coefficient lies in it. A dotted line marks zero."
    )
    if result.n_models > 1:
        caption = (
            "The spike at zero is as tall as the probability that the term is left out. The curve "
            "is the coefficient's density when it is in, and its peak is as tall as the "
            "probability of that."
        )
    return Chart("Posterior densities", plots.densities(result), result.posterior.accuracy, caption)


def _beside_bic(result: Regression, table: Table) -> Table:
    if not inner(result).has_bic:
        return table
    assert isinstance(table.accuracy, dict)
    bic = inner(result).weighted("bic").marginals()
    return replace(
        formatted(table, BIC_SUMMARY),
        frame=table.frame.assign(bic_mean=bic.mean, bic_sd=bic.sd),
        accuracy=table.accuracy | dict.fromkeys(["bic_mean", "bic_sd"], BY_BIC),
        caption=f"{table.caption} bic_mean and bic_sd are what BIC weights would give.",
    )

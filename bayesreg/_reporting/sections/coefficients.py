"""A fit's or an average's coefficients, as the formula defines them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg import plots
from bayesreg._core.facade import inner
from bayesreg._data.design.coefficients import reader_labels
from bayesreg._display.formats import BIC_SUMMARY
from bayesreg._display.tables import Table, formatted
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.parts import BY_BIC, Chart, Section, attempt
from bayesreg._reporting.sizes import Sizes
from bayesreg.priors import Normal


def coefficients(result: Regression, tables: dict[str, Table], sizes: Sizes) -> Section:
    """Tabulate and draw them. A density would make too much of one that is not estimable."""
    several, ratios = result.n_models > 1, tables.get("ratios")
    labels, note = reader_labels(inner(result).design, not several)
    if ratios and not several and among_effects(ratios, sizes):
        ratios = None
    if ratios:  # the effects have ratios too, which differ from these
        given = ", if its term is in the model" * several
        title = f"{ratios.title} for each coefficient{given}"
        # The table of coefficients, just above, has the note.
        ratios = replace(ratios, title=title, caption=ratios.caption.removesuffix(note))
    own = _beside_bic(result, tables["coefficients"])
    lost = any(label.endswith("(not estimable)") for label in labels.values())
    own_keys = [inner(result).model.likelihood.heading.key, "cutpoints", "row_weights"]
    known = isinstance(result.prior, Normal)  # σ is
    own_parameters = [] if known else map(tables.get, dict.fromkeys(own_keys))
    blocks = [own, ratios, *own_parameters, None if lost else _densities(result)]
    # The coefficients of a spline mean nothing one by one.
    encoder = inner(result).design.encoder
    splines = any(each.fields for each in encoder.inputs.values()) or bool(encoder.curves)
    return Section("Coefficients", blocks, technical=splines)


def among_effects(ratios: Table, sizes: Sizes) -> bool:
    """Return whether the table of effects already has every one of some ratios."""
    if len(ratios.frame) > len(sizes.frame):
        return False
    with np.errstate(over="ignore"):
        given = np.exp(sizes.frame[["lower", "upper"]].to_numpy())
    same = np.isclose(ratios.frame[["lower", "upper"]].to_numpy()[:, None], given, 1e-3, 0)
    return bool(same.all(axis=2).any(axis=1).all())


def _densities(result: Regression) -> Chart | str:
    caption = (
        "Each coefficient's posterior density, on the scale of the table. The area over a range is "
        "the probability that the coefficient lies in it. A dotted line marks zero."
    )
    if result.n_models > 1:
        caption = (
            "The spike at zero is as tall as the probability that the term is left out. The curve "
            "is the coefficient's density when it is in, and its peak is as tall as the "
            "probability of that."
        )
    return attempt(
        "Posterior densities", lambda: plots.densities(result), result.posterior.accuracy, caption
    )


def _beside_bic(result: Regression, table: Table) -> Table:
    if not inner(result).has_bic:
        return table
    assert isinstance(table.accuracy, dict)
    bic = inner(result).weighted("bic").marginals()
    return replace(
        formatted(table, BIC_SUMMARY),
        frame=table.frame.join(pd.DataFrame({"bic_mean": bic.mean, "bic_sd": bic.sd}, bic.index)),
        accuracy=table.accuracy | dict.fromkeys(["bic_mean", "bic_sd"], BY_BIC),
        caption=f"{table.caption} The last two columns weight the models by BIC instead.",
    )

"""Predictions for new rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesreg._core.distribution import Distribution, only
from bayesreg._core.facade import inner
from bayesreg._data.frames import as_source
from bayesreg._data.source import Data
from bayesreg._display.formats import BIC_SUMMARY
from bayesreg._display.tables import formatted
from bayesreg._fitting.estimates import estimates_table
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.parts import BY_BIC, Section


def predictions(result: Regression, new: Data, most: int | None) -> Section:
    """Tabulate the predictions for new rows, or for the first ``most`` of them."""

    def summary(distribution: Distribution) -> pd.DataFrame:
        shown = np.arange(len(distribution))[:most]
        return only(distribution, shown).summary().iloc[shown]

    exact = result.predict(new)
    frame = summary(exact).rename_axis(exact.index.name or "row")
    if as_source(new):
        frame.index += 1  # a file's rows count from 1
    caption = "The distribution of a new observation at each row, noise included."
    if len(frame) < len(exact):
        caption += f" These are the first {len(frame):,} of {len(exact):,} rows."
    table = estimates_table(inner(result), "Predictions for new rows", frame, caption)
    if inner(result).has_bic:
        assert isinstance(table.accuracy, dict)
        bic = summary(result.predict(new, weighting="bic")).add_prefix("bic_")
        table = replace(
            formatted(table, BIC_SUMMARY),
            frame=frame.assign(**{name: bic[name].to_numpy() for name in bic}),
            accuracy=table.accuracy | dict.fromkeys(bic, BY_BIC),
            caption=f"{table.caption} The columns marked BIC weight the models by BIC instead.",
        )
    return Section("Predictions", [table])

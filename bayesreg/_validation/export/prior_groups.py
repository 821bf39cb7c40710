"""The groups of a DataTree that ArviZ's prior checks, power scaling and R² read."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.design.rows import Rows
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.prior_predictive import holding
from bayesreg._models.posterior.simulation import linear_predictor


def add_groups(
    tree: xr.DataTree, analysis: Analysis, drawn: Mapping[str, Floats], rows: Rows, seed: int
) -> None:
    """Add ``fitted``, ``log_prior`` and the prior's groups, where the models can give them."""
    models, rng = analysis.model, np.random.default_rng([seed, 2])
    posterior, y = tree["posterior"].to_dataset(), tree["log_likelihood"].to_dataset()["y"]
    each = y.isel(row=0, drop=True)

    def like(template: xr.DataArray, values: np.ndarray) -> xr.DataArray:
        return template.copy(data=values.reshape(template.shape))

    fitted = {"mu": like(y, models.mean_response(drawn, rows))}
    if "sigma" in drawn:
        fitted["sigma"] = like(each, drawn["sigma"] * np.sqrt(np.mean(1 / rows.precision)))
    elif (family := analysis.design.encoder.schema.family) is not None:
        trials = 1.0 if rows.trials is None else rows.trials
        d = family.given([drawn[each.name][:, None] for each in family.parameters])
        noise = family.variance(trials, linear_predictor(analysis.design, drawn, rows), d).mean(1)
        fitted["sigma"] = like(each, np.sqrt(noise))
    tree["fitted"] = xr.Dataset(fitted)
    if (density := _log_prior(analysis, drawn, rows)) is not None:
        tree["log_prior"] = xr.Dataset({"density": like(each, density)})
    try:
        values, held = analysis.draw_prior(each.size, rng)
    except BayesregError as refusal:
        tree.attrs["prior_note"] = str(refusal)
        return
    with np.errstate(all="ignore"):
        responses = models.simulate(values, rows, rng)
    about = {"note": holding(held)} if held else {}
    shared = {
        name: like(array, values[name]) for name, array in posterior.items() if name in values
    }
    tree["prior"] = xr.Dataset(shared, attrs=about)
    tree["prior_predictive"] = xr.Dataset({"y": like(y, responses)}, attrs=about)


def _log_prior(analysis: Analysis, drawn: Mapping[str, Floats], rows: Rows) -> Floats | None:
    columns = drawn["coefficients"] != 0
    if not isinstance(analysis, Averaged):
        return analysis.model.log_prior(np.ones_like(columns), drawn)
    # Each draw's model is read off its zeros. A slope that g = 0 removes hides it.
    sample, space = analysis.searched.exact.sample, analysis.space
    keys = map(bytes, space.columns(sample.models))
    place = dict(zip(keys, range(len(sample.models)), strict=True))
    found = np.array([place.get(bytes(model), -1) for model in columns])
    if found.min() < 0 or analysis.model.coefficients.evidence_is_maximum:
        return None
    if (density := analysis.model.log_prior(columns, drawn)) is None:
        return None
    # Models differ in dimension, so a density in the data's units would favour some by the units.
    spreads, unit = rows.x.std(axis=0), rows.target.std() if "sigma" in drawn else 1.0
    log_units = np.log(unit or 1.0) - np.log(np.where(spreads > 0, spreads, 1))
    log_prior = space.log_weight(sample.models[found]) - analysis.prior_sums.log_total
    return density + columns @ log_units + log_prior

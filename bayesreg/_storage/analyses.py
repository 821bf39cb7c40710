"""The saved form of a fit or an average, of any class of models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayesreg._averaging.averaged import Averaged, average_models
from bayesreg._averaging.search import Search
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._averaging.space.dilution import needs_rows
from bayesreg._core.arrays import Arrays
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import as_names
from bayesreg._data.design.design import Design
from bayesreg._data.tables.excerpt import Excerpt
from bayesreg._display.cautions import code_of, with_codes
from bayesreg._display.records import plain
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.diagnostics.dependence import CLUSTERED, LEFTOVER, SERIAL
from bayesreg._models.model import Model
from bayesreg._storage.archive import nested, within
from bayesreg._storage.search_results import check_search, search_from_state, search_state
from bayesreg.priors import ModelPrior, Prior
from bayesreg.priors._base import Declared, arguments


def declared(prior: Declared, kinds: Mapping[str, type]) -> dict[str, Any]:
    """Return a prior's JSON, if its name alone will bring it back."""
    if kinds.get(prior.name) is not type(prior):
        raise BayesregError(
            f"A result under your own prior {type(prior).__name__} cannot be saved, since a file "
            "holds no code. Keep its tables or its to_dict, or fit it again when you need it."
        )
    return {"name": prior.name, "arguments": plain(arguments(prior))}


def redeclared[T](state: dict[str, Any], kinds: Mapping[str, type[T]]) -> T:
    """Invert `declared`."""
    return kinds[state["name"]](**state["arguments"])


def choices_state(rules: Constraints, plan: Search) -> dict[str, Any]:
    """Return the JSON of the models allowed and of how they are searched."""
    search = {name: getattr(plan, name) for name in ("search", "seed", "draws", "chains")}
    return plain(vars(rules) | search)


def choices_from_state(state: dict[str, Any]) -> tuple[Constraints, Search]:
    """Invert `choices_state`. A classifier of version 1 had no choice of search."""
    always = as_names(state["always"], "always")
    rules = Constraints(
        bool(state["listed"]),
        always,
        state["max_size"],
        state["heredity"],
        state.get("together", ()),
    )
    search = {name: state[name] for name in ("search", "seed", "draws", "chains") if name in state}
    return rules, Search(**search)


def analysis_state(analysis: Analysis, rows: bool) -> tuple[dict[str, Any], Arrays]:
    """Return the JSON and arrays of all but the design, the priors and the level."""
    arrays = {} if rows else nested("models", analysis.model.method.state(analysis.retained))
    if not isinstance(analysis, Averaged):
        return _dependence(analysis), arrays
    if analysis.space.dilution and needs_rows(analysis.design) and not rows:
        raise BayesregError(
            "Under the prior dilution, only a Gaussian result can be saved without its rows."
        )
    searched, found = search_state(analysis.searched)
    state = choices_state(analysis.rules, analysis.plan) | {"survey": searched}
    return state | _dependence(analysis), arrays | found


def _dependence(analysis: Analysis) -> dict[str, Any]:
    """Return the cautions that may rest on unused columns, since those columns are not saved."""
    if analysis.design.excerpt is None:
        return {}
    kinds = CLUSTERED, SERIAL, LEFTOVER
    found = [each for each in analysis.best.cautions if code_of(each) in kinds]
    names, codes = analysis.best.design.encoder.names, [*map(code_of, found)]
    return plain({"dependence": {"columns": names, "cautions": found, "codes": codes}})


def analysis_from_state(
    design: Design,
    prior: Prior,
    model_prior: ModelPrior | None,
    level: float,
    state: dict[str, Any],
    arrays: Arrays,
    at_mode: bool = False,
) -> Analysis:
    """Invert `analysis_state`. With a ``model_prior`` it is an average."""
    if seen := state.get("dependence"):
        noticed = {tuple(seen["columns"]): with_codes(seen["cautions"], seen["codes"])}
        design = replace(design, excerpt=Excerpt(None, noticed=noticed))
    models = Model.of(design, prior, at_mode)
    if saved := within("models", arrays):
        models = Model(models.method.restored(saved))
    if model_prior is None:
        return Analysis.of(models, level)
    searched = search_from_state(state["survey"], arrays)
    average = average_models(models, model_prior, *choices_from_state(state), level, searched)
    check_search(average)
    return average

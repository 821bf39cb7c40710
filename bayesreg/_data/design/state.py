"""A design as strict JSON and arrays of floats. Saved files depend on this layout for good.

``meta`` holds the formulas, the kind of each column, what each expression learned, the summary
and the factor's scalars. ``arrays`` holds the factor's ``r`` and ``means`` and, if rows are kept,
``values`` (one column for each data column, a factor as codes), ``index`` and a sample's ``keys``.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.families import family_named
from bayesreg._data import limits
from bayesreg._data.design.encoder import Encoder, Scope
from bayesreg._data.design.layout import Submodels
from bayesreg._data.design.learning import with_groups
from bayesreg._data.design.reduction import Sample
from bayesreg._data.design.summary import DataSummary
from bayesreg._data.formula.contrasts import Level, is_level
from bayesreg._data.formula.expressions import Expression, Functions
from bayesreg._data.formula.parsing import expand
from bayesreg._data.readers.reading import Reading
from bayesreg._data.tables.columns import Columns, Kind
from bayesreg._data.tables.roles import Computed, Roles
from bayesreg._data.tables.schema import Schema, family_for
from bayesreg._data.tables.timeline import Timeline
from bayesreg._data.tables.variables import Variable
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._display.wording import listing

# Version 2 added the keys submodels, terms, empty, singles, computed, family, controls,
# group_prior, parts and timeline.
_VERSION = 3
_RENUMBERED = "The index was not saved, so the rows that were used are numbered from 0."
Arrays = Mapping[str, np.ndarray]


def write(
    encoder: Encoder,
    summary: DataSummary,
    factor: Factor | None,
    columns: Columns | None,
    sample: Sample | None,
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the state of a design's parts."""
    schema, scope = encoder.schema, encoder.scope
    plain_roles = schema.kinds.keys() - schema.computed.expressions.keys()
    meta: dict[str, Any] = {
        "version": _VERSION,
        "formulas": schema.model.formulas,
        "dot": schema.model.dot,
        "columns": list(schema.kinds.items()),
        "roles": vars(schema.roles),
        "functions": list(schema.functions),
        "labels": schema.classifies,
        "family": schema.family and schema.family.name,
        "computed": [name for name in schema.roles.columns if name not in plain_roles],
        "controls": schema.model.structure.control_codes,
        "group_prior": schema.group_prior,
        "centred": schema.centred,
        "parts": scope.parts,
        "timeline": schema.timeline.to_state(),
        "singles": sorted(schema.singles),
        "missing": schema.reading.given.missing,
        "reading": schema.reading.to_state(),
        # In the order in which the formulas first use them, the response first.
        "variables": [
            {"levels": v.levels, "fields": v.fields, "states": _states(v)}
            for v in (encoder.outcome, *encoder.inputs.values())
        ],
        "submodels": scope.submodels and vars(scope.submodels),
        "selection": scope.selection,
        "terms": scope.terms,
        "empty": [{"factors": f, "cells": np.flatnonzero(t)} for f, t in scope.empty.items()],
        "names": encoder.names,
        "summary": {key: value for key, value in summary.to_dict().items() if key != "factors"},
        "missing_values": dict(summary.missing),
        "doubts": {note: note.code for note in summary.notes if isinstance(note, Caution)},
        "factor": factor and {"weight": factor.weight, "log_weight": factor.log_weight},
        "rows": None,
    }
    arrays = {} if factor is None else {"r": factor.r, "means": factor.means}
    if sample is not None:
        columns, arrays["keys"] = sample.columns, sample.keys
    if columns is not None:
        texts = {
            n: columns.values[n].remove_unused_categories() for n in sorted(schema.text_columns)
        }
        values = [texts.get(name, columns.values[name]) for name in schema.kinds]
        arrays["values"] = np.column_stack([getattr(v, "codes", v) for v in values]).astype(float)
        index = columns.index
        # An index that is named, or is not numbers, may say who each row is.
        numbers = index.dtype.kind in "iu" and not index.hasnans and abs(index).max() < 2**53
        if not numbers or index.name is not None:
            index = pd.RangeIndex(len(index))
            meta["summary"]["notes"] = list(dict.fromkeys([*summary.notes, _RENUMBERED]))
        arrays["index"] = index.to_numpy(dtype=float)
        meta["rows"] = {
            "sampled": sample is not None,
            "labels": None,  # version 0.2.0 saved a text index
            "levels": {name: list(text.categories) for name, text in texts.items()},
        }
    return plain(meta), arrays


def _states(variable: Variable) -> list[Any]:
    return [variable.states[transform.text] for transform in variable.expression.transforms]


class _DamagedError(Exception):
    pass


def _require(holds: object, what: str) -> None:
    if not holds:
        raise _DamagedError(what)


def _field(owner: Any, key: str, *kinds: type, optional: bool = False) -> Any:
    _require(isinstance(owner, Mapping) and key in owner, key)
    _require(type(owner[key]) in kinds or (optional and owner[key] is None), key)
    return owner[key]


def _texts(owner: Any, key: str, *, optional: bool = False) -> Any:
    items = _field(owner, key, list, optional=optional)
    _require(all(isinstance(item, str) for item in items or ()), key)
    return None if items is None else tuple(items)


def _levels(owner: Any, key: str) -> tuple[Level, ...]:
    items = _field(owner, key, list)
    _require(items and all(map(is_level, items)) and len(set(items)) == len(items), key)
    return tuple(items)


def _array(arrays: Arrays, key: str, *shape: int | None) -> Floats:
    array = np.asarray(arrays.get(key))
    _require(array.dtype.kind in "fiu" and array.ndim == len(shape) and array.size, key)
    _require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), key)
    _require(np.isfinite(array).all(), key)
    return array.astype(float)


def _variable(expression: Expression, saved: Any, schema: Schema) -> Variable:
    states = _field(saved, "states", list)
    _require(len(states) == len(expression.transforms), "states")
    pairs = list(zip(expression.transforms, states, strict=True))
    _require(all(isinstance(s, dict) and t.accepts(s) for t, s in pairs), "states")
    levels = (
        None if _field(saved, "levels", list, optional=True) is None else _levels(saved, "levels")
    )
    fields = _texts(saved, "fields", optional=True)
    _require(
        len(levels or ()) <= limits.LEVELS and fields != () and not (levels and fields), "levels"
    )
    _require(schema.kinds.keys() >= set(expression.variables), "columns")
    return Variable(expression, levels, fields, {t.text: state for t, state in pairs})


def _positions(owner: Any, key: str, *, optional: bool = False) -> Any:
    items = _field(owner, key, list, optional=optional)
    _require(all(type(j) is int and j >= 0 for j in items or ()), key)
    return None if items is None else tuple(items)


def _scope(meta: Any, variables: Mapping[str, Variable]) -> Scope:
    chosen = _positions(meta, "selection", optional=True)
    selection = None if chosen is None else np.array(chosen, dtype=np.intp)
    if meta["version"] == 1:
        return Scope(selection=selection)
    submodels = None
    if (saved := _field(meta, "submodels", dict, optional=True)) is not None:
        submodels = Submodels(_field(saved, "heredity", bool), _positions(saved, "forced"))
    empty = {}
    for table in _field(meta, "empty", list):
        factors = _texts(table, "factors")
        shape = [len(variables[code].levels or ()) for code in factors]
        _require(len(shape) > 1 and 0 < math.prod(shape) <= limits.COLUMNS + 1, "empty")
        empty[factors] = np.zeros(shape, bool)
        empty[factors].flat[list(_positions(table, "cells"))] = True
    parts = _texts(meta, "parts", optional=True) if "parts" in meta else None
    return Scope(submodels, selection, _positions(meta, "terms", optional=True), empty, None, parts)


def _encoder(meta: Any, functions: Functions) -> Encoder:
    called = _texts(meta, "functions")
    if absent := [name for name in called if name not in functions]:
        raise BayesregError(
            f"The saved formula calls {listing(absent)}, and code is never saved. "
            f"Load it in Python with functions={{{absent[0]!r}: ...}}."
        )
    functions = {name: functions[name] for name in called}
    controls = _texts(meta, "controls") if "controls" in meta else ()
    formulas, dot = _texts(meta, "formulas"), _texts(meta, "dot")
    model = expand(formulas, dot, functions, quiet=True, controls=controls)
    kinds = dict(_field(meta, "columns", list))
    _require(all(isinstance(n, str) and k in get_args(Kind) for n, k in kinds.items()), "columns")
    saved = _field(meta, "roles", dict)
    roles = Roles(*(_field(saved, role, str, optional=True) for role in vars(Roles())))
    named = set(roles.columns).difference(_texts(meta, "computed") if "computed" in meta else ())
    computed = Computed.of(roles, named, functions).with_offsets(model.offsets)
    _require(all(kinds.get(name) == "number" for name in computed.names(roles)), "roles")
    _require(kinds.keys() >= set(computed.sources(computed.expressions)), "columns")
    reading = Reading.from_state(meta.get("reading"), _texts(meta, "missing", optional=True))
    singles = frozenset(_texts(meta, "singles") if "singles" in meta else ())
    classifies, family = _field(meta, "labels", bool), family_named(meta.get("family"))
    family = family_for(model.response, family)
    schema = Schema(model, roles, kinds, functions, classifies, reading, singles, computed, family)
    schema = replace(schema, centred="centred" in meta and _field(meta, "centred", bool))
    if "timeline" in meta:
        line = Timeline.of(model.structure.clocks, [model.response, *model.inputs, *model.offsets])
        schema = replace(
            schema,
            timeline=line.restored(_field(meta, "timeline", dict), schema.given_kinds, functions),
            group_prior=_field(meta, "group_prior", str, optional=True),
        )
    expressions = [model.response, *model.expressions.values()]
    learned = _field(meta, "variables", list)
    _require(len(learned) == len(expressions), "variables")
    outcome, *inputs = (_variable(*pair, schema) for pair in zip(expressions, learned, strict=True))
    _require((outcome.levels is not None) == classifies or family, "labels")
    variables = dict(zip(model.expressions, inputs, strict=True))
    encoder = Encoder(schema, outcome, variables, _scope(meta, variables))
    _require(encoder.names == _texts(meta, "names"), "names")
    return encoder


def _mapping(meta: Any, key: str, kind: type) -> dict[str, Any]:
    """Return a mapping that older files lack."""
    found = _field(meta, key, dict) if key in meta else {}
    _require(all(type(value) is kind for value in found.values()), key)
    return found


def _summary(meta: Any, encoder: Encoder) -> DataSummary:
    saved = _field(meta, "summary", dict)
    n, rows, dropped = (_field(saved, key, int) for key in ("n", "n_rows", "n_dropped"))
    _require(0 < rows <= n < 2**63 and dropped >= 0 and (encoder.frequencies or n == rows), "n")
    source = _field(saved, "source", str, optional=True)
    fingerprint = _field(saved, "fingerprint", str)
    codes, missing = _mapping(meta, "doubts", str), Counter(_mapping(meta, "missing_values", int))
    notes = tuple(Caution(t, codes[t]) if t in codes else t for t in _texts(saved, "notes"))
    return DataSummary(n, rows, dropped, encoder.factors, notes, source, fingerprint, (), missing)


def _factor(saved: Any, arrays: Arrays, encoder: Encoder, n: int) -> Factor:
    width = len(encoder.names) + 1
    r, means = _array(arrays, "r", None, width), _array(arrays, "means", width)
    _require(len(r) <= width and not np.tril(r, -1).any(), "r")
    weight, log_weight = (float(_field(saved, key, float, int)) for key in ("weight", "log_weight"))
    _require(0 < weight < math.inf and math.isfinite(log_weight), "weight")
    return Factor(r, means, n, weight, log_weight)


def _columns(saved: Any, arrays: Arrays, schema: Schema) -> Columns:
    matrix = _array(arrays, "values", None, len(schema.kinds))
    labels = _texts(saved, "labels", optional=True)
    if labels is None:
        numbers = _array(arrays, "index", len(matrix))
        _require(abs(numbers).max() < 2**53, "index")
        labels = numbers.astype(np.int64)
    _require(len(labels) == len(matrix), "labels")
    values: dict[str, Any] = {}
    for (name, kind), column in zip(schema.kinds.items(), matrix.T.copy(), strict=True):
        if kind == "text":
            levels = pd.Index(_levels(_field(saved, "levels", dict), name), dtype=object)
            _require(np.isin(column, np.arange(len(levels))).all(), "values")
            values[name] = pd.Categorical.from_codes(column.astype(np.intp), levels, ordered=True)
        else:
            values[name] = column.astype(bool) if kind == "flag" else column
    columns = Columns(values, pd.Index(labels))
    schema.roles.check(columns)
    return columns


def read(
    meta: Any, arrays: Arrays, functions: Functions
) -> tuple[Encoder, DataSummary, Factor | None, Columns | None, Sample | None]:
    """Return a design's parts. Formula text goes through the same allow-list as any other."""
    try:
        if _field(meta, "version", int) > _VERSION:
            raise BayesregError("The saved design is from a newer bayesreg. Upgrade to load it.")
        _require(meta["version"] >= 1, "version")
        encoder = _encoder(meta, functions)
        summary = _summary(meta, encoder)
        factor = None
        if encoder.schema.reducible:
            factor = _factor(_field(meta, "factor", dict), arrays, encoder, summary.n)
        rows = _field(meta, "rows", dict, optional=True)
        _require(not encoder.schema.model.structure or (rows and not rows["sampled"]), "rows")
        if rows is None:
            return encoder, summary, factor, None, None
        columns = _columns(rows, arrays, encoder.schema)
        if _field(rows, "sampled", bool):
            sample = Sample(columns, _array(arrays, "keys", len(columns)))
            return encoder, summary, factor, None, sample
        _require(len(columns) == summary.n_rows, "n_rows")
        return with_groups(encoder, columns), summary, factor, columns, None
    except _DamagedError as error:
        raise BayesregError(f"The saved design is damaged: {error} is missing or wrong.") from None
    except (
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        OverflowError,
        SyntaxError,
    ) as error:
        raise BayesregError(f"The saved design is damaged: {error}.") from error

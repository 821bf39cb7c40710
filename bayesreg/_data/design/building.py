"""From formulas and data to a design, in one pass: read, type, learn, encode and factor."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bayesreg._core.errors import BayesregError
from bayesreg._core.families import family_named
from bayesreg._data.design.design import Design
from bayesreg._data.design.encoder import Encoder
from bayesreg._data.design.learning import learn_encoder, with_groups
from bayesreg._data.design.notes import column_notes
from bayesreg._data.design.reduction import factorise
from bayesreg._data.design.rows import Rows
from bayesreg._data.design.streaming import Stream, open_data
from bayesreg._data.design.summary import STREAMED, DataSummary, Fingerprint, tally_notes
from bayesreg._data.formula.expressions import Functions, quote
from bayesreg._data.formula.parsing import check_formulas, check_functions
from bayesreg._data.formula.structure import StructureOptions
from bayesreg._data.readers.source import Data
from bayesreg._data.tables.columns import Columns
from bayesreg._data.tables.excerpt import Excerpt
from bayesreg._data.tables.formulas import Formulas
from bayesreg._data.tables.loading import as_source, files_of, load
from bayesreg._data.tables.missing_codes import refuse_codes
from bayesreg._data.tables.roles import Roles
from bayesreg._data.tables.schema import Tally, find_schema
from bayesreg._data.tables.spellings import found_levels, refuse_stray_spellings

_FEW_ROWS = 5_000  # which are hashed sooner than a thread starts


def _check_effects(encoder: Encoder, most: int) -> None:
    """Refuse a term of factors with too many effects, before its columns take time and memory."""
    for name, term in zip(encoder.terms, encoder.layout.terms, strict=True):
        factors = [encoder.inputs[code] for code in term]
        count = math.prod(len(factor.levels) - 1 if factor.levels else 0 for factor in factors)
        if count > most:
            group = ":".join(quote(n) for factor in factors for n in factor.expression.variables)
            raise BayesregError(
                f"Under the prior anova a term is limited to {most:,} effects, and {name} has "
                f"{count:,}. Make it a group term, as in (1 | {group})."
            )


def _owned(encoder: Encoder, columns: Columns, rows: Rows) -> Columns:
    """Return columns that share memory with the design matrix, and none with the user's table."""
    plain = {v.expression.code: v for v in encoder.inputs.values() if v.expression.is_column}
    views = {}
    for j, recipe in enumerate(encoder.layout.recipes):
        if len(recipe) == 1 and recipe[0][0] in plain:
            name = plain[recipe[0][0]].expression.label
            if encoder.schema.kinds[name] == "number":
                views[name] = rows.x[:, j]
    values = {n: views[n] if n in views else v.copy() for n, v in columns.values.items()}
    return replace(columns, values=values, index=columns.index.copy(deep=True))


def build_design(
    formulas: str | Sequence[str],
    data: Data,
    *,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Functions | None = None,
    classifies: bool = False,
    family: str | None = None,
    structure: StructureOptions | None = None,
    heredity: bool | None = None,
    always: Sequence[str] | None = (),
) -> Design:
    """Read data and encode it, with the same rows for every formula.

    If it ``classifies``, the response is a class. Such data is never streamed, and has no factor;
    nor has that of any ``family`` but the Gaussian.
    Without ``structure``, group terms and ``ar1`` are refused.
    With ``heredity`` true or false, the columns serve every model of an average.
    """
    texts, controls = check_formulas(formulas), structure.controls if structure else ()
    wanted = Formulas(
        texts, Roles(weights, frequencies, offset), check_functions(functions), controls
    )
    kind = family_named(family)
    opened = open_data(data, wanted, whole=classifies or kind is not None)
    head = opened.head() if isinstance(opened, Stream) else opened
    schema, notes = find_schema(wanted, head, classifies, kind, structure)
    if isinstance(opened, Stream) and not schema.streams:
        opened = head = load(data, wanted, fitted=True)
        schema, notes = find_schema(wanted, head, classifies, kind, structure)
    source = as_source(data)

    def scoped(encoder: Encoder) -> Encoder:
        if structure and structure.most_effects:
            _check_effects(encoder, structure.most_effects)
        return encoder if heredity is None else encoder.for_submodels(heredity, always)

    def summarise(encoder: Encoder, tally: Tally, fingerprint: str) -> DataSummary:
        return DataSummary(
            tally.observations,
            tally.rows,
            tally.dropped,
            encoder.factors,
            tuple(dict.fromkeys([*tally_notes(tally), *notes, *column_notes(encoder)])),
            os.fspath(source.path) if source else None,
            fingerprint,
            files_of(data),
            tally.missing,
        )

    if isinstance(opened, Stream):
        encoder = scoped(opened.learn(schema, head))
        refuse_stray_spellings(encoder.factors)
        total, digest = opened.reduce(encoder)
        total.tally.check()
        notes.append(STREAMED)
        summary = summarise(encoder, total.tally, digest)
        design = Design(encoder, summary, total.factor, None, total.sample)
        return replace(design, excerpt=Excerpt.of(schema, head)).lacking(total.empty)
    columns, tally = schema.training_rows(head)
    tally.check()
    refuse_codes(schema, columns)
    refuse_stray_spellings(found_levels(columns))
    encoder = scoped(learn_encoder(schema.after(head), lambda _: columns, tally.rows))
    encoder = with_groups(encoder, columns)
    if empty := encoder.empty_cells(columns):
        encoder = encoder.scoped(empty=empty)
    fingerprint = Fingerprint()
    with ThreadPoolExecutor(1) as pool:
        # Hashing releases the interpreter's lock, so it can run beside the factorisation.
        hashed = pool.submit(fingerprint.update, columns) if len(columns) > _FEW_ROWS else None
        rows = encoder.rows(columns)
        factor = factorise(encoder, rows) if schema.reducible else None
    summary = summarise(
        encoder, tally, str(hashed.result() if hashed else fingerprint.update(columns))
    )
    columns = _owned(encoder, columns, rows)
    design = Design(encoder, summary, factor, columns, None, Excerpt.of(schema, head, columns))
    vars(design)["rows"] = rows  # fills the cached property
    return design

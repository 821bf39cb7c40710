"""The order of the report of a fit or an average."""

from dataclasses import replace

from bayesreg._averaging.average import Average
from bayesreg._core.facade import inner
from bayesreg._fitting.meta_analysis import is_meta_analysis
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.facts import model_facts
from bayesreg._reporting.parts import Chapter, Section, chapter, described, report_seed
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sections import (
    findings,
    meta_analysis,
    methods,
    models,
    responses,
    structure,
)
from bayesreg._reporting.sections.coefficients import coefficients
from bayesreg._reporting.sections.curves import curves
from bayesreg._reporting.sections.fit_to_data import fit_to_data
from bayesreg._reporting.sections.remedies import remedies
from bayesreg._reporting.sizes import Sizes, sizes_of


@chapter.register
def _regression(result: Regression) -> Chapter:
    analysis, tables, cite = inner(result), result.tables(), Citations()
    described.get(set()).add(id(analysis))
    sizes, is_meta = sizes_of(analysis, report_seed.get()), is_meta_analysis(analysis)
    opening, sections, tabulated = effects(result, sizes)
    share = [] if is_meta else findings.explained(result)
    opening += share
    sections[:0] = responses.outcomes(result, sizes), remedies(result, sizes)
    if isinstance(result, Average):
        opening += models.sentences(result)
        sections += models.sections(result, tables)
        model = methods.of_average(result, cite)
    else:
        model = methods.of_fit(result, cite)
    model.insert(1, responses.methods(result, cite))
    if is_meta:
        sections.insert(0, meta_analysis.studies(result))
        model.insert(1, meta_analysis.methods(result, cite))
    else:
        sections += structure.dependence(result, tables)
    summaries = methods.of_summaries(result, tabulated, bool(share), cite)
    sections += [fit_to_data(result), coefficients(result, tables, sizes)]
    has_news = opening or analysis.model.hyperparameters or any(s.findings for s in sections)
    return Chapter(
        sections,
        [" ".join(filter(None, sentences)) for sentences in (model, summaries)],
        model_facts(result),
        cite.references,
        [*opening, *findings.context(result, groups=not is_meta)] if has_news else None,
    )


def effects(result: Regression, sizes: Sizes) -> tuple[list[str], list[Section], Sizes]:
    """Return the sentences, the sections and their sizes. A curve that turns has no one size."""
    shapes, turning = curves(result, sizes)
    rest = sizes.without(turning)
    table = findings.effects(result, rest)
    opening, shapes = (
        [*shapes.findings, *findings.effect_sentences(result, rest)],
        replace(shapes, findings=()),
    )
    if shapes.leads and len(rest.frame) == 1:  # one bar would add nothing to the curve
        table = replace(table, blocks=table.blocks[1:], leads=False)
    return opening, [shapes, table] if shapes.leads else [table, shapes], rest

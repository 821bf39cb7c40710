"""The order of the report of a fit or an average."""

from bayesreg._averaging.average import Average
from bayesreg._core.facade import inner
from bayesreg._fitting.regression import Regression
from bayesreg._reporting.facts import model_facts
from bayesreg._reporting.parts import Chapter, chapter, report_seed
from bayesreg._reporting.references import Citations
from bayesreg._reporting.sections import findings, methods, models, structure
from bayesreg._reporting.sections.coefficients import coefficients
from bayesreg._reporting.sections.fit_to_data import fit_to_data
from bayesreg._reporting.sizes import sizes_of


@chapter.register
def _regression(result: Regression) -> Chapter:
    tables, sizes, cite = result.tables(), sizes_of(inner(result), report_seed.get()), Citations()
    share = findings.explained(result)
    opening = [*findings.effect_sentences(result, sizes), *share]
    sections = [findings.effects(result, sizes)]
    if isinstance(result, Average):
        opening += models.sentences(result)
        sections += models.sections(result, tables)
        described = methods.of_average(result, cite)
    else:
        described = methods.of_fit(result, cite)
    summaries = methods.of_summaries(result, sizes, bool(share), cite)
    sections += [
        *structure.dependence(result, tables),
        fit_to_data(result),
        coefficients(result, tables, sizes),
    ]
    return Chapter(
        sections,
        [" ".join(filter(None, sentences)) for sentences in (described, summaries)],
        model_facts(result),
        cite.references,
        [*opening, *findings.context(result)]
        if opening or inner(result).model_class.hyperparameters
        else None,
    )

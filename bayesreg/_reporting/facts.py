"""Lines that several kinds of result put in a report's record."""

from pathlib import Path

from bayesreg._averaging.average import Average
from bayesreg._core.facade import inner
from bayesreg._data.design.summary import DataSummary
from bayesreg._display.wording import counted
from bayesreg._fitting.regression import Regression


class Verbatim(str):
    """A fact that is set as code."""


def data_facts(summary: DataSummary) -> dict[str, str]:
    """Say which data were used, without the folder that held them."""
    name = Path(summary.source).name if summary.source else "A table in memory"
    return {
        "Data": f"{name}, {counted(summary.n_rows, 'row')} used",
        "Data fingerprint (SHA-256)": Verbatim(summary.fingerprint),
    }


def model_facts(result: Regression) -> dict[str, str]:
    """Record a fit or an average: its priors, its evidence, its data and the call that gives it."""
    facts, summary = {"Prior": str(result.prior)}, inner(result).design.summary
    call = _call("fit", result)
    if isinstance(result, Average):
        call = _call("average", result, **_averaging_options(result))
        facts = {
            "Prior within models": str(result.prior),
            "Prior over models": str(result.model_prior),
        }
    if result.log_evidence is not None:
        error = result.accuracy["log_evidence"].error
        facts["Log evidence"] = (
            f"{result.log_evidence:.3f}"
            + (f" ± {error:.1g}" if error else "")
            + ", maximised over g" * inner(result).model.coefficients.evidence_is_maximum
        )
    facts |= data_facts(summary)
    if summary.factors:
        facts["Factors"] = summary.sentences()[1]
    if labels := inner(result).design.encoder.schema.reading.column_labels:
        facts["Columns"] = "; ".join(f"{name}: {label}" for name, label in labels.items())
    return facts | {"Call": Verbatim(call)}


def _averaging_options(result: Average) -> dict[str, object]:
    rules, plan = inner(result).rules, inner(result).plan
    sampled = {"draws": plan.draws, "chains": plan.chains} if result.search == "mcmc" else {}
    return {
        "model_prior": str(result.model_prior),
        "always": list(rules.always) or None,
        "max_size": rules.max_size,
        "heredity": None if rules.heredity is True else rules.heredity,
        "together": [list(group) for group in rules.together] or None,
        "search": result.search,
        **sampled,
        "seed": plan.seed,
    }


def _call(function: str, result: Regression, **options: object) -> str:
    """Return the Python that gives this result."""
    encoder = inner(result).design.encoder
    formula = list(encoder.formulas) if len(encoder.formulas) > 1 else encoder.formula
    roles = vars(encoder.schema.roles) | {
        "controls": encoder.schema.model.structure.control_codes or None,
        "group_prior": encoder.schema.group_prior,
    }
    family = encoder.schema.family and result.family
    given = {
        "family": family,
        "prior": str(result.prior),
        **options,
        **roles,
        "level": result.level,
    }
    arguments = "".join(f", {key}={value!r}" for key, value in given.items() if value is not None)
    return f"br.{function}({formula!r}, data{arguments})"

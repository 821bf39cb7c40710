"""A check against PyMC, and a simulation-based calibration."""

from bayesreg import plots
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.facade import inner
from bayesreg._display.wording import counted
from bayesreg._reporting.parts import Chapter, Chart, Section, attempt, chapter, described
from bayesreg._reporting.references import Citations
from bayesreg._validation.calibration.result import Calibration
from bayesreg._validation.claims.result import FALSE_ALARM_RATE, Validation

_SAMPLER = "How well PyMC sampled"


@chapter.register
def _validation(result: Validation) -> Chapter:
    tables, own = result.tables(), inner(result)
    sampled = tables["summary"].accuracy
    assert isinstance(sampled, Accuracy)
    evidence = [
        Chart(
            "Formulas over PyMC's draws",
            plots.claims(result),
            sampled,
            "Each curve is a density from the formula or the claimed draws, and each histogram is "
            "what PyMC sampled without it. They should coincide. The test sees gaps too small for "
            "the eye, so any quantity that failed comes first, dashed.",
        )
        if own.curves
        else None,
        Chart(
            "Every comparison",
            plots.z_scores(result),
            sampled,
            "The gap between formula and draws, in Monte Carlo standard errors. "
            + (
                "A point outside the shading is a real gap, and fails if it exceeds the tolerance."
                if own.tolerance is not None
                else "A right formula leaves every point inside the shading at least "
                f"{1 - FALSE_ALARM_RATE:.0%} of the time."
            ),
        )
        if result.comparisons["z"].notna().any()
        else None,
        Chart(
            "The density identity",
            plots.identity(result),
            Accuracy("exact", "PyMC's log density, without sampling"),
            "If q is the true posterior, log p(θ, y) − log q(θ) is the same at every θ. For a full "
            "conditional that holds with the other variables fixed. Points in the shading depart "
            "from it by rounding alone; points far above it show a wrong formula.",
        )
        if own.identities
        else None,
        tables.pop("summary"),
        tables.pop("failures", None),
    ]
    sections = [Section("Check against PyMC", evidence)]
    if result.trace is not None and _is_repeat(result):
        sections.append(Section(_SAMPLER, ["The same draws are diagnosed above."], True))
    elif result.trace is not None:
        charts = [
            attempt(
                "Ranks by chain",
                lambda: plots.rank(result),
                sampled,
                "ArviZ's rank plot for the quantities with the fewest effective draws, with a "
                "line for each chain. Chains that mix stay near zero; where they differ, p is "
                "below α and the points at fault are marked.",
            ),
            attempt(
                "Energy",
                lambda: plots.energy(result),
                sampled,
                "The two curves should be about as wide as each other. A much narrower transition "
                "curve means that the sampler is slow to reach the tails.",
            ),
        ]
        sections.append(Section(_SAMPLER, [*charts, *tables.values()], technical=True))
    cite = Citations()
    stated = own.statement
    facts = {"PyMC model": stated.model, "Claims": stated.claims} if stated else {}
    return Chapter(sections, _methods(result, cite), facts, cite.references)


@chapter.register
def _calibration(result: Calibration) -> Chapter:
    table = result.tables()["tests"]
    chart = Chart(
        "Where the true values fall",
        plots.calibration(result),
        table.accuracy,
        "ArviZ's ECDF plot of the posterior probability below each true value, which is uniform "
        "if the posterior is right. A hump is a posterior that lies too high, and a dip one too "
        "low. A wave that rises first is one too narrow, and a wave that falls first one too wide. "
        "The tests in the table are sharper than the band.",
    )
    cite = Citations()
    methods = (
        f"We ran simulation-based calibration {cite('Talts et al., 2018')} on "
        f"{counted(len(result.pit), 'data set')} drawn from "
        "the prior, testing whether the posterior probability below each true value is uniform "
        "and independent of the data, with a family-wise false-alarm rate of at most "
        f"{FALSE_ALARM_RATE:.0%}. {result.findings()[0]}"
    )
    return Chapter([Section("Calibration", [chart, table])], methods, references=cite.references)


def _is_repeat(result: Validation) -> bool:
    """Note the result's draws, and return whether the report has already diagnosed them."""
    assert result.trace is not None
    shown, first = described.get(set()), next(iter(result.trace["posterior"].data_vars.values()))
    key = hash(first.to_numpy().tobytes())
    repeat = key in shown
    shown.add(key)
    return repeat


def _methods(result: Validation, cite: Citations) -> str:
    sentences, own = [], inner(result)
    diagnostics = own.diagnostics
    table = result.comparisons.dropna(subset="z")
    if diagnostics and len(table):
        frame = diagnostics.frame
        divergences = diagnostics.divergences
        sentences.append(
            "We checked the computation against "
            f"{counted(diagnostics.chains, 'chain')} of {diagnostics.draws:,} draws from the same "
            f"model in PyMC {cite('Abril-Pla et al., 2023')}, at a family-wise false-alarm rate "
            f"of at most {FALSE_ALARM_RATE:.0%}. The largest R-hat was {frame['r_hat'].max():.3f} "
            f"and the smallest bulk effective sample size {frame['ess_bulk'].min():,.0f} "
            f"{cite('Vehtari et al., 2021')}"
            + ("." if divergences is None else f", with {counted(divergences, 'divergence')}.")
        )
    elif len(table):
        sentences.append(
            "We checked the analytic marginal likelihood by bridge sampling in PyMC "
            f"{cite('Abril-Pla et al., 2023')} at {counted(len(table), 'setting')} of the "
            "hyperparameters."
        )
    elif own.identities:
        points = sum(len(found.residuals) for found in own.identities)
        sentences.append(
            "We tested whether each analytic density is proportional to the joint density in PyMC "
            f"{cite('Abril-Pla et al., 2023')}, at {counted(points, 'point')}."
        )
    agreed = result.verdict == "agree" and sentences
    return " ".join([*sentences, "No discrepancy was found." if agreed else result.findings()[0]])

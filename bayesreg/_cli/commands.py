"""What each command does, in terms of the public Python functions."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg._cli import options as names
from bayesreg._cli.printing import Printer
from bayesreg._cli.streams import write
from bayesreg._cli.study import read_study
from bayesreg._core.accuracy import BIC_FOR_EVIDENCE
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.files import check_output
from bayesreg._core.options import check_level, check_seed
from bayesreg._data.datasets import sample_text
from bayesreg._display.formats import SUMMARY
from bayesreg._display.records import plain
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import formatted
from bayesreg._display.wording import printable
from bayesreg._fitting.estimates import estimates_table
from bayesreg._questions.variables import Variables

Options = dict[str, Any]
_MARKS = ("decimal", "thousands")
_DEMO = {
    "formula": ["y ~ ."],
    "title": "Crime rates in 47 US states",
    "introduction": (
        "Which of 15 measures predict a state's crime rate in 1960? The data are Ehrlich's (1973), "
        "corrected by Vandaele (1978). The measures are logged, so a slope is an elasticity."
    ),
    "output": "uscrime.html",
}
_DEMO_LABELS = {
    "y": "log crime rate",
    "M": "log share of young men",
    "So": "southern state",
    "Ed": "log schooling",
    "Po1": "log police spending in 1960",
    "Po2": "log police spending in 1959",
    "LF": "log labour force share",
    "M_F": "log men per woman",
    "Pop": "log population",
    "NW": "log non-white share",
    "U1": "log youth unemployment",
    "U2": "log adult unemployment",
    "GDP": "log wealth per head",
    "Ineq": "log income inequality",
    "Prob": "log risk of prison",
    "Time": "log time in prison",
}


def execute(command: str, options: Options, typed: str) -> str | None:
    """Run a command and print its output. Return the verdict, if anything was checked."""
    if command == "dataset":
        write(sample_text(options["name"]), end="")
        return None
    if command == "run":
        command, study = read_study(options["study"])
        options = study | options
    elif command == "demo":
        data = br.Source(br.dataset("uscrime"), labels=_DEMO_LABELS)
        command, options = "average", _DEMO | {"data": data} | options
    elif command == "report":
        command, options = "average", {"output": "report.html"} | options
    _check_options(command, options)
    printer = Printer(options.get("json", False))
    with printer.collecting():
        results = _COMMANDS[command](options, printer)
        if "save" in options:
            br.save(results, options["save"], **_pick(options, ["rows"]))
        if extras := _extras(results, options, printer):
            options.setdefault("title", results.title)
            options["extras"] = extras
        if "output" in options:
            return _report(results, options, printer, typed)
        return getattr(results, "verdict", None)


def _extras(result: Any, options: Options, printer: Printer) -> Options:
    """Show the further results that flags ask for, and return them by heading."""
    found: Options = {}
    if options.get("prior_predictive"):
        found["prior_predictive"] = br.prior_predictive(result, **_pick(options, ["seed"]))
    if options.get("jointness"):
        found["jointness"] = br.jointness(result)
    for key, extra in found.items():
        printer.show(extra, key)
    return {extra.title: extra for extra in found.values()}


def _pick(options: Options, keys: Iterable[str]) -> Options:
    return {key: options[key] for key in keys if key in options}


def _inputs(options: Options) -> list[str]:
    files = _pick(options, ["data", "predict", "test", "new", "loss", "study", "script", "saved"])
    return [file for file in files.values() if isinstance(file, str)]


def _only_with(options: Options, keys: Iterable[str], needed: bool, what: str) -> None:
    for key in [] if needed else _pick(options, keys):
        raise BayesregError(f"--{key.replace('_', '-')} has no effect without {what}.")


def _check_options(command: str, options: Options) -> None:
    """Refuse, before any long work, what would fail after it or be ignored."""
    if "seed" in options:
        check_seed(options["seed"])
    if "level" in options:
        check_level(options["level"])
    _only_with(options, ["export", "title"], "output" in options, "-o FILE")
    _only_with(options, ["rows"], "save" in options, "--save FILE")
    predicts = "predict" in options or "new" in options
    _only_with(options, ["mean", "typical"], predicts, "--predict NEW")
    asks = command in ("effects", "means")
    _only_with(options, ["original_scale"], predicts or asks, "--predict NEW")
    inputs = _inputs(options)
    if inputs.count("-") > 1:
        raise BayesregError("Only one table can come from standard input.")
    outputs = [
        check_output(path, inputs)
        for path in _pick(options, ["output", "save", "checkpoint"]).values()
    ]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise BayesregError("Two outputs have the same file name. Give each its own.")
    if "export" in options:
        from bayesreg._reporting.workflow import check_report_paths

        check_report_paths(options["output"], options["export"], inputs)


def _data(options: Options, clustered: bool = False) -> Any:
    if not isinstance(options["data"], str):
        return options["data"]
    reading = _pick(options, [*names.READING, *["scheduler"] * clustered])
    if "labels" in reading:
        pairs = [pair.partition("=") for pair in reading["labels"]]
        for name in (name for name, sign, _ in pairs if not sign):
            raise BayesregError(f'Write --labels as in "wt=Weight (kg)"; got {name!r}.')
        reading["labels"] = {name.strip(): text for name, _, text in pairs}
    return br.Source(options["data"], **reading)


def _second_file(options: Options, key: str) -> Any:
    """Return the rows to predict or to test on, which a result reads as it did its own."""
    return br.Source(options[key]) if key in options else None


def _formula(options: Options, several: bool = False) -> Any:
    formulas = options["formula"]
    split = [text for text in formulas if "~" not in text or text.strip() == "~"]
    if len(formulas) > 1 and (split or not several):
        advice = (
            'Put a formula in quotes, as in "y ~ x1 + x2".'
            if split
            else "For several, use average or compare."
        )
        raise BayesregError(
            f"Got {len(formulas)} words where a formula belongs: {formulas}. {advice}"
        )
    return formulas[0] if len(formulas) == 1 else formulas


def _fitted(options: Options) -> Any:
    return br.fit(
        _formula(options),
        _data(options, clustered=True),
        **_pick(options, (*names.FITTING, *names.STRUCTURE)),
    )


def _averaged(options: Options, *more: str) -> Any:
    keys = (*names.FITTING, *names.STRUCTURE, *names.MODELS, *names.SEARCH, "seed", *more)
    return br.average(_formula(options, several=True), _data(options), **_pick(options, keys))


def _classified(options: Options, *more: str) -> Any:
    if "family" in options:
        raise BayesregError("A classifier has no family. For odds ratios, use fit or average.")
    _only_with(options, names.STRUCTURE, False, "a Gaussian model")
    formula = _formula(options, several=options.get("method") == "logistic-average")
    given = _pick(options, (*names.FITTING, *names.MODELS, "method", "class_priors", *more))
    if "=" in given.get("class_priors", ""):
        pairs = [pair.rpartition("=") for pair in given["class_priors"].split(",")]
        try:
            given["class_priors"] = {label.strip(): float(p) for label, _, p in pairs}
        except ValueError as error:
            raise BayesregError('Write --class-priors as in "No=0.9,Yes=0.1".') from error
    return br.classify(formula, _data(options), **given)


def _model(options: Options) -> Any:
    """Return the fit, average or classifier that ``check`` and ``assess`` are to look at."""
    if "method" in options:
        if options.get("average"):
            raise BayesregError("To average classifiers, use --method logistic-average alone.")
        return _classified(options)
    _only_with(options, ["class_priors"], False, "--method")
    _only_with(options, [*names.MODELS, "indicators"], options.get("average", False), "--average")
    return _averaged(options) if options.get("average") else _fitted(options)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _show_predictions(result: Any, new: Any, options: Options, printer: Printer) -> None:
    printer.record["predictions"] = []
    if new is None:
        return
    predict = result.predict_mean if options.get("mean") else result.predict
    predict = partial(predict, **_pick(options, ["original_scale", "typical"]))
    frame = predict(new).summary(options.get("level"))
    printer.record["predictions"] = plain(frame.to_dict("records"))
    what = "the mean response" if options.get("mean") else "a new observation, noise included"
    if options.get("mean") and (family := inner(result).design.encoder.schema.family):
        what = f"the {family.quantity}"
    frame = _numbered(frame)
    caption = f"The distribution of {what}."
    if "median" in frame:
        caption += f" It is on the scale of {inner(result).design.encoder.response_variables[0]}."
        caption += " There the mean response becomes the median." * options.get("mean", False)
    table = estimates_table(inner(result), "Predictions", frame, caption, options.get("level"))
    printer.blocks.append(repr(formatted(table, stub=["Row"])))
    if inner(result).has_bic:
        frame = predict(new, weighting="bic").summary(options.get("level")).set_axis(frame.index)
        printer.record["bic_predictions"] = plain(frame.to_dict("records"))
        table = br.Table("Predictions under BIC weights", frame, BIC_FOR_EVIDENCE)
        heads = summary_heads(options.get("level") or inner(result).level)
        printer.blocks.append(repr(formatted(table, SUMMARY, heads, ["Row"])))


def _show_decisions(result: Any, new: Any, options: Options, printer: Printer) -> None:
    printer.record["predictions"] = []
    if new is None:
        return
    decisions = result.decide(new, **_pick(options, names.DECIDING))
    record = decisions.to_dict()
    printer.record |= {"predictions": record.pop("predictions"), "decisions": record}
    printer.warn(decisions.cautions())
    table = inner(decisions).table()
    printer.blocks += [
        repr(replace(table, frame=_numbered(table.frame))),
        "\n".join(map(printable, decisions.findings())),
    ]


def _fit(options: Options, printer: Printer) -> Any:
    fit = _fitted(options)
    printer.show(fit)
    _show_predictions(fit, _second_file(options, "predict"), options, printer)
    _vary_priors(fit, options, printer)
    return fit


def _average(options: Options, printer: Printer) -> Any:
    average = _averaged(options, "draws", "chains")
    printer.show(average)
    _show_predictions(average, _second_file(options, "predict"), options, printer)
    _vary_priors(average, options, printer)
    return average


def _vary_priors(result: Any, options: Options, printer: Printer, of: Any = None) -> None:
    if options.get("sensitivity"):
        options["sensitivity"] = br.sensitivity(result, of=of)
        printer.show(options["sensitivity"], "sensitivity")


def _narrowed(ask: Callable[..., Any], options: Options, **what: Any) -> Callable[..., Any]:
    """Return a question with the arguments that say where it is asked."""
    pairs = [pair.partition("=") for pair in options.get("at", ())]
    for name in (name for name, sign, _ in pairs if not sign):
        raise BayesregError(f'Write --at as in "dose=2" or "dose=1,2"; got {name!r}.')

    def narrowed(model: Any, **sampling: Any) -> Any:
        variables, at = Variables(inner(model).design), dict[str, list[str]]()
        for key, _, text in pairs:
            (name,), text = variables.named(key, "at"), text.strip()
            levels = variables.levels.get(name)
            if "," in text and not levels and "," in _pick(options, _MARKS).values():
                raise BayesregError(
                    f"The comma in --at {key}={text} is ambiguous. Write a number as in 1234.5, "
                    "and repeat --at for each."
                )
            # A level may have a comma of its own.
            values = [text] if text in (levels or ()) else text.split(",")
            at.setdefault(name, []).extend(value.strip() for value in values)
        return ask(model, at=at, **_pick(options, ["by", "original_scale"]), **what, **sampling)

    return narrowed


def _ask(ask: Callable[..., Any], options: Options, printer: Printer, fit: bool = False) -> Any:
    """Put a question to a fit or an average. A report has the answer, and then the model."""
    _only_with(options, ["search"], options.get("average", False), "--average")
    model, sampling = _model(options), _pick(options, ["draws", "seed"])
    options.pop("draws", None)  # they are the question's, and far too many for a check
    results = [ask(model, **sampling), *([br.r_squared(model, **sampling)] if fit else [])]
    for result in results:
        printer.show(result)
    if fit and printer.as_json:
        printer.record |= results[0].to_dict() | {"r_squared_accuracy": plain(results[1].accuracy)}
    _vary_priors(model, options, printer, results[0])
    if options.get("sensitivity"):
        results.append(options["sensitivity"])
    options["sensitivity"] = False
    return {result.title: result for result in [*results, model]}


def _effects(options: Options, printer: Printer) -> Any:
    ask = _narrowed(br.effects, options, variables=options.get("of"))
    return _ask(ask, options, printer, fit=True)


def _means(options: Options, printer: Printer) -> Any:
    ask = _narrowed(br.means, options, variable=options["variable"])
    return _ask(ask, options, printer)


def _hypothesis(options: Options, printer: Printer) -> Any:
    return _ask(partial(br.hypothesis, statement=options["statement"].strip()), options, printer)


def _check(options: Options, printer: Printer) -> Any:
    options["checked"] = _model(options)
    options["check"] = br.check(
        options["checked"], **_pick(options, [*names.SAMPLING, "indicators"])
    )
    printer.show(options["check"])
    return options["checked"] if "output" in options else options["check"]


def _validate(options: Options, printer: Printer) -> Any:
    from bayesreg._validation.claims.script import run_file

    study = run_file(options["script"], **_pick(options, ["seed"]))
    for heading, result in study.results.items():
        printer.blocks += [printable(heading)] * (heading != result.title)
        printer.show(result, heading)
    printer.record = {"verdict": study.verdict, "results": printer.record}
    if "output" not in options:
        return study
    options.setdefault("title", study.title)
    options["introduction"] = study.introduction
    return study.results


def _solve(options: Options, printer: Printer) -> Any:
    """Solve a file's ``model``, or solve and compare its dict of ``models``."""
    from bayesreg._validation.claims.script import read_file

    _only_with(options, ["draws", "chains"], "output" in options, "-o FILE")
    names, title, options["introduction"] = read_file(options["script"])
    options.setdefault("title", title)
    given = _pick(names, ["new_data"]) | _pick(options, ["level", "seed"])
    if isinstance(models := names.get("models"), dict) and models:
        results = {str(name): br.solve(model, **given) for name, model in models.items()}
        comparison = br.compare(results)
        printer.show(comparison)
        for name, result in results.items():
            printer.blocks.append(printable(name))
            printer.show(result, name)
        if printer.as_json:
            printer.record = comparison.to_dict() | {"models": _pick(printer.record, results)}
        return {comparison.title: comparison, **results}
    if "model" not in names:
        raise BayesregError(
            f"{options['script']} must define a PyMC `model`, or a dict of `models` by name."
        )
    solution = br.solve(names["model"], **given)
    printer.show(solution)
    return solution


def _scoring(options: Options) -> Options:
    return _pick(options, [*names.SCORING, "seed"]) | {"test": _second_file(options, "test")}


def _show_scores(scores: Any, options: Options, printer: Printer) -> Any:
    printer.show(scores)
    if options.get("psis") and "output" not in options:  # a report does this by itself
        printer.show(br.psis_loo(scores, **_pick(options, names.SAMPLING)), "psis")
    return scores


def _assess(options: Options, printer: Printer) -> Any:
    data = _data(options) if "groups" in options else None
    return _show_scores(br.assess(_model(options), data, **_scoring(options)), options, printer)


def _compare(options: Options, printer: Printer) -> Any:
    candidates, scoring = _formula(options, several=True), _scoring(options)
    if isinstance(candidates, str):
        raise BayesregError("compare needs two formulas or more. For one, use assess.")
    _only_with(options, ["class_priors"], "method" in options, "--method")
    if "method" in options:
        candidates = [_classified(options | {"formula": [formula]}) for formula in candidates]
    else:
        scoring |= _pick(options, ["family", "prior", *names.COLUMNS, *names.STRUCTURE])
    data = _data(options) if "groups" in options or "method" not in options else None
    return _show_scores(br.compare(candidates, data, **scoring), options, printer)


def _classify(options: Options, printer: Printer) -> Any:
    used = bool(_pick(options, ["predict", "save", "output"]))
    _only_with(options, names.DECIDING, used, "--predict NEW")
    classifier = _classified(options, *names.DECIDING)
    printer.show(classifier)
    _show_decisions(classifier, _second_file(options, "predict"), options, printer)
    return classifier


def _predict(options: Options, printer: Printer) -> Any:
    result = br.load(options["saved"])
    new = br.Source(options["new"], **_pick(options, names.READING))
    regression = isinstance(result, br.Regression)
    _only_with(options, names.DECIDING, not regression, "a saved classifier")
    _only_with(options, ["mean", "original_scale", "typical"], regression, "a saved fit or average")
    (_show_predictions if regression else _show_decisions)(result, new, options, printer)
    return result


def _report(results: Any, options: Options, printer: Printer, typed: str) -> str | None:
    keys = ["title", "introduction", "check", "sensitivity", "export", *names.SAMPLING]
    if "extras" in options:
        results = {results.title: results} | options["extras"]
        # A report of several results takes no finished sensitivity, so it repeats the work.
        options |= {key: bool(options[key]) for key in _pick(options, ["sensitivity"])}
    report = br.report(
        results,
        options["output"],
        new=_second_file(options, "predict"),
        command=typed,
        inputs=_inputs(options),
        **_pick(options, keys),
    )
    # The report gathers the findings and cautions, so its summary replaces what was to be shown.
    record = printer.record
    printer.record, printer.blocks, printer.warned = {}, [], {}
    printer.show(report, "report")
    printer.record = record | {"verdict": report.verdict} | printer.record
    return report.verdict


_COMMANDS: dict[str, Callable[[Options, Printer], Any]] = {
    "fit": _fit,
    "average": _average,
    "effects": _effects,
    "means": _means,
    "hypothesis": _hypothesis,
    "check": _check,
    "validate": _validate,
    "solve": _solve,
    "assess": _assess,
    "compare": _compare,
    "classify": _classify,
    "predict": _predict,
}

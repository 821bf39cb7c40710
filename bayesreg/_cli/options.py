"""Every option, once. The command line and study files both read this table.

An option's name is that of the Python argument, and its default is left to the Python function.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """``kind`` is str, int, float, bool, or list for text that may be given more than once."""

    kind: type
    metavar: str
    help: str


OPTIONS = {
    "family": Option(
        str,
        "F",
        "gaussian (default), student, binomial, ordinal, poisson, negative-binomial or gamma",
    ),
    "prior": Option(
        str,
        "P",
        "zellner-siow (default), g, hyper-g, hyper-g-n, robust, empirical-bayes, flat, "
        "independent, anova, "
        '"normal(sigma=, sd=)" or "nig(a=, b=, scale=)"',
    ),
    "level": Option(float, "L", "the probability of the intervals (0.95)"),
    "seed": Option(int, "N", "the seed of anything random (0)"),
    "weights": Option(str, "COLUMN", 'precision weights: a column, or such as "1 / se**2"'),
    "frequencies": Option(str, "COLUMN", "how often each row was observed"),
    "offset": Option(str, "COLUMN", "added to the linear predictor, with a coefficient of 1"),
    "controls": Option(list, "TERM", "adjust for this term, with a flat prior; repeat for more"),
    "group_prior": Option(
        str, "P", 'on each group sd over the noise sd: "half-cauchy(scale=1)" or half-normal'
    ),
    "model_prior": Option(
        str, "M", 'beta-binomial (default), uniform, "bernoulli(0.3)", "size(mean=3)" or dilution'
    ),
    "always": Option(list, "TERM", "keep this term in every model; repeat for more"),
    "max_size": Option(int, "K", "the most terms in a model"),
    "heredity": Option(
        bool,
        "",
        "whether an interaction needs its main effects (yes); --heredity weak asks for one",
    ),
    "together": Option(list, "TERMS", 'terms that enter together, as in "a + b"; repeat for more'),
    "jointness": Option(bool, "", "also find which terms are substitutes and complements"),
    "prior_predictive": Option(bool, "", "also simulate data from the prior"),
    "search": Option(str, "HOW", "auto (default), enumerate or mcmc"),
    "threads": Option(int, "N", "threads for a large search (every core)"),
    "checkpoint": Option(str, "FILE", "record an enumeration's progress here, and resume from it"),
    "scheduler": Option(str, "ADDRESS", "run on this Dask cluster"),
    "sensitivity": Option(
        bool, "", "repeat it under other priors; an average also under BIC and AICc"
    ),
    "draws": Option(int, "N", "draws in each chain of a sampler"),
    "chains": Option(int, "N", "chains of a sampler (4)"),
    "average": Option(bool, "", "take the average over subsets of the terms, not the single fit"),
    "indicators": Option(bool, "", "also have PyMC sample which terms are in (a few terms only)"),
    "method": Option(
        str,
        "NAME",
        "a classifier: logistic (default), logistic-ml, logistic-map, logistic-average, lda, qda "
        "or qda-bayes",
    ),
    "loss": Option(
        str,
        "LOSS",
        "a file with a loss matrix: a row for each true class, a column for each decision",
    ),
    "reject_below": Option(float, "P", "abstain when the largest probability is below this"),
    "reject_cost": Option(float, "C", "abstain when that costs less than the best decision"),
    "folds": Option(
        str,
        "K",
        'folds of cross-validation: a number, shuffled, grouped, time, "time(5)" or loo; '
        "in time by default with ar1 or lag",
    ),
    "groups": Option(str, "COLUMN", "keep rows with the same value in the same fold"),
    "bootstrap": Option(int, "N", "bootstrap resamples; 0 for none"),
    "test": Option(str, "FILE", "also score these held-out rows"),
    "sigma": Option(float, "S", "the noise sd, if it is known"),
    "psis": Option(bool, "", "also estimate leave-one-out from PyMC's draws, with ArviZ"),
    "class_priors": Option(str, "LIST", 'for lda and qda: equal, or such as "No=0.9,Yes=0.1"'),
    "predict": Option(str, "NEW", "predict the rows of this file"),
    "mean": Option(bool, "", "predict the mean response, not a new observation"),
    "original_scale": Option(bool, "", "for a response such as log(y), answer for y itself"),
    "typical": Option(bool, "", "predict for a typical group, whose own effects are zero"),
    "of": Option(list, "NAME", "a variable whose effect is wanted; repeat for more (all of them)"),
    "by": Option(list, "VARIABLE", "answer within each level of this; repeat for more"),
    "at": Option(list, "NAME=VALUE", 'hold a variable at values, as in "x=2,3"; repeat for more'),
    "save": Option(str, "FILE", "save the result, for the predict command"),
    "rows": Option(bool, "", "whether a saved result keeps the data's rows (yes)"),
    "output": Option(str, "FILE", "write an HTML report to this file"),
    "export": Option(str, "FOLDER", "also write the report's tables and figures here"),
    "check": Option(bool, "", "whether the report checks the result against PyMC (yes)"),
    "title": Option(str, "TEXT", "the report's title"),
    "json": Option(bool, "", "print one JSON object, at full precision"),
    "sep": Option(str, "CHAR", "the separator between cells"),
    "decimal": Option(str, "CHAR", "the decimal mark"),
    "thousands": Option(str, "CHAR", "the thousands separator"),
    "encoding": Option(str, "NAME", "the text encoding, such as cp1252"),
    "missing": Option(list, "TEXT", "a spelling of a missing value; repeat for more"),
    "not_missing": Option(list, "TEXT", "a real value that looks like a code; repeat for more"),
    "totals": Option(str, "WHAT", "drop or keep a row that may sum up the others"),
    "date_order": Option(str, "ORDER", "dmy, mdy or ymd, for dates such as 01/02/2024"),
    "labels": Option(
        list, "COLUMN=TEXT", 'a readable name, as in "wt=Weight (kg)"; repeat for more'
    ),
    "sheet": Option(str, "NAME", "the sheet of a workbook, or the data frame of an .RData file"),
    "header_row": Option(int, "N", "the line that holds the column names, counting from 1"),
    "first_row": Option(int, "N", "the line on which the data start, counting from 1"),
    "last_row": Option(int, "N", "the line on which the table ends, counting from 1"),
    "chunk_rows": Option(int, "N", "stream the file, this many rows at a time"),
}

# Where a command gives an option a meaning of its own.
_LOSS = "squared (default) or absolute; for a classifier, 0-1 or deviance"
OWN_HELP = {
    ("classify", "prior"): '"normal(sd=2.5)" for logistic methods, "niw(kappa=0.01)" for qda-bayes',
    ("assess", "loss"): _LOSS,
    ("compare", "loss"): _LOSS,
}

_DIALECT = ("sep", "decimal", "thousands", "encoding", "missing", "not_missing", "date_order")
_LAYOUT = ("sheet", "header_row", "first_row", "last_row")
READING = (*_DIALECT, *_LAYOUT, "labels", "totals", "chunk_rows")
COLUMNS = ("weights", "frequencies", "offset")
FITTING = ("family", "prior", "level", *COLUMNS)
STRUCTURE = ("controls", "group_prior")
MODELS = ("model_prior", "always", "max_size", "heredity", "together")
SEARCH = ("search", "threads", "checkpoint", "scheduler")
SAMPLING = ("seed", "draws", "chains")
DECIDING = ("loss", "reject_below", "reject_cost")
SCORING = ("folds", "groups", "bootstrap", "sigma", "loss")
_ASSESSING = (*SCORING, "test", "psis")
USING = ("predict", "mean", "original_scale", "typical", "save", "rows")
REPORTING = ("output", "export", "check", "title")

GROUPS = {
    "model": (*FITTING, *STRUCTURE, "method", "class_priors", "average"),
    "averaging": (*MODELS, *SEARCH, "sensitivity", "jointness", "indicators"),
    "assessment": tuple(name for name in _ASSESSING if name != "loss"),
    "question": ("of", "by", "at"),
    "losses and decisions": DECIDING,
    "output": ("json", "prior_predictive", *USING, *REPORTING),
    "sampling": SAMPLING,
    "reading the data (normally found from the file)": READING,
}

_SHARED = ("json", *FITTING, *REPORTING, *SAMPLING, *READING)
_CLASSIFYING = tuple(name for name in _SHARED if name != "family")
_AVERAGE = (
    *_SHARED,
    *STRUCTURE,
    *MODELS,
    *SEARCH,
    *USING,
    "prior_predictive",
    "jointness",
    "sensitivity",
)
_ANY_MODEL = (*_SHARED, *STRUCTURE, *MODELS, "average", "method", "class_priors")
_WHERE = ("by", "at", "original_scale", "sensitivity")
_ASKING = (*_SHARED, *STRUCTURE, *MODELS, "search", "average")


@dataclass(frozen=True)
class Command:
    """A command's help, its positional arguments and its options."""

    help: str
    arguments: tuple[str, ...]
    options: tuple[str, ...]


_MODEL = ("data", "formula")
COMMANDS = {
    "demo": Command(
        "the main job on the US crime data", (), ("json", "level", *REPORTING, *SAMPLING)
    ),
    "dataset": Command("print a sample table as CSV", ("name",), ()),
    "report": Command("average, check against PyMC, and write an HTML report", _MODEL, _AVERAGE),
    "run": Command("run a saved study", ("study",), ("json", "level", *REPORTING, *SAMPLING)),
    "fit": Command(
        "the exact posterior of one model",
        _MODEL,
        (*_SHARED, *STRUCTURE, *USING, "prior_predictive", "scheduler", "sensitivity"),
    ),
    "average": Command("average over subsets of terms, or over several formulas", _MODEL, _AVERAGE),
    "effects": Command(
        "each variable's effect on the response, and R²", _MODEL, (*_ASKING, "of", *_WHERE)
    ),
    "means": Command(
        "marginal means and their differences", (*_MODEL, "variable"), (*_ASKING, *_WHERE)
    ),
    "hypothesis": Command(
        "the probability of inequalities, and their Bayes factor", (*_MODEL, "statement"), _ASKING
    ),
    "check": Command("check a result against PyMC", _MODEL, (*_ANY_MODEL, "indicators")),
    "validate": Command(
        "test the claims in a Python file",
        ("script",),
        ("json", "seed", "output", "export", "title"),
    ),
    "solve": Command(
        "the posterior and evidence of the PyMC model in a Python file",
        ("script",),
        ("json", "level", *REPORTING, *SAMPLING),
    ),
    "assess": Command("estimate how well a model predicts", _MODEL, (*_ANY_MODEL, *_ASSESSING)),
    "compare": Command(
        "score several formulas by every criterion",
        _MODEL,
        (*_SHARED, *STRUCTURE, "method", "class_priors", *_ASSESSING),
    ),
    "classify": Command(
        "class probabilities and decisions",
        _MODEL,
        (*_CLASSIFYING, "method", "class_priors", *MODELS, *DECIDING, "predict", "save", "rows"),
    ),
    "predict": Command(
        "predict from a saved result",
        ("saved", "new"),
        ("json", "level", "mean", "original_scale", "typical", *DECIDING, *_DIALECT, *_LAYOUT),
    ),
}
ARGUMENTS = {
    "data": (
        "a CSV, TSV, Parquet, Excel, Stata, SPSS, SAS or R file, a Parquet folder, or - for "
        "standard input"
    ),
    "formula": 'such as "y ~ x1 + x2" or "y ~ ."',
    "name": "such as attitude, uscrime or sleepstudy",
    "variable": "a factor, or a numeric variable",
    "statement": 'such as "a > b > 0"',
    "study": "a TOML file, such as models/uscrime.toml",
    "script": "a Python file of your own; it is run",
    "saved": "a file written by --save",
    "new": "the rows to predict",
}

"""From a formula and data, or from a saved state, to a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg._averaging.constraints import Constraints
from bayesreg._classification.average import LogisticAverage
from bayesreg._classification.classifier import Classifier, Shapes
from bayesreg._classification.gaussian import Generative
from bayesreg._classification.labels import ClassPriors, Loss, read_class_priors
from bayesreg._classification.logistic import Logistic
from bayesreg._classification.rule import Rule
from bayesreg._classification.settings import METHODS, Settings
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import LEVEL, as_names
from bayesreg._data.design import Design, build_design
from bayesreg._data.source import Data
from bayesreg._display.cautions import with_codes
from bayesreg.priors import ModelPrior

__all__ = ["METHODS", "classify", "from_state"]

_OPTIONAL = ("log_evidence", "max_log_likelihood")  # NaN where there is none
_POSITIVE = ("class_sizes", "class_priors", "weights", "scale", "prior_sd", "n_models")


@within_memory
def classify(
    formula: str | Sequence[str],
    data: Data,
    *,
    method: str = "logistic",
    prior: str | None = None,
    class_priors: ClassPriors | None = None,
    model_prior: ModelPrior | str | None = None,
    always: str | Sequence[str] | None = None,
    max_size: int | None = None,
    heredity: bool = True,
    weights: None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    level: float = LEVEL,
    loss: Loss | None = None,
    reject_below: float | None = None,
    reject_cost: float | None = None,
) -> Classifier:
    """Fit a classifier.

    Parameters
    ----------
    formula : str or list of str
        As in `fit`. The response holds labels: text, booleans or numbers such as 0/1 and ±1.
        ``logistic-average`` also takes a list of candidates.
    data : DataFrame, path or Source
        Rows with a missing value in a used column are dropped and counted.
    method : str
        For two classes: ``logistic`` (Laplace's approximation, with probabilities that integrate
        over the coefficients), ``logistic-map`` (its mode plugged in), ``logistic-ml`` (maximum
        likelihood) or ``logistic-average`` (``logistic`` averaged over subsets of the terms).
        For two or more: ``lda`` or ``qda`` (Gaussian classes with a shared covariance or their
        own, by maximum likelihood) or ``qda-bayes`` (conjugate, with an exact predictive).
    prior : str, optional
        For a Bayesian logistic method, ``"normal(sd=2.5, mean=0, intercept_sd=None,
        standardise=True)"``; ``sd`` and ``mean`` may be lists, or dicts by coefficient. For
        ``qda-bayes``, ``"niw(kappa=0.01, df=None, scale=1)"``. These are the defaults.
    class_priors : dict or "equal", optional
        For ``lda``, ``qda`` and ``qda-bayes``: each class's probability among the cases to come,
        in place of its proportion in the data.
    model_prior, always, max_size, heredity
        For ``logistic-average``, as in `average`.
    weights : None
        Refused, since a class has no noise variance to weight. Use ``frequencies``.
    frequencies : str, optional
        A column of whole numbers: how many times each row was observed.
    offset : str, optional
        For a logistic method, a column that is added to the log odds.
    functions, level
        As in `fit`.
    loss, reject_below, reject_cost
        As in `decide`. They do not change the fit; the classifier keeps them for its decisions.

    Returns
    -------
    Classifier
    """
    listed = isinstance(formula, Sequence) and not isinstance(formula, str)
    rules = Constraints(listed, as_names(always, "always"), max_size, heredity)
    settings = Settings.read(method, prior, level, model_prior, rules)
    if weights is not None:
        raise BayesregError(
            "Precision weights scale a noise variance, which a class does not have. For rows "
            "that stand for several observations, use frequencies."
        )
    if offset is not None and settings.generative:
        raise BayesregError(
            f"An offset is added to the log odds, which {settings.method} does not model. "
            "Use a logistic method, or change the balance of the classes with class_priors."
        )
    if class_priors is not None and not settings.generative:
        raise BayesregError(
            f"class_priors is for lda, qda and qda-bayes; {settings.method} learns the balance of "
            "the classes in its intercept. To shift that for new rows, use an offset."
        )
    options: dict[str, Any] = {"frequencies": frequencies, "offset": offset, "functions": functions}
    coding = rules.coding if settings.method == "logistic-average" else {}
    design = build_design(formula, data, labels=True, **options, **coding)
    fitted = _kind(settings)._of(design, _with_class_priors(settings, class_priors, design))
    rule = Rule.read(fitted.classes, loss, reject_below, reject_cost)
    return replace(fitted, _rule=rule)._warned()


def _kind(settings: Settings) -> type[Classifier]:
    if settings.generative:
        return Generative
    return LogisticAverage if settings.method == "logistic-average" else Logistic


def _with_class_priors(settings: Settings, given: ClassPriors | None, design: Design) -> Settings:
    if given is None:
        return settings
    shares = read_class_priors(given, design.encoder.classes or ())
    return replace(settings, class_priors=tuple(shares.tolist()))


def from_state(design: Design, meta: Any, arrays: Mapping[str, np.ndarray]) -> Classifier:
    """Rebuild a classifier from its ``_state``, trusting none of it. No rows are needed."""
    classes = design.encoder.classes or ()
    try:
        settings = Settings.from_state(meta)
        if meta["class_priors"] is not None:
            given = dict(zip(classes, meta["class_priors"], strict=True))
            settings = _with_class_priors(settings, given, design)
        if len(classes) < 2 or (len(classes) > 2 and not settings.generative):
            raise ValueError("the number of classes")
        kind, size = _kind(settings), len(classes)
        shapes: Shapes = {"class_sizes": (size,), "confusion": (size, size)}
        shapes |= dict.fromkeys(_OPTIONAL, ()) | kind._shapes(design, settings, arrays)
        fitted = {name: _checked(name, arrays[name], shape) for name, shape in shapes.items()}
        for name in fitted.keys() & {"weights", "class_priors"}:
            if abs(fitted[name].sum() - 1) > 1e-9:
                raise ValueError(name)
        if settings.generative and not np.all(np.diagonal(fitted["roots"], 0, 1, 2) > 0):
            raise ValueError("roots")
        evidence, best = (np.isfinite(fitted[name]) for name in _OPTIONAL)
        if not (best if settings.prior is None else evidence):
            raise ValueError("the likelihood")
        rule = None
        if saved := meta["rule"]:
            loss = _checked("loss", saved["loss"], (size, size))
            rule = replace(Rule.read(classes, None, saved["below"], saved["cost"]), loss=loss)
        codes = meta.get("codes") or [None] * len(meta["warnings"])
        return kind(design, settings, fitted, with_codes(meta["warnings"], codes), rule)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise BayesregError(f"The saved classifier is damaged or incomplete: {error}.") from error


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, dtype=float, order="C")
    finite = name in _OPTIONAL or np.isfinite(array).all()
    if array.shape != shape or not finite or (name in _POSITIVE and not np.all(array > 0)):
        raise ValueError(name)
    return array

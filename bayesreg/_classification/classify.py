"""From a formula and data to a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayesreg._averaging.search import Search
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.generative import Generative
from bayesreg._classification.labels import ClassPriors, Loss
from bayesreg._classification.logistic import Logistic
from bayesreg._classification.rule import Rule
from bayesreg._classification.settings import Settings
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import LEVEL, SEED, as_names
from bayesreg._data.design.building import build_design
from bayesreg._data.readers.source import Data
from bayesreg.priors import ModelPrior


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
    heredity: bool | str = True,
    together: str | Sequence[str | Sequence[str]] | None = None,
    weights: None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    level: float = LEVEL,
    loss: Loss | None = None,
    reject_below: float | None = None,
    reject_cost: float | None = None,
    search: str = "auto",
    seed: int = SEED,
    draws: int | None = None,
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
        For two classes: ``logistic`` (a binomial fit, with probabilities that integrate over
        the coefficients), ``logistic-map`` (its mode plugged in), ``logistic-ml`` (maximum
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
    model_prior, always, max_size, heredity, together, search, seed, draws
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
    rules = Constraints(listed, as_names(always, "always"), max_size, heredity, together)
    settings = Settings.read(method, prior, level, model_prior, rules, Search(search, seed, draws))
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
    design = build_design(formula, data, classifies=True, **options, **coding)
    kind = Generative if settings.generative else Logistic
    trained = kind.of(design, settings.with_class_priors(class_priors, design))
    rule = Rule.read(trained.classes, loss, reject_below, reject_cost)
    return Classifier(replace(trained, rule=rule).warned())

"""What correcting Laplace's approximation gains.

Laplace's approximation replaces the posterior of a logistic regression by a normal distribution at
its mode, which is what the method logistic-map keeps. The method logistic corrects it by importance
sampling. Here both are checked against PyMC, with seven predictors of diabetes in Pima women.

With 200 women the posterior is nearly normal. The fit at the mode is then near the truth, though
the check is sharp enough to tell them apart in a few comparisons. With only the first 25, the
predictors separate the classes perfectly. The likelihood then rises for ever in one direction, and
only the prior stops it. The posterior is skewed, and its mode is far from its mean. The corrected
fits agree with PyMC, and those at the mode do not, so this report's overall verdict is "disagree".

The checks compare probabilities and decisions on 332 other women, with a missed case costing five
times a false alarm.
"""

import warnings

import bayesreg as br

LOSS = {"Yes": {"No": 5}, "No": {"Yes": 1}}
METHODS = {"corrected": "logistic", "at the mode": "logistic-map"}


def study(seed=0):
    train, test = br.dataset("pima_train"), br.dataset("pima_test")
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):  # of the separation
        fits = {
            f"{rows} women, {name}": br.classify("type ~ .", train.head(rows), method=method)
            for rows in (200, 25)
            for name, method in METHODS.items()
        }
    return {name: br.check(fit, loss=LOSS, new=test, seed=seed) for name, fit in fits.items()}

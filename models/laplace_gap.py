"""When Laplace's approximation is good enough, and when it is not.

Bayesian logistic regression replaces the posterior by a normal distribution at its mode. With
seven predictors of diabetes and 200 Pima women the posterior is nearly normal, and the check finds
the approximation within its tolerance.

With only the first 25 women, the same predictors separate the classes perfectly. The likelihood
then rises for ever in one direction, and only the prior stops it. The posterior is skewed, its mode
is far from its mean, and the check disagrees, as it should. This report's overall verdict is
therefore "disagree".

Both checks compare probabilities and decisions on 332 other women, with a missed case costing five
times a false alarm.
"""

import warnings

import bayesreg as br

LOSS = {"Yes": {"No": 5}, "No": {"Yes": 1}}


def study(seed=0):
    train = br.dataset("pima_train")
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):  # of the separation
        fits = {
            "Good enough: 200 women": br.classify("type ~ .", train),
            "Not good enough: 25 women": br.classify("type ~ .", train.head(25)),
        }
    test = br.dataset("pima_test")
    return {name: br.check(fit, loss=LOSS, new=test, seed=seed) for name, fit in fits.items()}

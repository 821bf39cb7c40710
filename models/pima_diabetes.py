"""Diabetes in Pima women: which classifier, and when to abstain.

Seven methods are fitted to 200 women and judged on 332 others. A missed case costs five times a
false alarm, so a woman is flagged once her probability of diabetes passes 1/6. A referral for a
further test is the reject option, and costs half as much as a false alarm.

The comparisons come first. The default Bayesian fit and the average over its terms follow, each
with the gap between Laplace's approximation and PyMC.
"""

import bayesreg as br

METHODS = ["logistic", "logistic-map", "logistic-ml", "logistic-average", "lda", "qda", "qda-bayes"]
LOSS = {"Yes": {"No": 5}, "No": {"Yes": 1}}
REFERRAL = 0.5


def study():
    fits = {m: br.classify("type ~ .", br.dataset("pima_train"), method=m) for m in METHODS}

    def on_the_test_set(**rule):
        made = {name: fit.decide(br.dataset("pima_test"), **rule) for name, fit in fits.items()}
        return br.compare_decisions(made)

    return {
        "A missed case costs five false alarms": on_the_test_set(loss=LOSS),
        "The same costs, with referral": on_the_test_set(loss=LOSS, reject_cost=REFERRAL),
        "Every error costs the same": on_the_test_set(),
        "The default method's decisions, with referral": fits["logistic"].decide(
            br.dataset("pima_test"), loss=LOSS, reject_cost=REFERRAL
        ),
        "Bayesian logistic regression": fits["logistic"],
        "Which measurements matter": fits["logistic-average"],
    }

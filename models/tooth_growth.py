"""Vitamin C and tooth growth: from what was expected to what was found.

Sixty guinea pigs were given a low, a middle or a top dose of vitamin C, as orange juice (OJ) or as
ascorbic acid (VC). The response is the length of the cells that grow their teeth (Crampton, 1947).

The prior is there to illustrate, and does not come from earlier studies. It says that lengths are
about 20, that each higher dose probably adds to them, and that the two sources differ by less. The
study first simulates data from that prior, to see that it allows sensible lengths. It then finds
the effects and the means, tests two orderings, and repeats the effects under other priors.
"""

import bayesreg as br

PRIOR = br.priors.Independent(
    mean={"Intercept": 20, "dose[T.mid]": 4, "dose[T.top]": 8},
    sd={
        "Intercept": 4,
        "dose[T.mid]": 5,
        "dose[T.top]": 5,
        "supp[T.VC]": 4,
        "dose[T.mid]:supp[T.VC]": 3,
        "dose[T.top]:supp[T.VC]": 3,
    },
    sigma=4,
)
RISING = "dose[top] > dose[mid] > dose[low]"
# Orange juice does better at the low dose, and its lead is smaller at the top one.
FADING = "supp[VC - OJ]:dose[low] < 0 & supp[VC - OJ]:dose[low] < supp[VC - OJ]:dose[top]"


def study(seed=0):
    fit = br.fit("len ~ dose * supp", br.dataset("toothgrowth"), prior=PRIOR)
    effects = br.effects(fit)
    return {
        "What the prior expects": br.prior_predictive(fit, seed=seed),
        "Effects of dose and source": effects,
        "Mean length in each group": br.means(fit, "dose", by="supp"),
        "Does length rise with the dose?": br.hypothesis(fit, RISING, seed=seed),
        "Does the lead of orange juice fade?": br.hypothesis(fit, FADING, seed=seed),
        "Share of the variance explained": br.r_squared(fit, seed=seed),
        "The effects under other priors": br.sensitivity(
            fit, of=effects, priors=["zellner-siow", "flat"]
        ),
        "The model": fit,
    }

"""Whether the stated errors hold for 0/1 data in groups, against long runs of PyMC.

python benchmarks/mixed_errors.py [--draws 10000] [--only NAME]      needs Rscript with lme4

A z is as in families_errors.py. For small groups it also shows how far Laplace's method moves
glmer's estimates from those that 25 quadrature nodes give.

With three groups NUTS misses the far tail of their sd, so its z are large. There the reference is
the grid in tests/families/test_mixed.py.
"""

import argparse
import warnings

import numpy as np
import pymc as pm
from families_errors import against_pymc
from mixed import in_r, simulate

import bayesreg as br

FORMULA = "y ~ x + (1 | g)"
MOST_GROUPS = 100  # effects in the PyMC model. Those without rows follow their prior
# The groups, the rows in each, the group sd and the intercept.
CASES = {
    "2 rows in a group": (100, 2, 2.0, 0.0),
    "3 rows in a group": (100, 3, 2.0, 0.0),
    "5 rows in a group": (60, 5, 2.0, 0.0),
    "rare events": (60, 8, 0.7, -4.0),
    "groups with no events": (30, 10, 2.5, -3.0),
    "three groups": (3, 60, 1.0, 0.0),
    "a group sd near zero": (30, 10, 0.0, 0.0),
    "a group for each row": (100, 1, 0.8, 0.0),
}


def in_pymc(table, trials):
    """Write the default model afresh, for groups of one size. Every case has the same graph."""
    x, y, g = table["x"].to_numpy(), table["y"].to_numpy(), table["g"].factorize()[0]
    size, risk = np.bincount(g)[0], y.mean() / trials
    weight, means = trials * risk * (1 - risk), np.bincount(g, x)[g] / size
    squares = weight * np.sum([(x - means) ** 2, (means - x.mean()) ** 2], axis=1)
    with pm.Model() as model:
        sd = pm.HalfCauchy("group_sd", 1)
        within, between, pooled = (
            pm.Data(f"sum_{j}", each) for j, each in enumerate([*squares, size * weight])
        )
        # Zellner and Siow's prior on one slope is Cauchy, in units of the whitened column.
        length = pm.math.sqrt(within + between / (1 + pooled * sd**2))
        slope = pm.Cauchy("slope", 0, pm.Data("root_n", np.sqrt(trials * len(y))) / length)
        level, effects = pm.Flat("level"), pm.Normal("effects", shape=MOST_GROUPS)
        eta = level + slope * pm.Data("x", x) + sd * effects[pm.Data("g", g)]
        pm.Binomial("y", pm.Data("trials", trials), logit_p=eta, observed=pm.Data("seen", y))
        pm.Deterministic("coefficients", pm.math.stack([level, slope]))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10_000, help="in each of four chains")
    parser.add_argument("--only", choices=CASES, action="append")
    options, found = parser.parse_args(), []
    warnings.simplefilter("ignore", br.BayesregWarning)
    for seed, (name, (groups, size, sd, level)) in enumerate(CASES.items()):
        if options.only and name not in options.only:
            continue
        table, formula, trials = simulate(groups, size, [0.7], sd, level, seed), FORMULA, 1
        if size == 1:  # one trial says nothing about an effect of its own, so each row has eight
            counts, trials = simulate(groups, 8, [0.0], sd, level, seed).groupby("g")["y"].sum(), 8
            table, formula = table.assign(y=table["g"].map(counts)), f"cbind(y, 8 - y){FORMULA[1:]}"
        fit, events = br.fit(formula, table, family="binomial"), table.groupby("g")["y"].sum()
        print(f"{name}: {events.sum()} events; {sum(events == 0)} of {groups} groups have none")
        found += against_pymc(fit, options.draws, in_pymc(table, trials))
        if 2 <= size <= 5:
            laplace, exact = in_r("estimates", table, formula).reshape(2, 2)
            gaps = (laplace - exact) / [fit.summary().at["x", "sd"], fit.groups.sd[0]]
            print(
                f"  glmer's sd is {laplace[1]:.2f} for {exact[1]:.2f}; Laplace's method moves the "
                f"slope by {gaps[0]:.2f} and the sd by {gaps[1]:.2f} posterior sds"
            )
    z = np.concatenate(found)
    print(f"All {len(z)} z: rms {np.sqrt(np.mean(z**2)):.2f}, largest {np.abs(z).max():.2f}")


if __name__ == "__main__":
    main()

"""Whether the errors that the families state are honest, on small, sparse and separated data.

python benchmarks/families_errors.py [--draws 50000]     fits, against long runs of PyMC
python benchmarks/families_errors.py --averages          averages, against every model's own fit
python benchmarks/families_errors.py --cautions          false alarms of the cautions

A z is a gap over the stated error and the reference's own error together. Honest errors give a
root mean square of z near 1, or below it, since one error is stated for all the coefficients.
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import expit, logsumexp, softmax

import bayesreg as br
from bayesreg._core.families import FAMILIES
from bayesreg._validation.pymc.bridge import bridge
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import sampler_for


def simulate(family, rows, slopes, level=0.0, zeros=(), seed=0):
    """Each of ``zeros`` is the size of a group whose responses are all zero."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(slopes)))
    y = FAMILIES[family].sample(rng, 1, level + x @ slopes, 0.6)
    table = pd.DataFrame(x).add_prefix("x")
    for j, (start, stop) in enumerate(itertools.pairwise(np.cumsum([0, *zeros]))):
        table[f"group{j}"] = 1 * ((start <= table.index) & (table.index < stop))
        y[start:stop] = 0
    return table.assign(y=y)


CASES = {
    "small": ("binomial", "zellner-siow", (20, [1, 0, 0])),
    "sparse": ("binomial", "zellner-siow", (120, [1, 0.5, 0, 0], -3.5)),
    "an empty cell": ("binomial", "zellner-siow", (50, [1, 0.5, 0, 0, 0], 0, [6])),
    "separated": ("binomial", "g", (20, [50, 0])),
    "sparse counts": ("poisson", "zellner-siow", (30, [0.7, 0, 0], -1.2)),
    "two groups of zeros": ("poisson", "zellner-siow", (50, [0.5, 0, 0, 0, 0], 0.5, [5, 5])),
    "small, overdispersed": ("negative-binomial", "zellner-siow", (20, [0.5, 0], 1.5)),
    "small, positive": ("gamma", "robust", (12, [0.5, 0, 0])),
}


def mcse(values):
    return array_stats.mcse(values, chain_axis=0, draw_axis=1)


def describe(name, stated, gaps, theirs):
    gaps, theirs = np.atleast_1d(gaps), np.atleast_1d(theirs)
    z = gaps / np.hypot(stated, theirs)
    print(
        f"  {name:14} stated {stated:.4f}  reference's {theirs.max():.4f}  largest gap "
        f"{np.abs(gaps).max():.4f}  z: rms {np.sqrt(np.mean(z**2)):.2f}, "
        f"largest {np.abs(z).max():.2f}",
        flush=True,
    )
    return z


def against_pymc(fit, draws, model=None):
    """Compare a fit with its twin, or with another ``model`` that has its coefficients."""
    model = reused(model or br.to_pymc(fit))
    trace, diagnostics = sampler_for(model).sample_well(draws, 4, 1)
    for problem in diagnostics.problems:
        print(f"  PyMC: {problem}")
    drawn, ours = trace["posterior"]["coefficients"].to_numpy(), fit.summary()
    if fit.groups is not None:
        drawn = np.dstack([drawn, trace["posterior"]["group_sd"].to_numpy()])
        ours = pd.concat([ours, fit.groups.summary()])
    mean, sd = drawn.mean(axis=(0, 1)), drawn.std(axis=(0, 1))
    stated = {kind: way.error for kind, way in fit.accuracy.items()}
    evidence, error = bridge(model, trace, seed=1)
    gaps = np.r_[(ours["mean"] - mean) / sd, ours["sd"] / sd - 1]
    errors = np.r_[mcse(drawn) / sd, mcse(((drawn - mean) / sd) ** 2) / 2]
    ends = np.quantile(drawn, [0.025, 0.975], axis=(0, 1))
    spreads = [
        array_stats.mcse(drawn, chain_axis=0, draw_axis=1, method="quantile", prob=p) / sd
        for p in (0.025, 0.975)
    ]
    misses = (ours[["lower", "upper"]].to_numpy().T - ends) / sd
    known = np.isfinite(gaps)  # with few groups, some moments do not exist
    return [
        describe("log evidence", stated["log_evidence"], fit.log_evidence - evidence, error),
        describe("means and sds", stated["moments"], gaps[known], errors[known]),
        describe("interval ends", stated["intervals"], misses.ravel(), np.ravel(spreads)),
    ]


def against_fits(average):
    """Sum every model's full fit. Under the default model prior, each size has the same weight."""
    terms = np.array(average.inclusion.index)
    models = np.array([*itertools.product([False, True], repeat=len(terms))])
    fits, sizes = [average.model(list(terms[model])) for model in models], models.sum(axis=1)
    logs = [fit.log_evidence for fit in fits] - np.log(np.bincount(sizes)[sizes] * (len(terms) + 1))
    p, ours = softmax(logs), average.summary()
    each = [fit.summary().reindex(ours.index, fill_value=0.0) for fit in fits]
    means, sds = (np.array([table[name] for table in each]) for name in ("mean", "sd"))
    sd = np.sqrt(p @ (sds**2 + (means - p @ means) ** 2))
    unit = average.summary(conditional=True)["sd"].to_numpy()
    gaps = np.r_[(ours["mean"] - p @ means) / unit, (ours["sd"] - sd) / unit]
    stated = {kind: way.error for kind, way in average.accuracy.items()}
    error = p @ [fit.accuracy["log_evidence"].error for fit in fits]
    moments = p @ [fit.accuracy["moments"].error for fit in fits]
    missed = average.inclusion["posterior"].to_numpy() - p @ models
    return [
        describe("inclusion", stated["probabilities"], missed, error / 4),
        describe(
            "log evidence", stated["log_evidence"], average.log_evidence - logsumexp(logs), error
        ),
        describe("means and sds", stated["moments"], gaps[np.isfinite(gaps)], moments),
    ]


def false_alarms(count=100):
    rng = np.random.default_rng(0)
    for rows, level in itertools.product((30, 300), (-1.5, 2)):
        alarms = dict.fromkeys(["poisson", "binomial"], 0)
        for _ in range(count):
            x = rng.normal(size=rows)
            eta = level + x / 2
            table = pd.DataFrame(
                {"x": x, "y": rng.poisson(np.exp(eta)), "s": rng.binomial(6, expit(eta))}
            )
            for family, response in [("poisson", "y"), ("binomial", "cbind(s, 6 - s)")]:
                if table.y.any():
                    fit = br.fit(f"{response} ~ x", table, family=family, prior="g")
                    alarms[family] += bool(fit.cautions())
        print(f"{rows} rows, intercept {level}: cautions in {alarms} of {count} right fits")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50_000, help="in each of four chains")
    parser.add_argument("--averages", action="store_true")
    parser.add_argument("--cautions", action="store_true")
    options, found = parser.parse_args(), []
    warnings.simplefilter("ignore", br.BayesregWarning)
    if options.cautions:
        return false_alarms()
    for name, (family, prior, shape) in CASES.items():
        print(f"{name} ({family}, {prior})")
        arguments = {"data": simulate(family, *shape), "family": family, "prior": prior}
        if options.averages:
            found += against_fits(br.average("y ~ .", **arguments))
        else:
            found += against_pymc(br.fit("y ~ .", **arguments), options.draws)
    z = np.concatenate(found)
    print(f"All {len(z)}: rms z {np.sqrt(np.mean(z**2)):.2f}, largest {np.abs(z).max():.2f}")


if __name__ == "__main__":
    main()

"""The models, right claims and planted errors of benchmarks/validator.py.

Each case returns a model, right claims about it, and wrong ones by description. Right claims that
are a function take a seed.
"""

import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import expit, gammaln, logsumexp

import bayesreg as br

sys.path.insert(0, str(Path(__file__).parents[1] / "models"))
import beta_binomial as beta
import gamma_poisson as gamma
import gaussian_conditioning as conditioning
import gaussian_process
import gibbs_sampler
import kalman_filter
import linear_gaussian as linear
import misprints
import normal_mean_variance as normal

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def posteriors(key, wrong):
    return {text: {"posterior": {key: claim}} for text, claim in wrong.items()}


def draws_of(distribution, seed, count=8000):
    return distribution.rvs(count, random_state=seed)


def heavy_tails():
    """A Student t with three degrees of freedom, and a log-normal."""
    with pm.Model() as model:
        pm.StudentT("t", nu=3, mu=1, sigma=2)
        pm.LogNormal("size", 0, 1)
    return model, {"posterior": {"t": stats.t(3, 1, 2), "size": stats.lognorm(1)}}


def regression(rows=50, columns=15, a=2.0, b=2.0):
    """Fifteen correlated predictors under a normal-inverse-gamma prior."""
    rng = np.random.default_rng(3)
    x = rng.standard_normal((rows, columns)) + 0.4 * rng.standard_normal((rows, 1))
    y = x @ rng.standard_normal(columns) + rng.standard_normal(rows)
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", a, b)
        w = pm.Normal("w", 0, pm.math.sqrt(variance), shape=columns)
        pm.Normal("y", x @ w, pm.math.sqrt(variance), observed=y)
    spread = np.linalg.inv(x.T @ x + np.eye(columns))
    mean = spread @ x.T @ y
    a_n, b_n = a + rows / 2, b + (y @ y - y @ x @ mean) / 2
    marginal = stats.multivariate_t(np.zeros(rows), b / a * (np.eye(rows) + x @ x.T), df=2 * a)
    return model, {
        "posterior": {
            "w": stats.multivariate_t(mean, b_n / a_n * spread, df=2 * a_n),
            "variance": stats.invgamma(a_n, scale=b_n),
        },
        "log_evidence": marginal.logpdf(y),
    }


@cache
def textbook_claims():
    studies = {m.__name__: m for m in (beta, gamma, normal, linear, conditioning)}
    cases = {name: (study.model(), study.claims()) for name, study in studies.items()}
    return cases | {"heavy_tails": heavy_tails(), "regression": regression()}


def textbook_errors(cases):
    """Yield (case, description, claims)."""

    def evidence(case, error):
        return {"log_evidence": cases[case][1]["log_evidence"] + error}

    def each(case, name, wrong):
        return ((case, text, {"posterior": {name: claim}}) for text, claim in wrong.items())

    a, b = cases["beta_binomial"][1]["posterior"]["p"].args
    yield from each("beta_binomial", "p", {
        "prior dropped": stats.beta(beta.SUCCESSES, beta.TRIALS - beta.SUCCESSES),
        "both parameters one short": stats.beta(a - 1, b - 1),
        "prior parameters swapped": stats.beta(a - beta.A + beta.B, b - beta.B + beta.A),
        "normal with its moments": stats.norm(stats.beta(a, b).mean(), stats.beta(a, b).std()),
    })  # fmt: skip
    plug_in = stats.binom(beta.TRIALS, a / (a + b))
    yield "beta_binomial", "plug-in predictive", {"predictive": {"successes": plug_in}}
    yield "beta_binomial", "evidence off by log 2", evidence("beta_binomial", np.log(2))
    ends = stats.beta(a, b).ppf([0.05, 0.95])
    interval = {"p": {0.025: ends[0], 0.975: ends[1]}}
    yield "beta_binomial", "90% interval given as 95%", {"quantiles": interval}

    a, b = gamma.A, gamma.B
    right = stats.gamma(a, scale=1 / b)
    yield from each("gamma_poisson", "rate", {
        "shape off by ½": stats.gamma(a + 0.5, scale=1 / b),
        "prior rate dropped": stats.gamma(a, scale=1 / (b - gamma.RATE)),
        "rate given as the scale": stats.gamma(a, scale=b),
    })  # fmt: skip
    jacobian = {"log_density": lambda rate, right=right: right.logpdf(rate) + np.log(rate)}
    yield "gamma_poisson", "a stray Jacobian", jacobian
    exact = {"posterior": {"rate": right}}
    yield "gamma_poisson", "evidence off by 0.0001", exact | evidence("gamma_poisson", 1e-4)
    yield "gamma_poisson", "variance given as the sd", {"sd": {"rate": right.var()}}
    yield "gamma_poisson", "a deterministic inverted", {"mean": {"wait": right.mean()}}

    case, (mu, kappa, a, b) = "normal_mean_variance", normal.updated()
    yield from each(case, ("mu", "variance"), {
        "degrees of freedom off by one": stats.normal_inverse_gamma(mu, kappa, a - 0.5, b),
        "prior mean dropped": stats.normal_inverse_gamma(normal.Y.sum() / kappa, kappa, a, b),
        "prior count dropped": stats.normal_inverse_gamma(mu, len(normal.Y), a, b),
    })  # fmt: skip
    scale = np.sqrt(b / a / kappa)
    yield case, "normal in place of t", {"posterior": {"mu": stats.norm(mu, scale)}}
    yield case, "mode given as the mean", {"mean": {"variance": b / (a + 1)}}
    noise_only = stats.t(2 * a, mu, np.sqrt(b / a))
    yield case, "predictive without the mean's uncertainty", {"predictive": {"y": noise_only}}

    case, prior = "linear_gaussian", br.Gaussian(linear.MU, precision=linear.LAMBDA)
    right, known = cases[case][1]["posterior"]["x"], {"offset": linear.B}
    yield from each(case, "x", {
        "matrix transposed": prior.update(linear.A.T, linear.Y, noise_precision=linear.L, **known),
        "offset dropped": prior.update(linear.A, linear.Y, noise_precision=linear.L),
        "precision as covariance": prior.update(linear.A, linear.Y, noise_cov=linear.L, **known),
        "data used twice": right.update(linear.A, linear.Y, noise_precision=linear.L, **known),
        "correlations dropped": br.Gaussian(right.mean, right.sd**2),
        "sd 5% too large": br.Gaussian(right.mean, right.cov * 1.05**2),
    })  # fmt: skip
    yield case, "misprinted posterior mean", next(iter(misprints.posterior_mean()[1].values()))
    noiseless = right.predict(linear.A, noise_cov=1e-9, **known)
    yield case, "predictive without noise", {"predictive": {"y": noiseless}}

    joint = br.Gaussian(conditioning.MEAN, conditioning.COV)
    yield from each("gaussian_conditioning", "rest", {
        "marginal in place of conditional": joint.marginal([0, 2]),
        "given values swapped": joint.condition(conditioning.GIVEN[::-1], conditioning.VALUES),
    })  # fmt: skip
    yield from each("heavy_tails", "t", {"sd given as a t's scale": stats.t(3, 1, 2 * 3**0.5)})
    yield from each("heavy_tails", "size", {"gamma for log-normal": stats.gamma(0.58, scale=2.83)})

    w = cases["regression"][1]["posterior"]["w"]
    moved = w.loc + 0.1 * np.sqrt(np.diag(w.shape)) * (np.arange(len(w.loc)) == 7)
    yield "regression", "one mean of 15 off by 0.1 sd", {"mean": {"w": moved}}
    yield "regression", "evidence off by 0.1", evidence("regression", 0.1)


def textbook(name):
    cases = textbook_claims()
    wrong = {text: claims for own, text, claims in textbook_errors(cases) if own == name}
    return *cases[name], wrong


CASES |= {name: partial(textbook, name) for name in textbook_claims()}


@case
def gibbs_conditionals():
    study, right = gibbs_sampler, gibbs_sampler.conditionals()

    def changed(**conditionals):
        return {"conditionals": right | conditionals}

    def variance_as_sd(mu, tau2):
        mean, sd = study.theta_given(mu, tau2)
        return stats.norm(mean, sd**2)

    def flat_prior(theta, tau2):
        return stats.norm(theta.mean(), np.sqrt(tau2 / study.J))

    return study.model(), changed(), {
        "J for J/2": {"conditionals": study.conditionals(slipped=True)},
        "a variance given as the sd": changed(theta=variance_as_sd),
        "the prior on mu dropped": changed(mu=flat_prior),
        "a conditional as the joint": {
            "log_density": lambda mu, tau2, theta: right["mu"](theta, tau2).logpdf(mu), "draws": 0
        },
    }  # fmt: skip


@case
def own_sampler():
    """A Gibbs sampler for a correlated pair."""
    with pm.Model() as model:
        pm.Normal("b", 0.6 * pm.Normal("a"), 0.8)

    def run(seed, stale=False, sd=0.8):
        noise, (a, b), chain = np.random.default_rng(seed).normal(0, sd, (9000, 2)), (0, 0), []
        for first, second in noise:
            a, before = 0.6 * b + first, a
            b = 0.6 * (before if stale else a) + second
            chain.append((a, b))
        return {"posterior": dict(zip("ab", np.transpose(chain[100:]), strict=True))}

    return model, run, {"a stale value": run(0, stale=True), "sd 12% large": run(0, sd=0.9)}


@case
def own_draws_with_heavy_tails():
    with pm.Model() as model:
        pm.StudentT("x", 2.5)
    wrong = {"five degrees of freedom": draws_of(stats.t(5), 0)}
    wrong["shifted by 0.25"] = draws_of(stats.t(2.5, 0.25), 0)
    return model, lambda s: {"posterior": {"x": draws_of(stats.t(2.5), s)}}, posteriors("x", wrong)


@case
def kalman():
    right = kalman_filter.claims()
    return kalman_filter.model(), right, {
        "φ for φ²": kalman_filter.claims(slipped=True),
        "the state before the last": {"posterior": {"x[-2]": right["posterior"]["x[-1]"]}},
    }  # fmt: skip


@case
def process_predictive():
    study = gaussian_process
    right = study.claims()["posterior"]["f[7:]"]
    noisy = stats.multivariate_normal(right.mean, right.cov + study.NOISE**2 * np.eye(3))
    wrong = {"σ for σ²": study.claims(slipped=True)} | posteriors("f[7:]", {"noise added": noisy})
    return study.model(), study.claims(), wrong


@case
def process_marginal_likelihood():
    study = gaussian_process
    right = study.marginal_likelihood()["log_evidence"]
    return study.model(True), {"log_evidence": right}, {
        "σ for σ²": study.marginal_likelihood(slipped=True),
        "a constant of 0.1": {"log_evidence": lambda length, noise: right(length, noise) + 0.1},
    }  # fmt: skip


@case
def rates_integrated_out():
    counts = np.array([3, 0, 7, 2])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rates", 2, pm.Exponential("b", 1), shape=4), observed=counts)

    def claims(shape):
        return {
            "conditionals": {"rates": lambda b: stats.gamma(2 + counts, scale=1 / (b + 1))},
            "log_evidence": lambda b: stats.nbinom(shape, b / (b + 1)).logpmf(counts).sum(),
        }

    return model, claims(2), {"a shape of 2.001": claims(2.001)}


@case
def mixture_labels():
    y = np.array([-1.2, 0.3, 2.2, 3.1])
    with pm.Model() as model:
        label = pm.Bernoulli("label", pm.Beta("weight", 2, 2), shape=4)
        pm.Normal("y", 2 * label, 1, observed=y)

    def claims(odds=lambda w: np.log(w / (1 - w)), prior=2):
        return {"conditionals": {
            "label": lambda weight: stats.bernoulli(expit(odds(weight) + 2 * y - 2)),
            "weight": lambda label: stats.beta(prior + label.sum(), prior + 4 - label.sum()),
        }}  # fmt: skip

    return model, claims(), {"weight for odds": claims(np.log), "a flat prior": claims(prior=1)}


@case
def ratio_and_sum():
    with pm.Model() as model:
        pm.Gamma("a", 3, 2), pm.Gamma("b", 5, 2)

    def share(a, b):
        return a / (a + b)

    def total(a, b):
        return a + b

    right = [stats.beta(3, 5), stats.gamma(8, scale=0.5)]
    return model, {"posterior": {(share, total): right}}, {
        "shapes swapped": {"posterior": {share: stats.beta(5, 3)}},
        "a ratio of means": {"mean": {lambda a, b: a / b: 3 / 5}},
        "a part independent of the sum": {
            "posterior": {("a", total): [stats.gamma(3, scale=0.5), right[1]]}
        },
    }  # fmt: skip


@case
def independent_factors():
    y = np.array([1.0, -0.5, 2.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=3), 1, observed=y)
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=4)
    x, rate = stats.norm(y / 2, 0.5**0.5), stats.gamma(6, scale=0.5)
    evidence = stats.norm(0, 2**0.5).logpdf(y).sum() + stats.nbinom(2, 0.5).logpmf(4)
    wrong = {"one mean off by 0.001": [stats.norm(y / 2 + [0, 1e-3, 0], 0.5**0.5), rate]}
    key = "x", "rate"
    return model, {"posterior": {key: [x, rate]}, "log_evidence": evidence}, posteriors(key, wrong)


@case
def mean_field():
    """A mean that is uncorrelated with its variance, and yet depends on it."""
    with pm.Model() as model:
        pm.Normal("mu", 0, pm.math.sqrt(pm.InverseGamma("variance", 6, 5)))
        pm.Normal("other")
    key, factors = ("mu", "variance"), [stats.t(12, 0, (5 / 6) ** 0.5), stats.invgamma(6, scale=5)]
    right = {"posterior": {key: stats.normal_inverse_gamma(0, 1, 6, 5)}}
    return model, right, posteriors(key, {"right marginals as independent": factors})


@case
def wishart_precision():
    y = np.array([[0.5, 1.0], [-1.2, -0.4], [0.3, 0.9], [2.0, 1.1], [-0.7, 0.2]])
    with pm.Model() as model:
        precision = pm.Wishart("precision", 6, np.eye(2))
        pm.MvNormal("y", np.zeros(2), tau=precision, observed=y)
    scatter = np.eye(2) + y.T @ y

    def cov(precision):
        return np.linalg.inv(precision)

    right = {"precision": stats.wishart(11, cov(scatter)), cov: stats.invwishart(11, scatter)}
    wrong = {
        "scale not inverted": stats.wishart(11, scatter),
        "n − 1": stats.wishart(10, cov(scatter)),
    }
    wrong = posteriors("precision", wrong) | posteriors(
        cov, {"n − 2": stats.invwishart(9, scatter)}
    )
    return model, {"posterior": right}, wrong


@case
def matrix_normal():
    rows, columns = np.array([[2, 0.5], [0.5, 1]]), np.array([[1, -0.3], [-0.3, 0.5]])
    mean = np.array([[1.0, 2], [3, 4]])
    with pm.Model() as model:
        pm.MatrixNormal("x", mean, rowcov=rows, colcov=columns)
    wrong = {"covariances swapped": stats.matrix_normal(mean, columns, rows)}
    wrong["mean transposed"] = stats.matrix_normal(mean.T, rows, columns)
    right = {"posterior": {"x": stats.matrix_normal(mean, rows, columns)}, "log_evidence": 0}
    return model, right, posteriors("x", wrong)


@case
def simplex():
    counts, prior = np.array([7, 0, 3]), np.array([1.0, 0.5, 2])
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", prior), observed=counts)
    right = {
        "posterior": {"p": stats.dirichlet(prior + counts)},
        "predictive": {"y": stats.dirichlet_multinomial(prior + counts, 10)},
        "log_evidence": stats.dirichlet_multinomial(prior, 10).logpmf(counts),
    }
    plug_in = stats.multinomial(10, (prior + counts) / 13.5)
    wrong = posteriors("p", {"a flat prior": stats.dirichlet(1 + counts)})
    return model, right, wrong | {"plug-in predictive": {"predictive": {"y": plug_in}}}


@case
def pymc_dist():
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", 2, 1), observed=[0.5, 1.5, 1.0])
    wrong = {
        "rate as the scale": pm.Gamma.dist(5, 1 / 4),
        "shape off by 0.01": pm.Gamma.dist(5.01, 4),
    }
    return model, {"posterior": {"rate": pm.Gamma.dist(5, 4)}}, posteriors("rate", wrong)


@case
def tails():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 100), 100, observed=3000.0)
    mean, sd = 1500, 100 / 2**0.5

    def huber(x, k):
        u = abs(x - mean) / sd
        return -(u**2) / 2 if u < k else k**2 / 2 - k * u

    wrong = {f"truncated at {k} sd": stats.truncnorm(-k, k, mean, sd) for k in (3, 5)}
    return model, {"log_density": partial(huber, k=np.inf)}, posteriors("x", wrong) | {
        "Huber tails from 3 sd": {"log_density": partial(huber, k=3)},
        "Huber tails from 5 sd, without draws": {"log_density": partial(huber, k=5), "draws": 0},
    }  # fmt: skip


@case
def half_normal():
    with pm.Model() as model:
        pm.HalfNormal("x")
    full = {"log_density": stats.norm().logpdf, "normalised": True, "log_evidence": np.log(2)}
    right = {"log_density": stats.halfnorm().logpdf, "normalised": True, "log_evidence": 0}
    return (
        model,
        right,
        {"a full normal": full, "a full normal, without draws": full | {"draws": 0}},
    )


@case
def vague_prior():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=np.zeros(5, int))
    right = {"posterior": {"rate": stats.gamma(0.001, scale=1 / 5.001)}}
    wrong = {
        "shape doubled": stats.gamma(0.002, scale=1 / 5.001),
        "n − 1": stats.gamma(0.001, scale=0.25),
    }
    return model, right, posteriors("rate", wrong)


@case
def huge_counts():
    y = np.random.default_rng(0).poisson(1e6, 1000)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1e-6), observed=y)
    a, b = 2 + y.sum(), 1e-6 + len(y)
    evidence = gammaln(a) - a * np.log(b) + 2 * np.log(1e-6) - gammaln(y + 1).sum()
    right = {"posterior": {"rate": stats.gamma(a, scale=1 / b)}, "log_evidence": evidence}
    wrong = posteriors("rate", {"a mean off by 0.003 sd": stats.gamma(a + 100, scale=1 / b)})
    return (
        model,
        right,
        wrong | {"evidence off by 0.003": right | {"log_evidence": evidence + 0.003}},
    )


@case
def zero_sum():
    y, centring = np.array([1.0, -0.5, 2.0, 0.3]), np.eye(4) - 1 / 4
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("x", shape=4), 1, observed=y)

    def normal(cov):
        return stats.multivariate_normal(centring @ y / 2, cov, allow_singular=True)

    evidence = stats.multivariate_normal(cov=centring + np.eye(4)).logpdf(y)
    wrong = {"the constraint ignored": normal(np.eye(4) / 2), "1% wide": normal(centring * 0.51)}
    right = {"posterior": {"x": normal(centring / 2)}, "log_evidence": evidence}
    return model, right, posteriors("x", wrong)


@case
def ordered_pair():
    with pm.Model() as model:
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    right = {"mean": {"x": np.array([-1, 1]) / np.sqrt(np.pi)}, "log_evidence": -np.log(2)}
    wrong = posteriors("x", {"the order ignored": [stats.norm(), stats.norm()]})
    return model, right, wrong | {"evidence off by log 2": {"log_evidence": 0}}


@case
def correlation_matrix():
    with pm.Model() as model:
        pm.LKJCorr("root", n=3, eta=2)
    right, wrong = (stats.beta(a, a, -1, 2) for a in (2.5, 2))
    return (
        model,
        {"posterior": {"root[1, 0]": right}},
        posteriors("root[1, 0]", {"η as the shape": wrong}),
    )


@case
def angle():
    with pm.Model() as model:
        pm.VonMises("x", 0, 2)
    right = {"log_density": lambda x: 2 * np.cos(x), "log_evidence": 0}
    return model, right, {"a normal": {"log_density": lambda x: -(x**2)}}


@case
def funnel():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=3)

    def claims(size):
        return {
            "log_density": lambda v, x: -(v**2 / 9 + size * v + x @ x / np.exp(v)) / 2,
            "draws": 0,
        }

    wrong = {"the normalising constant dropped": claims(0), "one element short": claims(2)}
    return model, claims(3), wrong


@case
def fanning_intercept():
    """An AR(1) series with a flat mean, which the data hardly fix as ρ nears 1."""
    y = np.zeros(60)
    for t, noise in enumerate(np.random.default_rng(4).standard_normal(60)):
        y[t] = 0.8 * y[t - 1] + noise
    with pm.Model() as model:
        rho, mean = pm.Uniform("rho", -1, 1), pm.Flat("mean")
        pm.Normal("first", mean, (1 - rho**2) ** -0.5, observed=y[0])
        pm.Normal("y", mean + rho * (y[:-1] - mean), 1, observed=y[1:])
    angles = (np.arange(4000) + 0.5) * np.pi / 4000
    r, root = np.cos(angles)[:, None], np.sin(angles)[:, None]
    ones, white = (np.hstack([root * v[0], v[1:] - r * v[:-1]]) for v in (np.ones(60), y))
    length = np.sum(ones**2, axis=1)
    squares = np.sum(white**2, axis=1) - np.sum(ones * white, axis=1) ** 2 / length
    terms = 2 * np.log(root[:, 0]) - (squares + np.log(length) + 59 * np.log(2 * np.pi)) / 2
    evidence = logsumexp(terms) + np.log(np.pi / 4000 / 2)
    return (
        model,
        {"log_evidence": evidence},
        {"evidence off by 0.1": {"log_evidence": evidence + 0.1}},
    )


@case
def cauchy():
    with pm.Model() as model:
        pm.Cauchy("x", 1, 2)
    wrong = {"1.05 degrees of freedom": stats.t(1.05, 1, 2)}
    return (
        model,
        {"posterior": {"x": stats.cauchy(1, 2)}, "log_evidence": 0},
        posteriors("x", wrong),
    )


def two_modes(distance):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9, 0.1], [0, distance], 1, initval=0)

    def mixture(weight):
        parts = [stats.Normal(), stats.Normal(mu=distance)]
        return stats.Mixture(parts, weights=[weight, 1 - weight])

    wrong = posteriors("x", {"one mode": stats.norm(), "weights of 0.8 and 0.2": mixture(0.8)})
    wrong["the mean of one mode"] = {"mean": {"x": 0}}
    return model, {"posterior": {"x": mixture(0.9)}, "log_evidence": 0}, wrong


CASES |= {"near_modes": partial(two_modes, 3), "far_modes": partial(two_modes, 12)}


@case
def large_offset():
    y = 1e9 + np.random.default_rng(0).normal(0, 0.1, 20)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean", initval=1e9), 0.1, observed=y)
    right, wrong = ({"posterior": {"mean": stats.norm(y.mean(), 0.1 / n**0.5)}} for n in (20, 19))
    return model, right, {"n − 1": wrong}

"""PyMC models whose evidences are derived by hand, with no code of bayesreg's.

Each function returns a model and a function that computes its log evidence. The Gaussian variables
are summed into the covariance of y, and what is left is integrated by Gauss-Legendre rules.
"""

import math
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, special, stats

SCORES = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def normal(y, covariance):
    root = linalg.cholesky(covariance, lower=True)
    white = linalg.solve_triangular(root, y, lower=True)
    return -(white @ white + len(y) * np.log(2 * np.pi)) / 2 - np.log(np.diag(root)).sum()


def integral(log_likelihood, priors, ranges, points=40):
    """Integrate over independent priors, each between two ends that hold the posterior."""
    x, w = special.roots_legendre(points)
    nodes = [low + (high - low) * (x + 1) / 2 for low, high in ranges]
    logs = [
        np.log(w * (high - low) / 2) + prior.logpdf(own)
        for own, prior, (low, high) in zip(nodes, priors, ranges, strict=True)
    ]
    pairs = zip(product(*nodes), product(*logs), strict=True)
    return special.logsumexp([log_likelihood(*at) + sum(log) for at, log in pairs])


def half(scale=1.0):
    return stats.halfnorm(scale=scale)


def eight_schools():
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Normal("y", theta, ERRORS, observed=SCORES, dims="school")

    def given(tau):
        return normal(SCORES, 25 + np.diag(tau**2 + ERRORS**2))

    return model, lambda: integral(given, [stats.halfcauchy(scale=5)], [(0, 150)], 200)


def regression():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 8))
    y = 1 + x @ rng.normal(size=8) + rng.normal(size=60)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 5) + pm.Data("x", x) @ pm.Normal("beta", 0, 2, shape=8)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y, shape=mean.shape)

    def given(sigma):
        return normal(y, 25 + 4 * x @ x.T + sigma**2 * np.eye(60))

    return model, lambda: integral(given, [half(2)], [(0.4, 2.5)], 80)


def flat_priors():
    rng = np.random.default_rng(2)
    x = np.c_[np.ones(40), np.arange(1980.0, 2020)]
    y = x @ [-500, 0.3] + 2 * rng.normal(size=40)
    with pm.Model() as model:
        sigma = pm.Deterministic("sigma", pt.exp(pm.Flat("log_sigma")))
        pm.Normal("y", x @ pm.Flat("beta", shape=2), sigma, observed=y)

    def evidence():
        rss, df = np.linalg.lstsq(x, y)[1][0], 38
        volume = np.linalg.slogdet(x.T @ x)[1] / 2
        return special.gammaln(df / 2) - np.log(2) - df / 2 * np.log(np.pi * rss) - volume

    return model, evidence


def _grouped(groups, each, seed):
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), each)
    x = rng.normal(size=len(group))
    return group, x, 1 + 0.5 * x + rng.normal(size=groups)[group] + 0.7 * rng.normal(size=len(x))


def non_centred():
    group, x, y = _grouped(15, 4, 3)
    with pm.Model() as model:
        offsets = pm.HalfNormal("tau", 1) * pm.Normal("eta", shape=15)
        a = pm.Deterministic("a", pm.Normal("mu", 0, 3) + offsets)
        pm.Normal("y", a[group] + pm.Normal("b") * x, pm.HalfNormal("sigma", 1), observed=y)

    def given(tau, sigma):
        same = group[:, None] == group
        return normal(y, 9 + np.outer(x, x) + tau**2 * same + sigma**2 * np.eye(60))

    return model, lambda: integral(given, [half(), half()], [(0, 4.5), (0.3, 1.6)])


def zero_sum():
    group, _, y = _grouped(6, 8, 4)
    with pm.Model() as model:
        effect = pm.ZeroSumNormal("effect", pm.HalfNormal("tau", 1), shape=6)
        pm.Normal("y", pm.Normal("mu", 0, 3) + effect[group], pm.HalfNormal("sigma", 1), observed=y)

    def given(tau, sigma):
        centred = (group[:, None] == group) - 1 / 6
        return normal(y, 9 + tau**2 * centred + sigma**2 * np.eye(48))

    return model, lambda: integral(given, [half(), half()], [(0, 4.5), (0.4, 1.8)])


def lkj_slopes():
    group, x, y = _grouped(12, 8, 5)
    y += np.random.default_rng(6).normal(size=12)[group] * x
    with pm.Model() as model:
        root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1))
        u = pm.MvNormal("u", pm.Normal("mu", 0, 2, shape=2), chol=root, shape=(12, 2))
        pm.Normal("y", u[group, 0] + u[group, 1] * x, pm.HalfNormal("sigma", 1), observed=y)
    columns = np.c_[np.ones(96), x].reshape(12, 8, 2)
    gram, cross = columns.mT @ columns, columns.mT @ y.reshape(12, 8, 1)
    own = np.linalg.solve(gram, cross)
    rss, inverse = y @ y - np.sum(own * cross), linalg.block_diag(*np.linalg.inv(gram))
    shared, volume = np.kron(np.ones((12, 12)), 4 * np.eye(2)), np.linalg.slogdet(gram)[1].sum() / 2

    def given(a, b, r, sigma):
        """Each group's own least-squares line is sufficient, with the residual sum of squares."""
        between = np.kron(np.eye(12), [[a * a, r * a * b], [r * a * b, b * b]])
        within = -36 * np.log(2 * np.pi * sigma**2) - rss / sigma**2 / 2 - volume
        return within + normal(own.ravel(), shared + between + sigma**2 * inverse)

    priors, noise = [half(), half(), stats.beta(2, 2, -1, 2), half()], np.sqrt(rss / 72)
    ranges = [(0.2, 3), (0.2, 3), (-1, 1), (0.68 * noise, 1.55 * noise)]
    return model, lambda: integral(given, priors, ranges, 18)


def _series(n, seed):
    rng = np.random.default_rng(seed)
    return np.cumsum(0.5 * rng.normal(size=n)) + 0.5 * rng.normal(size=n)


def random_walk(n=60):
    y = _series(n, 7)
    with pm.Model() as model:
        step, start = pm.HalfNormal("step", 1), pm.Normal.dist(0, 3)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, steps=n - 1)
        pm.Normal("y", level, pm.HalfNormal("sigma", 1), observed=y)

    def given(step, sigma):
        """The Kalman filter."""
        mean, variance, total, step, sigma = 0.0, 9.0, 0.0, float(step), float(sigma)
        for value in y.tolist():
            spread = variance + sigma**2
            total -= (math.log(2 * math.pi * spread) + (value - mean) ** 2 / spread) / 2
            mean += variance / spread * (value - mean)
            variance = variance * sigma**2 / spread + step**2
        return total

    ranges = [(0, 1.6), (0, 1.3)] if n < 500 else [(0.3, 0.7), (0.3, 0.7)]
    return model, lambda: integral(given, [half(), half()], ranges, 36)


def autoregression():
    y = _series(50, 8)
    with pm.Model() as model:
        rho, step = pm.Uniform("rho", -1, 1), pm.HalfNormal("step", 1)
        state = pm.AR("state", rho[None], sigma=step, init_dist=pm.Normal.dist(0, 1), steps=49)
        pm.Normal("y", state, 0.5, observed=y)

    def given(rho, step):
        root = np.tril(linalg.toeplitz(rho ** np.arange(50))) * np.r_[1, np.full(49, step)]
        return normal(y, root @ root.T + 0.25 * np.eye(50))

    return model, lambda: integral(given, [stats.uniform(-1, 2), half()], [(0, 1), (0, 1.8)])


def _gaussian_process(kind):
    x = np.linspace(0, 10, 30)
    y = np.sin(x) + 0.3 * np.random.default_rng(9).normal(size=30)
    with pm.Model() as model:
        length, size = pm.LogNormal("length", 0.5, 0.4), pm.HalfNormal("size", 1)
        kernel = size**2 * pm.gp.cov.ExpQuad(1, length)
        if kind == "marginal":
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, sigma=0.3)
        else:
            basis = pm.gp.HSGP(m=[20], L=[10.0], cov_func=kernel)
            process = basis if kind == "basis" else pm.gp.Latent(cov_func=kernel)
            pm.Normal("y", process.prior("f", x[:, None]), 0.3, observed=y)

    def given(length, size):
        if kind == "basis":
            omega = np.pi * np.arange(1, 21) / 20
            waves = np.sin(np.outer(x - 5 + 10, omega)) / np.sqrt(10)
            power = np.sqrt(2 * np.pi) * length * np.exp(-((length * omega) ** 2) / 2)
            return normal(y, size**2 * waves * power @ waves.T + 0.09 * np.eye(30))
        near = np.exp(-(np.subtract.outer(x, x) ** 2) / 2 / length**2)
        return normal(y, size**2 * near + (0.09 + 1e-6) * np.eye(30))  # with PyMC's jitter

    priors = [stats.lognorm(0.4, scale=np.exp(0.5)), half()]
    return model, lambda: integral(given, priors, [(0.2, 4.5), (0.1, 5)])


def latent_gp():
    return _gaussian_process("latent")


def marginal_gp():
    return _gaussian_process("marginal")


def basis_gp():
    return _gaussian_process("basis")


def decay():
    t = np.linspace(0, 8, 40)
    y = 1 + 4 * np.exp(-0.6 * t) + 0.3 * np.random.default_rng(10).normal(size=40)
    with pm.Model() as model:
        curve = pm.Normal("height", 0, 5) * pt.exp(-pm.LogNormal("rate") * t)
        pm.Normal("y", pm.Normal("floor", 0, 5) + curve, pm.HalfNormal("sigma", 1), observed=y)

    def given(rate, sigma):
        shape = np.exp(-rate * t)
        return normal(y, 25 + 25 * np.outer(shape, shape) + sigma**2 * np.eye(40))

    return model, lambda: integral(given, [stats.lognorm(1), half()], [(0.2, 1.2), (0.12, 0.7)])


DOZEN = [
    eight_schools, regression, flat_priors, non_centred, zero_sum, lkj_slopes, random_walk,
    autoregression, latent_gp, marginal_gp, basis_gp, decay,
]  # fmt: skip


def thousand_groups():
    group, _, y = _grouped(1000, 5, 11)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 1), shape=1000)
        pm.Normal("y", a[group], pm.HalfNormal("sigma", 1), observed=y)
    means = y.reshape(1000, 5).mean(axis=1)
    within, between = np.sum((y - means[group]) ** 2), 5 * np.sum((means - means.mean()) ** 2)

    def given(tau, sigma):
        """The three strata of a balanced design are independent."""
        spreads = sigma**2 + np.array([0, 5 * tau**2, 5 * tau**2 + 5000 * 9])
        squares = np.array([within, between, 5000 * y.mean() ** 2])
        return -np.sum([4000, 999, 1] * np.log(2 * np.pi * spreads) + squares / spreads) / 2

    return model, lambda: integral(given, [half(), half()], [(0.8, 1.25), (0.78, 0.95)])


def thousand_steps():
    return random_walk(1000)


LARGE = [thousand_groups, thousand_steps]


def _near_miss(mean, sd):
    """Return a model of two standard normal variables, which enter as two functions say."""
    x = np.linspace(-1, 1, 12)
    y = 0.4 + 0.8 * x + 0.6 * np.random.default_rng(12).normal(size=12)
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Normal("y", mean(pt, a, b, x), sd(pt, a, b, x), observed=y)

    def evidence():
        line = np.linspace(-6, 6, 801)
        a, b = line[:, None, None], line[None, :, None]
        log = stats.norm.logpdf(y, mean(np, a, b, x), sd(np, a, b, x)).sum(axis=2, keepdims=True)
        log += stats.norm.logpdf(a) + stats.norm.logpdf(b)
        return special.logsumexp(log) + 2 * np.log(line[1] - line[0])

    return model, evidence


def clipped_mean():
    return _near_miss(lambda m, a, b, x: m.clip(a + b * x, -0.2, 0.9), lambda *_: 0.6)


def product_of_two():
    return _near_miss(lambda m, a, b, x: a * b * (1 + 2 * x), lambda *_: 0.6)


def scale_from_coefficient():
    return _near_miss(lambda m, a, b, x: a + b * x, lambda m, a, b, x: 0.6 * m.exp(b * x))


NEAR_MISSES = [clipped_mean, product_of_two, scale_from_coefficient]

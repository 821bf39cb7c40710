"""Groups, weak heredity, priors on size and dilution, against sums over every subset."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln, expit, logsumexp, softmax

import bayesreg as br
from bayesreg._averaging.space import prior_sums
from bayesreg._averaging.space.prior_strata import draw_strata, sum_strata
from bayesreg._averaging.space.spaces import Subsets
from bayesreg._cli.main import main
from bayesreg._core.facade import inner
from bayesreg._validation.checks.model_chains import sum_by_chains
from bayesreg._validation.twins.choices import Choices, sum_prior

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

TERMS = ["a", "b", "c", "d", "a:b", "b:c"]
FORMULA = f"y ~ {' + '.join(TERMS)}"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c, d, e = rng.normal(size=(5, 40))
    y = 0.5 * a + 0.4 * a * b + 0.3 * c + e
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": c + d / 3, "y": y, "flag": y > 0})


def evidence(table, terms):
    """Return the log Bayes factor under g = n."""
    x = np.column_stack([np.ones(40), *(table[t.split(":")].prod(axis=1) for t in terms)])
    rho = np.linalg.lstsq(x, table.y)[1][0] / (40 * table.y.var(ddof=0))
    return (39 - len(terms)) / 2 * np.log(41) - 39 / 2 * np.log1p(40 * rho)


def obeys(rule):
    return lambda m: all(rule(p in m for p in t.split(":")) for t in m if ":" in t)


def tied(m):
    return ("c" in m) == ("d" in m)


def by_size(p):
    return lambda m, table, all_: np.log(p[len(m)] / sum(len(o) == len(m) for o in all_))


def diluted(m, table, _):
    def column(term):
        x = np.column_stack([np.ones(40), *(table[p] for p in term.split(":") if p != term)])
        own = table[term.split(":")].prod(axis=1)
        return own - x @ np.linalg.lstsq(x, own)[0]

    volume = np.linalg.det(np.corrcoef([column(t) for t in m])) if len(m) > 1 else 1
    return np.log(volume) / 2 + betaln(1 + len(m), 7 - len(m))


def grouped(m, *_):
    return betaln(1 + len(m - {"d"}), 6 - len(m - {"d"}))


CASES = {
    "together": ({"together": "c + d"}, lambda m: obeys(all)(m) and tied(m), grouped),
    "weak": ({"heredity": "weak", "model_prior": "uniform"}, obeys(any), lambda *_: 0),
    "both": (
        {"heredity": "weak", "together": [["d", "c"]], "max_size": 3},
        lambda m: obeys(any)(m) and tied(m) and len(m - {"d"}) <= 3,
        grouped,
    ),
    "size": (
        {"model_prior": "size([1, 2, 4, 2, 1])"},
        lambda m: obeys(all)(m) and len(m) < 5,
        by_size([1, 2, 4, 2, 1]),
    ),
    "gap": (
        {"model_prior": "size({2: 0.25, 4: 0.75})", "always": "a"},
        lambda m: obeys(all)(m) and len(m) in (2, 4) and "a" in m,
        by_size({2: 1, 4: 3}),
    ),
    "mean": (
        {"model_prior": "size(mean=2)", "heredity": False},
        lambda m: True,
        lambda m, *_: betaln(1 + len(m), 2 + 6 - len(m)),
    ),
    "dilution": ({"model_prior": "dilution(0.5)"}, obeys(all), diluted),
}


def brute(table, case):
    """Return the models allowed, with their prior and posterior probabilities."""
    _, allowed, weight = CASES[case]
    rows = np.array([*itertools.product([False, True], repeat=6)])
    sets = [set(itertools.compress(TERMS, row)) for row in rows]
    rows, sets = rows[[allowed(m) for m in sets]], [m for m in sets if allowed(m)]
    prior = np.array([weight(m, table, sets) for m in sets], float)
    posterior = prior + [evidence(table, m) for m in sets]
    return rows, np.exp(prior - logsumexp(prior)), np.exp(posterior - logsumexp(posterior))


@pytest.mark.parametrize("case", CASES)
def test_a_space_is_the_sum_over_its_models_and_is_saved(table, tmp_path, case):
    rows, prior, posterior = brute(table, case)
    average = br.average(FORMULA, table, prior="g", **CASES[case][0])
    br.save(average, tmp_path / "saved.npz", rows=False)
    sizes = rows.sum(axis=1) - rows[:, 3] * ("together" in CASES[case][0])
    for result in average, br.load(tmp_path / "saved.npz"):
        assert result.n_models == len(rows)
        found = result.inclusion[["prior", "posterior"]].T
        np.testing.assert_allclose(found, [prior @ rows, posterior @ rows], atol=1e-10)
        expected = [np.bincount(sizes, p)[result.sizes.index] for p in (prior, posterior)]
        np.testing.assert_allclose(result.sizes[["prior", "posterior"]].T, expected, atol=1e-10)
        assert result.top_models["probability"][0] == pytest.approx(posterior.max())
    drawn = br.prior_predictive(average, draws=4000).parameters[TERMS] != 0
    np.testing.assert_allclose(drawn.mean(), prior @ rows, atol=0.035)


@pytest.mark.parametrize("case", CASES)
def test_the_twin_derives_the_same_prior_and_posterior(table, case):
    rows, prior, posterior = brute(table, case)
    average = inner(br.average(FORMULA, table, prior="g", **CASES[case][0]))
    choices, every = Choices.of(average), np.array([*itertools.product([False, True], repeat=6)])
    assert sorted(map(bytes, choices.every_model())) == sorted(map(bytes, rows))
    np.testing.assert_array_equal(every[choices.allows(every)], rows)
    np.testing.assert_allclose(softmax(choices.log_weight(rows)), prior)
    if case != "dilution":
        np.testing.assert_allclose(expit(sum_prior(choices).log_odds), prior @ rows)
    logs = dict(zip(map(bytes, rows), np.log(posterior), strict=True))
    found = sum_by_chains(
        choices,
        lambda models: np.array([logs[bytes(model)] for model in models]),
        average.searched.exact.sample,
        20_000,
        np.random.default_rng(0),
    )
    assert np.all(
        abs(expit(found.log_odds) - posterior @ rows) <= 4.5 * found.inclusion_error + 1e-9
    )
    assert abs(found.log_total) < 4.5 * found.total_error


@pytest.mark.parametrize("case", ["both", "dilution", "together"])
def test_the_samplers_find_the_same(table, case):
    rows, _, posterior = brute(table, case)
    average = br.average(FORMULA, table, prior="g", search="mcmc", draws=600, **CASES[case][0])
    found = average.inclusion
    assert (abs(found["posterior"] - posterior @ rows) < 4.5 * found["mcse"]).all()
    assert found["mcse"].max() < 0.03
    pairs = br.jointness(average).pairs
    a, b = rows[:, 0], rows[:, 1]
    exact = np.log([posterior @ (x & y) for x in (a, ~a) for y in (b, ~b)]) @ [1, -1, -1, 1]
    assert abs(pairs.at[("a", "b"), "jointness"] - exact) < 4 * pairs.at[("a", "b"), "error"]


@pytest.mark.parametrize("case", ["together", "size"])
def test_the_kernel_finds_the_same(table, tmp_path, case):
    rows, _, posterior = brute(table, case)
    average = br.average(FORMULA, table, prior="g", checkpoint=tmp_path / "run", **CASES[case][0])
    assert (tmp_path / "run").exists()
    np.testing.assert_allclose(average.inclusion["posterior"], posterior @ rows, atol=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_strata_sum_and_draw_what_a_list_does(seed):
    rng = np.random.default_rng(seed)
    space = Subsets(
        ("",) * 8,
        np.r_[-1, np.repeat(np.arange(8), rng.integers(1, 3, 8))],
        ((), (), (), (), (), (0,), (), ()),
        np.arange(8) == rng.choice([-1, 7]),
        int(rng.integers(2, 9)),
        int(rng.integers(4, 16)),
        rng.normal(size=9),
        rng.choice([0.0, 1.0], 8),
        either=((3, (0, 1)), (4, (1, 2)), (6, (3, 4))),
    )
    rows = np.array([*itertools.product([False, True], repeat=8)])
    roomy = replace(space, max_columns=16)
    allowed, unlimited = rows[space.allows(rows)], rows[roomy.allows(rows)]
    assert sorted(map(bytes, space.every_model())) == sorted(map(bytes, allowed))
    found, listed = sum_strata(space), prior_sums.sum_listed(space, allowed, 0)
    assert (found.n_models, found.n_saturated) == (len(allowed), len(unlimited) - len(allowed))
    for name in "log_total", "inclusion", "sizes":
        np.testing.assert_allclose(getattr(found, name), getattr(listed, name), atol=1e-10)
    drawn = draw_strata(roomy, 5000, rng)
    assert roomy.allows(drawn).all()
    expected = prior_sums.sum_listed(roomy, unlimited, 0).inclusion
    np.testing.assert_allclose(drawn.mean(axis=0), expected, atol=0.035)


def test_a_sampled_diluted_prior_is_within_its_error(table, monkeypatch):
    space = inner(br.average(FORMULA, table, prior="g", model_prior="dilution")).space
    exact = prior_sums.sum_prior(space)
    monkeypatch.setattr(prior_sums, "can_list", lambda *_: False)
    found = prior_sums.sum_prior(space)
    assert 0 < found.error < 0.01
    assert abs(found.log_total - exact.log_total) < 4 * found.error
    np.testing.assert_allclose(found.inclusion, exact.inclusion, atol=4 * found.error)


def test_dilution_depends_on_neither_origins_nor_baselines(table):
    table = table.assign(g=np.resize(list("uvw"), 40))
    other = table.assign(a=5 * table.a + 9, g=table.g.replace("u", "z"))
    one, two = (br.average("y ~ a * g + c", t, model_prior="dilution") for t in (table, other))
    np.testing.assert_allclose(one.inclusion, two.inclusion, atol=1e-9)


def test_an_expected_size_holds_under_constraints(table):
    sizes = br.average(FORMULA, table, model_prior="size(mean=2.5)", always="a").sizes["prior"]
    assert sizes @ sizes.index == pytest.approx(2.5)
    np.testing.assert_allclose(sizes, stats.betabinom(5, 1, 5 / 1.5 - 1).pmf(range(6)))


def test_other_classes_of_models_take_the_options(table):
    options = {"together": ["c", "d"], "heredity": "weak", "model_prior": "dilution"}
    expected = br.average(FORMULA, table, **options)
    logistic = br.classify("flag" + FORMULA[1:], table, method="logistic-average", **options)
    np.testing.assert_allclose(logistic.inclusion["prior"], expected.inclusion["prior"])
    assert br.jointness(logistic).pairs.at[("c", "d"), "relation"] == "constrained"
    varied = br.sensitivity(expected, priors=["g"], model_priors=["size([1, 1, 1])"]).inclusion
    small = br.average(FORMULA, table, **options | {"model_prior": "size([1, 1, 1])"})
    np.testing.assert_allclose(varied.iloc[:, 2], small.inclusion["posterior"], atol=1e-6)
    plain = br.average(FORMULA, table, **options | {"model_prior": "uniform"})
    np.testing.assert_allclose(varied["AICc"], br.sensitivity(plain, priors=[]).inclusion["AICc"])


def test_commands_and_studies_take_the_options(table, tmp_path, capsys):
    table.to_csv(data := tmp_path / "data.csv", index=False)
    flags = "--heredity weak --together c+d --max-size 3 --prior g --jointness --prior-predictive"
    assert main(["average", str(data), FORMULA, "--json", *flags.split()]) == 0
    found, (rows, _, posterior) = json.loads(capsys.readouterr().out), brute(table, "both")
    inclusion = [each["posterior"] for each in found["inclusion"].values()]
    np.testing.assert_allclose(inclusion, posterior @ rows)
    assert len(found["jointness"]["pairs"]) == 15
    assert set(found["prior_predictive"]["held"]) == {"Intercept", "sigma"}
    (tmp_path / "study.toml").write_text(
        f'data = "data.csv"\nformula = "{FORMULA}"\nheredity = "weak"\ntogether = [["c", "d"]]\n'
        'max_size = 3\nprior = "g"\ncheck = false\nsensitivity = false\njointness = true\n'
    )
    page = tmp_path / "study.html"
    assert main(["run", str(tmp_path / "study.toml"), "--json", "-o", str(page)]) == 0
    assert json.loads(capsys.readouterr().out)["inclusion"] == found["inclusion"]
    assert "Substitutes and complements" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"together": "a"}, "two terms or more"),
        ({"together": "a + z"}, "no term 'z'"),
        ({"heredity": "some"}, "'weak'"),
        ({"heredity": "weak", "always": "a:b"}, "needs one of a and b"),
        ({"together": "a + b", "model_prior": "bernoulli([.1, .2, .3, .3, .3, .3])"}, "same prob"),
        ({"model_prior": "size(3)"}, r"size\(mean=3\)"),
        ({"model_prior": "size(mean=6)"}, "from 0 to 6"),
        ({"model_prior": "size({9: 1})"}, "from 0 to 6"),
        ({"model_prior": "size({1: 1, 3: 1})", "search": "mcmc"}, "cannot cross"),
        ({"model_prior": "dilution(base='dilution')"}, "base of a dilution"),
    ],
)
def test_bad_options_are_refused(table, options, message):
    with pytest.raises(br.BayesregError, match=message):
        br.average(FORMULA, table, **options)


def test_jointness_is_the_two_by_two_table_of_every_model(table):
    rows, _, posterior = brute(table, "mean")
    found = br.jointness(br.average(FORMULA, table, prior="g", **CASES["mean"][0]))
    np.testing.assert_allclose(found.joint_inclusion, (rows.T * posterior) @ rows)
    c, d = rows[:, 2], rows[:, 3]
    cells = [posterior @ (x & y) for x in (c, ~c) for y in (d, ~d)]
    row = found.pairs.loc["c", "d"]
    np.testing.assert_allclose(row.iloc[:4].astype(float), cells)
    assert row["jointness"] == pytest.approx(np.log(cells) @ [1, -1, -1, 1])
    assert found.accuracy.kind == "exact"


def test_the_two_police_terms_are_the_clearest_substitutes(crime):
    found = br.jointness(br.average("y ~ .", crime, prior="g"))
    assert found.pairs.index[0] == ("Po1", "Po2")
    assert found.pairs["jointness"].idxmin() == ("Po1", "Po2")
    assert "Po1 with Po2" in found.findings()[0]
    assert br.plots.jointness(found).axes

import sys

import pytest

import bayesreg as br
from bayesreg._validation.claims.script import run_file

HEAD = '''"""A coin.

Its bias is uniform.
"""
import pymc as pm
from scipy import stats
import bayesreg as br

with pm.Model() as model:
    pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=7)
'''


@pytest.fixture
def run(tmp_path):
    def run(text, **options):
        (tmp_path / "coin.py").write_text(text, encoding="utf-8")
        return run_file(tmp_path / "coin.py", **options)

    return run


def test_module_level_claims_are_validated_and_prints_stay_off_standard_output(run, capsys):
    body = "print('hello'); mean = 8 / 12; draws = 0; posterior = {'p': stats.beta(mean * 12, 4)}"
    study = run(HEAD + body)
    assert (study.title, study.introduction) == ("A coin", "Its bias is uniform.")
    assert study.verdict == "agree"
    assert any("`mean` was not tested" in line for line in study.results["A coin"].findings())
    assert capsys.readouterr() == ("", "hello\n")


def test_conditionals_and_a_marginal_likelihood_are_module_level_claims_too(run):
    body = "conditionals = {'p': lambda: stats.beta(8, 4)}\ndef log_evidence(p):\n    return "
    assert run(HEAD + body + "stats.binom(10, p).logpmf(7)").verdict == "agree"
    assert run(HEAD + body + "stats.binom(11, p).logpmf(7)").verdict == "disagree"


def test_a_study_gets_the_seed_and_the_worst_verdict_stands(run):
    body = """
def study(seed=0):
    return {
        f"{a} with {seed}": br.validate(model, posterior={"p": stats.beta(a, 4)}, draws=0)
        for a in (8, 7)
    }
"""
    study = run(HEAD + body, seed=5)
    assert list(study.results) == ["8 with 5", "7 with 5"]
    assert study.verdict == "disagree"


def test_a_file_may_import_its_neighbours(run, tmp_path):
    (tmp_path / "coin_shapes.py").write_text("SHAPES = 8, 4")
    path = list(sys.path)
    body = "from coin_shapes import SHAPES\ndraws = 0\nposterior = {'p': stats.beta(*SHAPES)}"
    assert run(HEAD + body).verdict == "agree"
    assert sys.path == path


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "at least one claim"),
        ("1 / 0", r"coin\.py, line 11: ZeroDivisionError"),
        ("def (", "SyntaxError.*line 11"),
        ("raise SystemExit(0)", "line 11: SystemExit"),
        ("def study():\n    return nothing", "line 12: NameError"),
        ("def study():\n    return 3", "must return a result"),
        ("def study(data):\n    return 3", "without arguments"),
        ("posterior = {'q': stats.beta(8, 4)}", "names 'q'"),
        ("draws = 0\ndef log_density(p):\n    return {}[p]", "line 13: log_density raised"),
    ],
)
def test_a_fault_in_the_file_is_bad_input(run, body, message):
    with pytest.raises(br.BayesregError, match=message):
        run(HEAD + body)


def test_the_file_must_exist_and_be_python(tmp_path):
    with pytest.raises(br.BayesregError, match="does not exist"):
        run_file(tmp_path / "missing.py")
    with pytest.raises(br.BayesregError, match="not a Python file"):
        run_file(tmp_path)

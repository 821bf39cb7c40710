import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._cli.options import COMMANDS, GROUPS, OPTIONS

HEAVY = {"pymc", "arviz", "numba", "matplotlib", "sklearn", "dask"}


def imported(*words):
    command = [sys.executable, "-X", "importtime", "-m", "bayesreg", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_numerical():
    modules = imported("--help")
    assert "argparse" in modules
    assert not modules & (HEAVY | {"numpy", "pandas"})


@pytest.mark.parametrize("command", ["fit", "average"])
def test_a_small_problem_loads_no_sampler_compiler_or_plotter(command, data_dir):
    modules = imported(command, data_dir / "attitude.csv", "rating ~ .")
    assert "pandas" in modules
    assert not modules & HEAVY


def test_every_option_is_offered_and_grouped():
    assert {name for command in COMMANDS.values() for name in command.options} == set(OPTIONS)
    assert sorted(name for group in GROUPS.values() for name in group) == sorted(OPTIONS)


def test_tables_go_to_standard_output_and_warnings_to_standard_error(cli, data_dir):
    done = cli("fit", data_dir / "attitude.csv", "rating ~ .", "--prior", "normal(1, 2)")
    assert done.status == 0
    assert "complaints" in done.out
    assert "conflict" not in done.out
    assert done.err.count("understates σ") == 1


def test_options_reach_the_python_functions(cli, data_dir, warpbreaks):
    words = ["--always", "wool", "--max-size", 2, "--no-heredity", "--level", 0.8, "--json"]
    got = cli("average", data_dir / "warpbreaks.csv", "breaks ~ wool * tension", *words).json
    average = br.average(
        "breaks ~ wool * tension", warpbreaks, always="wool", max_size=2, heredity=False, level=0.8
    )
    assert got["n_models"] == 3
    assert got["coefficients"] == average.summary().to_dict("index")


def test_a_value_that_does_not_exist_is_null(cli):
    pd.DataFrame({"y": [1, 3, 4], "x": [0, 1, 3]}).to_csv("data.csv", index=False)
    pd.DataFrame({"id": [1, 2], "x": [np.nan, 2]}).to_csv("new.csv", index=False)
    got = cli("fit", "data.csv", "y ~ x", "--prior", "flat", "--predict", "new.csv", "--json").json
    assert got["log_evidence"] is got["coefficients"]["x"]["mean"] is None
    assert [row["lower"] is None for row in got["predictions"]] == [True, False]


@pytest.mark.parametrize(
    "words",
    [
        ["fit", "warpbreaks.csv", "breaks ~ wool * tension", "--level", "0.8"],
        ["average", "attitude.csv", "rating ~ poly(learning, 2) + scale(raises) + advance"],
        ["classify", "pima_train.csv", "type ~ glu + bmi", "--reject-below", "0.7"],
    ],
    ids=lambda words: words[0],
)
def test_predict_repeats_the_command_that_saved(cli, data_dir, words):
    data = data_dir / words[1]
    first = cli(words[0], data, *words[2:], "--predict", data, "--save", "saved.npz", "--json").json
    assert len(first["predictions"]) == first["n"]
    assert cli("predict", "saved.npz", data, "--json").json["predictions"] == first["predictions"]
    assert "\n1  " in cli("predict", "saved.npz", data).out


def test_assess_and_compare(cli, data_dir):
    data, formula = data_dir / "attitude.csv", "rating ~ complaints + learning"
    assert cli("assess", data, formula, "--json").json["aic"] == pytest.approx(205.1387237744)
    done = cli("compare", data, formula, "rating ~ advance", "--folds", "5")
    assert done.status == 0
    assert "Leave-one-out elpd" in done.out
    words = ["compare", data_dir / "pima_train.csv", "type ~ glu", "type ~ bmi", "--method", "lda"]
    assert cli(*words, "--class-priors", "No=0.5,Yes=0.5", "--bootstrap", 0).status == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["fit", "absent.csv", "y ~ x"], "absent.csv"),
        (["fit", "a.csv", "rating ~ lerning"], "learning"),
        (["fit", "a.csv", "rating", "~", "learning"], "in quotes"),
        (["fit", "a.csv", "rating ~ .", "--prior", "nig"], "nig(a=..."),
        (["fit", "a.csv", "rating ~ .", "--level", "95"], "between 0 and 1"),
        (["fit", "a.csv", "rating ~ .", "--save", "a.csv"], "it is an input"),
        (["fit", "a.csv", "rating ~ .", "--save", "no/where.npz"], "no folder"),
        (
            ["fit", "a.csv", "rating ~ .", "--save", "x.npz", "--predict", "absent.csv"],
            "absent.csv",
        ),
        (["fit", "a.csv", "rating ~ .", "--mean"], "--predict"),
        (["report", "a.csv", "rating ~ .", "-o", "a.csv"], "it is an input"),
        (["average", "a.csv", "rating ~ .", "--prior", "flat"], "no evidence"),
        (["check", "a.csv", "rating ~ .", "--max-size", "2"], "--average"),
        (["predict", "a.csv", "a.csv"], "not a result saved"),
        (["compare", "a.csv", "rating ~ ."], "two formulas"),
        (["fit", "a.csv"], "FORMULA"),
        (["fitt"], "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(cli, attitude, tmp_path, words, cause):
    attitude.to_csv("a.csv", index=False)
    done = cli(*words)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err
    assert [file.name for file in tmp_path.iterdir()] == ["a.csv"]
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), attitude)


def test_an_internal_error_has_its_own_status(cli, monkeypatch, data_dir):
    monkeypatch.setattr(br, "fit", lambda *args, **options: 1 / 0)
    done = cli("fit", data_dir / "attitude.csv", "rating ~ .")
    assert done.status == 70
    assert "internal error" in done.err


def test_questions_take_lists_of_values_and_a_leading_minus(cli, data_dir):
    model = data_dir / "co2.csv", "uptake ~ Type * conc", "--json"
    means = "means", *model[:2], "Type", "--by", "conc", "--json"
    listed = cli(*means, "--at", "conc=100,200").json
    assert listed == cli(*means, "--at", "conc=100", "--at", "conc=200").json
    texts = "-conc<-0.01", "conc>0.01"
    negated, plain = (cli("hypothesis", *model, text).json for text in texts)
    assert negated["probability"] == pytest.approx(plain["probability"])

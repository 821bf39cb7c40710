"""Group terms, ar1, controls and the prior anova, from the command line and in studies."""

import json
from pathlib import Path

import pytest

CASES = json.loads((Path(__file__).parents[1] / "reference" / "dependence.json").read_text())


def assert_close(got, expected, tolerance):
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_close(got[key], value, tolerance)
        else:
            assert got[key] == pytest.approx(value, abs=tolerance * expected.get("sd", 1)), key


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case["command"][1:3]))
def test_command_matches_reference(case, cli, data_dir):
    command, file, *rest = case["command"]
    got = cli(command, data_dir / file, *rest, "--json").json
    assert_close(got, case["expected"], case["tolerance"])


def test_a_saved_series_forecasts(cli, data_dir):
    Path("new.csv").write_text("year\n1973\n2050\n")
    words = "fit", data_dir / "lakehuron.csv", "level ~ year + ar1(year)", "--save", "lake.npz"
    first = cli(*words, "--predict", "new.csv", "--json").json["predictions"]
    assert cli("predict", "lake.npz", "new.csv", "--json").json["predictions"] == first
    assert first[0]["mean"] == pytest.approx(579.96, abs=0.5)
    assert first[0]["sd"] < 0.5 * first[1]["sd"]


def test_a_study_takes_controls_and_a_group_prior(cli, data_dir):
    Path("study.toml").write_text(
        f'task = "fit"\ndata = {json.dumps(str(data_dir / "co2.csv"))}\ncheck = false\n'
        'formula = "uptake ~ Type + (1 | Plant)"\ncontrols = ["C(conc)", "Treatment"]\n'
        'group_prior = "half-normal(2)"\n'
    )
    got = cli("run", "study.toml", "--json").json
    assert got["controls"] == ["C(conc)", "Treatment"]
    page = Path("study.html").read_text(encoding="utf-8")
    for text in "Group sds", "Effects of Plant", "prior with scale 2", "controlled for C(conc)":
        assert text in page

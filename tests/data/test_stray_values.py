"""Codes and marks that would otherwise pass for observations."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def notes(result):
    return " ".join(result.to_dict()["data"]["notes"])


@pytest.mark.parametrize(
    ("code", "kind"), [("-99.9", np.float16), ("99999999", np.float32), ("-99.9", Decimal)]
)
def test_a_code_is_matched_as_its_column_stores_it(tmp_path, code, kind):
    pd.DataFrame({"x": np.array([kind("1.5"), kind(code)])}).to_parquet(tmp_path / "a.parquet")
    read = br.Source(tmp_path / "a.parquet", missing=[code]).read()
    assert read["x"].isna().tolist() == [False, True]


def test_a_whole_number_is_not_mistaken_for_a_rounded_code(tmp_path):
    pd.DataFrame({"x": [1e8, 99999999.0]}).to_parquet(tmp_path / "a.parquet")
    read = br.Source(tmp_path / "a.parquet", missing=["99999999"]).read()
    assert read["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("code", "kept", "cell"), [("−9", "1", "-9"), ("-.5", "1", "-0.5"), ("-9", "a", "-9.0")]
)
def test_a_code_is_matched_however_it_is_spelled(tmp_path, code, kept, cell):
    (tmp_path / "a.csv").write_text(f"y,x\n1,{kept}\n2,{cell}\n")
    read = br.Source(tmp_path / "a.csv", missing=[code]).read()
    assert read["x"].isna().tolist() == [False, True]


def test_a_point_that_only_another_column_explains_is_pointed_out(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "y;x;part\n1;85.210;1.1\n3;12.500;1.2\n2;40.100;2.1\n7;9.300;2.2\n5;7.250;3.1\n"
    )
    assert "point in x" in notes(br.fit("y ~ .", path))
    with pytest.warns(br.BayesregWarning, match="point in x"):
        br.Source(path).read()
    assert "point in" not in notes(br.fit("y ~ .", br.Source(path, decimal=".")))


def test_a_full_row_after_a_hash_is_pointed_out(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,y,x\na,1,2\n# b,9,3\nc,2,5\nd,4,4\ne,3,7\n")
    assert "begins with #" in notes(br.fit("y ~ x", path))
    path.write_text("id,y,x\n#1,1,2\n#2,9,3\n#3,2,5\n#4,4,4\n#5,3,7\n")
    assert "begins with #" not in notes(br.fit("y ~ x", path))


MEASURED = pd.DataFrame(np.random.default_rng(0).uniform(5, 20, (24, 2)).round(1), columns=[*"xy"])


@pytest.mark.parametrize(
    "code",
    [
        *(-1, -999.25, -9999.9, 99999.9, -32768, 32767, 65535, 1e20, 1e30, 3.4e38),
        *(9.96921e36, 9.969209968386869e36, -3.4028235e38, -1.7976931348623157e308),
    ],
)
def test_a_fill_value_is_refused_and_the_advice_works(code, tmp_path):
    path = tmp_path / "a.csv"
    MEASURED.assign(x=MEASURED.x.mask(MEASURED.index < 2, code)).to_csv(path, index=False)
    with pytest.raises(br.BayesregError, match="code for a missing value") as refusal:
        br.fit("y ~ x", path)
    spelled = [re.search(r" missing=\['(.*?)'\]", str(refusal.value))[1]]
    found = br.fit("y ~ x", br.Source(path, missing=spelled))
    assert found.log_evidence == pytest.approx(br.fit("y ~ x", MEASURED[2:]).log_evidence)
    assert (
        br.fit(
            "y ~ I(x / 1e300 > 0)" if abs(code) > 1e300 else "y ~ x",
            br.Source(path, not_missing=spelled),
        ).n
        == 24
    )


@pytest.mark.parametrize(
    "x",
    [
        [-1, 1],
        [-1, 0, 1],
        [-1, 1, 3, 5],
        range(-1, 11),
        2.0 ** np.arange(4, 16),
        np.logspace(9, 20, 12),
    ],
)
def test_values_that_resemble_fill_values_are_fitted(x):
    assert br.fit("y ~ x", MEASURED.assign(x=np.resize(x, 24))).n == 24


@pytest.mark.parametrize("chunk_rows", [None, 4])
def test_zeros_that_tell_ids_apart_do_so_in_whole_numbers(chunk_rows, tmp_path):
    ids = ["1.1", "1.10", "2.0", "2.00"]
    MEASURED.assign(g=np.repeat(ids, 6)).to_csv(path := tmp_path / "a.csv", index=False)
    fit = br.fit("y ~ C(g)", br.Source(path, chunk_rows=chunk_rows))
    lettered = MEASURED.assign(g=np.repeat([*"abcd"], 6))
    expected = br.fit("y ~ g", lettered)
    assert fit.log_evidence == pytest.approx(expected.log_evidence)
    path.write_text("g,x\n2.00,1\n")
    assert fit.predict(path).mean == pytest.approx(expected.predict(lettered[-1:]).mean)

"""Codes and marks that would otherwise pass for observations."""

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

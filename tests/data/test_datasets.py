import io

import pandas as pd
import pytest

import bayesreg as br
from bayesreg._cli.main import main


def test_every_sample_loads_and_is_credited(data_dir):
    credits = (data_dir / "README.md").read_text()
    for file in data_dir.glob("*.csv"):
        assert file.stem in credits
        pd.testing.assert_frame_equal(br.dataset(file.stem), pd.read_csv(file))


def test_a_change_to_one_copy_leaves_the_next_alone():
    first = br.dataset("ToothGrowth")
    first["len"] = 0.0
    assert br.dataset("toothgrowth")["len"].iloc[0] == 4.2


@pytest.mark.parametrize("name", ["iris", "../samples/attitude", None])
def test_an_unknown_name_gets_the_list(name):
    with pytest.raises(br.BayesregError, match=r"Choose from .*attitude, birthwt"):
        br.dataset(name)


def test_the_command_prints_the_same_table(capsys):
    assert main(["dataset", "attitude"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(printed, br.dataset("attitude"))

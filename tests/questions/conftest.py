import pandas as pd
import pytest


@pytest.fixture(scope="session")
def looms(warpbreaks):
    """Unbalanced: R's warpbreaks[-c(1, 2, 3, 20, 40, 41), ]."""
    return warpbreaks.drop([0, 1, 2, 19, 39, 40])


@pytest.fixture(scope="session")
def co2(data_dir):
    """Unbalanced: R's CO2[-c(1, 2, 3, 9, 30, 31, 50, 80), ]."""
    return pd.read_csv(data_dir / "co2.csv").drop([0, 1, 2, 8, 29, 30, 49, 79])


@pytest.fixture(scope="session")
def pima(data_dir):
    table = pd.read_csv(data_dir / "pima_train.csv")
    return table.assign(band=pd.cut(table["age"], [0, 25, 35, 99], labels=["a", "b", "c"]))

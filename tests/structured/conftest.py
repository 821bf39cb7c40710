import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def read(data_dir):
    return lambda name: pd.read_csv(data_dir / f"{name}.csv")


@pytest.fixture(scope="session")
def panel():
    """Seven firms in three regions, seen in some of nine years, in no order."""
    rng = np.random.default_rng(4)
    firm, year = np.divmod(np.sort(rng.choice(63, 42, replace=False)), 9)
    x, z = rng.normal(size=(2, 42))
    noise = np.convolve(rng.normal(size=44), [0.8, 0.6, 0.3], "valid")
    y = 3 + 0.7 * x + rng.normal(size=7)[firm] + 0.6 * rng.normal(size=7)[firm] * x + noise
    table = pd.DataFrame({"y": y, "x": 2 + 3 * x, "z": z, "year": 2000 + year})
    table = table.assign(firm=[f"f{j}" for j in firm], region=[f"r{(j + 1) % 3}" for j in firm])
    table = table.assign(kind=rng.choice(list("abcdef"), 42), w=rng.uniform(0.4, 3, 42))
    return table.sample(frac=1, random_state=1).reset_index(drop=True)

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    rng, n = np.random.default_rng(0), 60
    frame = pd.DataFrame({"x": rng.uniform(0, 10, n), "z": rng.uniform(-1, 1, n), "t": range(n)})
    frame = frame.assign(g=np.tile(["a", "b", "b"], n // 3), site=np.repeat([*"pqrstu"], n // 6))
    noise = rng.normal(0, np.where(frame.g == "a", 0.3, 0.6))
    y = np.sin(frame.x / 1.5) + 0.5 * frame.z + noise
    return frame.assign(y=y, count=rng.poisson(np.exp(1 + np.sin(frame.x / 1.5))))

import sys

import numpy as np
import pandas as pd
import pytest

from bayesreg import BayesregError, Source
from bayesreg._data import limits
from bayesreg._data.design import reduction, streaming
from bayesreg._data.design.building import build_design
from bayesreg._data.design.updating import extended
from bayesreg._data.readers import delimited

FORMULA = "y ~ f * poly(x, 2) + bs(z, df=4) + C(k) + I(g == 'a')"
ROLES = {"weights": "w", "frequencies": "n", "offset": "o"}


@pytest.fixture
def late(table):
    """A table whose baseline levels come last, after a stretch of incomplete rows."""
    table = table.assign(w=table.x / 3, n=np.arange(60) % 3, o=table.z / 2)
    table.loc[58:, ["f", "k"]] = ["early", 2]
    table.loc[:9, "z"] = np.nan
    return table


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ log(x) + z"])
def test_streaming_equals_reading_whole(
    suffix, formula, late, tmp_path, assert_same_design, monkeypatch
):
    monkeypatch.setattr(delimited, "_BLOCK", 500)
    monkeypatch.setattr(streaming, "CHUNK_VALUES", 100)
    path = tmp_path / f"data{suffix}"
    getattr(late, f"to_{suffix[1:]}")(path, index=False)
    streamed = build_design(formula, Source(path, chunk_rows=7), **ROLES)
    whole = build_design(formula, late, **ROLES)
    assert_same_design(streamed, whole)
    assert streamed.summary.fingerprint == whole.summary.fingerprint
    np.testing.assert_allclose(streamed.sample_rows(99, 0).x, whole.rows.repeated().x, atol=1e-13)
    with pytest.raises(BayesregError, match="streamed"):
        _ = streamed.rows


def test_a_large_file_streams_unasked_and_keeps_an_even_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STREAM_BYTES", 1000)
    monkeypatch.setattr(reduction, "_SAMPLE_ROWS", 400)
    monkeypatch.setattr(streaming, "CHUNK_VALUES", 1500)
    x = np.arange(4000)
    pd.DataFrame({"y": x % 7, "x": x, "n": np.where(x < 2000, 1, 9)}).to_csv(tmp_path / "a.csv")
    for frequencies, share in ((None, 0.5), ("n", 0.1)):
        design = build_design("y ~ x", tmp_path / "a.csv", frequencies=frequencies)
        early = design.sample_rows(10**6, 0).x[:, 1] < 2000
        assert (design.has_rows, len(early)) == (False, 400)
        assert abs(early.mean() - share) < 4 * np.sqrt(share * (1 - share) / 400)


def test_streaming_refuses_clearly(table, tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    table.astype({"z": object}).assign(z=[*table.z[:59], "oops"]).to_csv(path, index=False)
    with pytest.raises(BayesregError, match="'oops' in data row 60"):
        build_design("y ~ z", Source(path, chunk_rows=7))
    monkeypatch.setattr(limits, "LEARNING_VALUES", 100)
    with pytest.raises(BayesregError, match=r"scale\(x\) must learn.*fixed numbers"):
        build_design("y ~ scale(x)", Source(path, chunk_rows=7))


def test_a_streamed_design_extends_and_is_extended(table, tmp_path, assert_same_design):
    table[:30].to_csv(tmp_path / "a.csv", index=False)
    table[30:].to_csv(tmp_path / "b.csv", index=False)
    first, second = (Source(tmp_path / name, chunk_rows=8) for name in ("a.csv", "b.csv"))
    for a, b in ((first, table[30:]), (table[:30], second)):
        grown = extended(build_design("y ~ .", a), b)
        assert_same_design(grown, build_design("y ~ .", table))
        np.testing.assert_array_equal(grown.sample_rows(99, 0).y, table.y)


def test_a_partitioned_folder_is_read_without_dask(table, tmp_path, assert_same_design):
    table.to_parquet(tmp_path, partition_cols=["f", "k"])
    for data in (tmp_path, Source(tmp_path, chunk_rows=5)):
        assert_same_design(
            build_design("y ~ x + f + k", data), build_design("y ~ x + f + k", table)
        )


def test_a_cluster_gives_the_same_design(late, tmp_path, assert_same_design):
    dd = pytest.importorskip("dask.dataframe")
    distributed = pytest.importorskip("distributed")
    whole = build_design(FORMULA, late, **ROLES)
    frame = dd.from_pandas(late, npartitions=12)
    frame.to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        for data in (frame, tmp_path, Source(tmp_path, scheduler=cluster.scheduler_address)):
            before = cluster.scheduler.n_tasks
            design = build_design(FORMULA, data, **ROLES)
            assert cluster.scheduler.n_tasks >= before + 24
            assert_same_design(design, whole)
            np.testing.assert_array_equal(design.sample_rows(99, 0).y, whole.rows.repeated().y)
        with pytest.raises(BayesregError, match="not a finite number"):
            build_design("y ~ log(k - 2)", Source(tmp_path, scheduler=client))


def test_a_missing_extra_gives_the_command_that_installs_it(table, tmp_path, monkeypatch):
    table.to_parquet(tmp_path / "part.parquet")
    for module in "dask", "distributed":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BayesregError, match=r'pip install "\.\[dask\]"'):
        build_design("y ~ x", Source(tmp_path, scheduler="unused"))

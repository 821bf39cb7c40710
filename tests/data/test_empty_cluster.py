import pytest

import bayesreg as br


@pytest.mark.parametrize("task", ["stream", "enumerate"])
def test_an_adaptive_cluster_is_asked_for_workers(task, attitude, tmp_path, capsys):
    distributed = pytest.importorskip("distributed")
    attitude.to_parquet(tmp_path / "part.parquet")
    local = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        if task == "stream":
            found = br.fit("rating ~ .", br.Source(tmp_path, scheduler=client))
            assert found.log_evidence == pytest.approx(br.fit("rating ~ .", attitude).log_evidence)
        else:
            found = br.average("rating ~ .", attitude, search="enumerate", scheduler=client)
            expected = br.average("rating ~ .", attitude)
            assert found.inclusion.to_numpy() == pytest.approx(expected.inclusion.to_numpy())
    assert "Waiting for a worker" in capsys.readouterr().err

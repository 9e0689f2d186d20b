"""A Dask array spread over two workers."""

import distributed
import numpy as np
import pytest
from support import regression
from two_workers import bytes_sent, halves

import sgmc
from sgmc._data import chunked


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.usefixtures("by_rows")
def test_only_sums_and_sampled_rows_travel(client):
    X, y = regression("logistic", 60_000, 8)
    before = bytes_sent(client)
    model, local = sgmc.GLM(halves(client, X), halves(client, y)), sgmc.GLM(chunked.wrap(X), y)
    options = {"warmup": 0, "seed": 0, "check": False, "sampler": sgmc.SGLD(1e-6)}
    exact = {"sampler": sgmc.AMAGOLD(1e-4, 5.0, 2), "minibatch": 10, "draws": 1}
    for more in ({"minibatch": sgmc.Minibatch(10, "subset", 2), "draws": 30}, {"draws": 1}, exact):
        found = sgmc.sample(model, executor=client, **options | more)
        np.testing.assert_allclose(found.draws, sgmc.sample(local, **options | more).draws)
    assert 0 < bytes_sent(client) - before < X.nbytes / 10

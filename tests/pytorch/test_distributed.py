"""Two ranks, joined by gloo on the loopback interface."""

import gc
import os
import subprocess
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
from torch_cases import KINDS, network, on_normal, torch, train, zeros

import sgmc


def replica(rank, kind, seed):
    net = torch.nn.parallel.DistributedDataParallel(network())
    torch.manual_seed(rank)
    optimizer = kind(net.parameters(), 0.01, 100, seed=seed)
    scheduler = sgmc.torch.CyclicalLR(optimizer, 8)
    return train(net, optimizer, range(rank, 50, 2), scheduler)


def own_chain(rank, seed):
    """With no wrapper, from the same weights, and with PyTorch's generator in the same state."""
    x, alike = zeros(50), zeros(3)
    x.grad, alike.grad = torch.full((50,), 1e-30 * (1 + rank)), torch.zeros(3)
    torch.manual_seed(0)
    sgmc.torch.SGLD([x, alike], 0.1, 1, seed=seed).step()
    return x.detach()


def run_rank(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=100), world_size=2, rank=rank
    )
    results = {name: replica(rank, kind, None) for name, kind in KINDS.items()}
    results |= {f"seed {seed}": replica(rank, sgmc.torch.SGHMC, seed) for seed in (1, 2)}
    results |= {"own": own_chain(rank, None), "own, seeded": own_chain(rank, rank)}
    if rank == 1:
        on_normal(sgmc.torch.SGLD([alone := zeros(3)], 0.1, 1), 2)
        results["alone"] = alone.detach()
    with warnings.catch_warnings(
        record=True, action="always", category=sgmc.SamplingWarning
    ) as seen:
        own_chain(rank, rank)
        replica(rank, sgmc.torch.SGLD, rank)
    results["warnings"] = [str(w.message) for w in seen if w.category is sgmc.SamplingWarning]
    torch.save(results, folder / f"{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run([sys.executable, __file__, folder], env=environment, timeout=200, check=True)
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


def test_replicas_stay_identical_and_other_ranks_get_noise_of_their_own(ranks):
    first, second = ranks
    for name in [*KINDS, "seed 1", "seed 2"]:
        assert torch.equal(first[name], second[name]), name
    assert (first["seed 1"] - first["seed 2"]).abs().mean() > 0.01
    for name in ("own", "own, seeded"):
        assert (first[name] - second[name]).abs().mean() > 0.1
    assert second["alone"].all()
    (warning,) = first["warnings"] + second["warnings"]
    assert "give every rank the same seed" in warning


if __name__ == "__main__":
    # Most of the time goes on imports, so the ranks are forked after them.
    gc.disable()
    import torch._dynamo

    gc.freeze()
    torch.multiprocessing.start_processes(run_rank, [Path(sys.argv[1])], 2, start_method="fork")

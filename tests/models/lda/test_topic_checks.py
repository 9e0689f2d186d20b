"""What is reported of an LDA's poor runs, and the settings that it refuses."""

import numpy as np
import pytest
from topic_cases import COUNTS, MODEL, STATED, TRUTH

import sgmc


def test_agreement_is_low_where_the_start_decides_the_topics():
    """Three topics must join six equal groups of documents, and any way is as good as another."""
    model = sgmc.LDA(5 * np.kron(np.eye(6), np.ones((10, 3))), 3, topic_prior=0.01)
    runs = [sgmc.sample(model, draws=20, chains=2, warmup=0, seed=seed) for seed in range(3)]
    assert min(run._matching.chains_agreement().min() for run in runs) > 0.9
    assert min(run.summary()["agreement"].min() for run in runs) < 0.6
    assert "another random start" in " ".join(str(runs[0].summary()).split())


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("too spread out", {"sampler": sgmc.SGLD(0.2), "minibatch": 10}),
        ("too short", {"sampler": sgmc.SGLD(1e-4)}),
        ("not converged", {"init": np.random.default_rng(0).gamma(1, 1, 240), "warmup": 0}),
        (
            "Chain 1 fits the documents worse",
            {
                "sampler": sgmc.SGLD(0.003),
                "minibatch": 20,
                "init": np.stack(
                    [TRUTH, [TRUTH[0], TRUTH[0], TRUTH[1], TRUTH[2] + TRUTH[3]]]
                ).reshape(2, -1),
                "warmup": 0,
            },
        ),
    ],
)
def test_a_poor_run_warns(message, options):
    with pytest.warns(sgmc.SamplingWarning, match=message):
        sgmc.sample(MODEL, **{**STATED, "draws": 100, "chains": 2, **options})


def test_too_few_passes_of_sgld_warn():
    model = sgmc.LDA(np.tile(COUNTS, (20, 1)), 1)
    with pytest.warns(sgmc.SamplingWarning, match="sds are unreliable.*leave the sampler out"):
        sgmc.sample(model, sgmc.SGLD(), draws=100, warmup=0, chains=2, seed=0)


def test_chains_in_different_modes_warn():
    blocks = np.kron(np.eye(4), np.ones(3))
    counts = np.repeat(blocks, 10, axis=0)
    init = np.stack([[blocks[0], blocks[1], blocks[2:].sum(0)], [blocks[:2].sum(0), *blocks[2:]]])
    model = sgmc.LDA(5 * counts, 3, topic_prior=0.1)
    with pytest.warns(sgmc.SamplingWarning, match="disagree on topic"):
        sgmc.sample(model, sgmc.SGLD(0.05), draws=50, chains=2, init=init.reshape(2, -1), seed=0)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("CPU only", {"backend": "numpy"}),
        ("simplex", {"sampler": sgmc.SGHMC()}),
        ("metric of its own", {"sampler": sgmc.SGLD(0.1, preconditioner=sgmc.RMSprop())}),
        ("at most 1", {"sampler": sgmc.SGLD(2.0)}),
        ("control variate", {"minibatch": sgmc.Minibatch(10, control_variate=1)}),
        ("none negative", {"init": -1.0}),
    ],
)
def test_settings_that_cannot_work(message, options):
    with pytest.raises(ValueError, match=message):
        sgmc.sample(MODEL, **options)

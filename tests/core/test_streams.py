import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sgmc
from sgmc._core import streams
from sgmc._core.streams import Stream

pytestmark = pytest.mark.usefixtures("isa")


def signed(value):
    return np.uint64(value).astype(np.int64)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # The known answers published with Random123.
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_known_answers(counter, key, expected):
    block = signed(counter[1] << 32 | counter[0])
    assert tuple(streams.words(key[1] << 32 | key[0], counter[3], counter[2], block)) == expected


@given(
    key=st.integers(0, 2**64 - 1),
    chains=st.integers(1, 140),
    dim=st.integers(1, 300),
    start=st.sampled_from([0, 5, 2**34 - 9, 2**50]),
)
def test_vector_normals_are_box_muller_of_the_scalar_words(key, chains, dim, start):
    index = start // dim
    places = index * dim + np.arange(dim)
    words = streams.words(key, Stream.NOISE, np.arange(chains)[:, None], places // 4)
    pair = (places % 4 // 2 * 2)[None, :, None]
    radial, angular = (np.take_along_axis(words, pair + k, 2)[..., 0] for k in (0, 1))
    uniform = ((radial >> 1).astype(np.float32) + np.float32(0.5)).astype(float) / 2**31
    radius, angle = np.sqrt(-2 * np.log(uniform)), angular.astype(np.int32) * np.pi / 2**32
    expected = radius * np.where(places % 2, np.sin(angle), (-1.0) ** (radial & 1) * np.cos(angle))
    found = streams.normals(key, Stream.NOISE, chains, index, dim)
    np.testing.assert_allclose(found, expected, atol=3e-6)


def test_normals_have_the_right_body_and_tails():
    edges = np.r_[-np.inf, -5, np.linspace(-4.5, 4.5, 37), 5, np.inf]
    counts = np.zeros(len(edges) - 1)
    for index in range(10):
        z = streams.normals(7, Stream.NOISE, 64, index, 100_000)
        counts += np.histogram(z, edges)[0]
        assert np.abs(z).max() < 6.67
    expected = np.diff(stats.norm.cdf(edges)) * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > 1e-3
    assert stats.poisson(2 * expected[0]).cdf(counts[0] + counts[-1]) == pytest.approx(
        0.5, abs=0.499
    )


def test_normals_are_independent_across_places_chains_and_streams():
    n = 200_000
    z = np.concatenate([streams.normals(3, stream, 3, 0, 5 * n) for stream in list(Stream)[:3]])
    series = z.reshape(9, n, 5).transpose(0, 2, 1).reshape(45, n)
    correlation = np.corrcoef(np.r_[series, series**2]) - np.eye(90)
    assert np.abs(correlation).max() < 5 / np.sqrt(n)


def test_one_seed_gives_distinct_chains_and_repeats():
    def run(seed):
        target, sampler = sgmc.DoubleWell(1.0), sgmc.SGLD(0.01)
        return sgmc.sample(target, sampler, draws=20, chains=70, seed=seed, check=False)

    first = run(None)
    assert len(np.unique(first.draws)) == first.draws.size
    assert np.array_equal(first.draws, run(first.settings["seed"]).draws)
    assert not np.intersect1d(run(0).draws, run(1).draws).size
    assert np.array_equal(*(run(np.random.default_rng(1)).draws for _ in range(2)))

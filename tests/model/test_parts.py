"""The model's pieces, against formulas written out."""

from itertools import combinations

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.sparse import random_array

from benchmarks.accuracy import scores
from gpucycle.backends import cpu
from gpucycle.backends.rows import Rows
from gpucycle.model import mixture, sample
from gpucycle.model.moments import moments
from gpucycle.model.profile import load_profile


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def counts(rng):
    matrix = random_array((200, 40), density=0.2, rng=rng, data_sampler=lambda size: rng.geometric(0.5, size))
    return matrix.toarray().astype(np.float32)


def rows_of(counts):
    cells, slots = np.nonzero(counts)
    indptr = np.searchsorted(cells, np.arange(len(counts) + 1))
    return Rows(
        0, indptr, slots.astype(np.uint16), counts[cells, slots], counts.sum(1, float), counts.shape[1]
    )


def test_count_markers(counts, rng):
    scale, depth = rng.random((2, len(counts)), np.float32)
    scale[counts[:, 3] > 0] = 0
    table = rng.integers(3, size=(40, 3)).astype(float)
    (markers, fingerprint), seen = cpu.count_markers(rows_of(counts), scale, depth, table)
    molecules = counts * scale[:, None]
    caps = table[:, 0] + np.outer(depth, table[:, 1])
    np.testing.assert_allclose(markers, np.minimum(molecules, caps).sum(axis=1), rtol=1e-6)
    np.testing.assert_array_equal(fingerprint, (molecules > 0) @ table[:, 2])
    assert np.flatnonzero(~seen).tolist() == [3]


def test_project_and_summarise(counts, rng):
    n = len(counts)
    scale, weights, frames = rng.random(n), rng.normal(size=(40, 2)), rng.random((5, 8))
    frame, batch = rng.integers(5, size=n, dtype=np.int32), rng.integers(-1, 3, size=n, dtype=np.int32)
    x, y = cpu.project(rows_of(counts), scale, weights, frame, frames)
    sums = np.column_stack([np.log2(counts * scale[:, None] + 1) @ weights, np.ones(n)])
    np.testing.assert_allclose([x, y], np.einsum("cij,cj->ic", frames[frame, :6].reshape(n, 2, 3), sums))

    cycling, origins, cuts = rng.random(n, np.float32), rng.normal(size=(3, 2)), np.array([1.0, 3.0, 5.0])
    placed, phase = cpu.summarise(x, y, batch, frame, cycling, origins, frames, cuts)
    z = np.where(batch < 0, np.nan, x + 1j * y - frames[frame, 6] * (origins @ [1, 1j])[batch])
    theta, spread = np.angle(z) % (2 * np.pi), (frames[frame, 7] * abs(z) ** 2 + 3 / np.pi**2) ** -0.5
    np.testing.assert_allclose(placed[[0, 2, 3]], [z.real, theta, spread], rtol=1e-6)
    expected = np.where(cycling < 0.5, 0, 1 + np.digitize(theta, cuts) % 3)
    np.testing.assert_array_equal(phase, np.where(batch < 0, -1, expected))


@pytest.mark.parametrize("mean", [0.003, 0.4, 7, 300, 9_000])
def test_moments_are_those_of_the_negative_binomial(mean):
    def exact(mean):
        count = np.arange(200_000)
        mass, value = stats.nbinom.pmf(count, 2, 2 / (2 + mean)), np.log2(2 * count + 1)
        return mass @ value, mass @ value**2 - (mass @ value) ** 2

    slope = (exact(mean * np.exp(0.01))[0] - exact(mean)[0]) / 0.01
    found = moments(np.log([mean]))
    np.testing.assert_allclose(np.ravel(found), [exact(mean)[0], slope, exact(mean)[1]], rtol=0.02)


def draw_bins(rng, n, share, expected):
    cycling = np.arange(n) < share * n
    level, spread = np.array([(0.047, 0.6), (1.05, 0.34), (0.25, 0.47)])[
        cycling * rng.choice([1, 2], n, p=[0.8, 0.2])
    ].T
    expected = rng.lognormal(np.log(expected), 0.3, n)
    counts = rng.poisson(expected * level * rng.lognormal(-(spread**2) / 2, spread))
    return mixture.encode(counts.astype(np.float32), expected.astype(np.float32)), cycling


@pytest.mark.parametrize("expected", [4, 12, 60])
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.8, 1])
def test_mixture_finds_the_share_at_any_depth(rng, share, expected):
    bins, cycling = draw_bins(rng, 20_000, share, expected)
    fit, probability = mixture.call(np.zeros(len(bins), np.int32), 1, bins)
    assert fit.cycling[0] == pytest.approx(share, abs=0.003 + 0.06 * share)
    assert probability.mean() == pytest.approx(fit.cycling[0], abs=0.002)
    unsure = (probability > 0.2) & (probability < 0.8)
    if share == 0.3:
        assert cycling[unsure].mean() == pytest.approx(probability[unsure].mean(), abs=0.1)


def test_the_loop_finds_the_likeliest_share_of_one_shape(rng, monkeypatch):
    bins, _ = draw_bins(rng, 3_000, 0.2, 10)
    ratio, log_resting, shapes = (np.ascontiguousarray(table[:, 30:31]) for table in mixture._tables())
    monkeypatch.setattr(mixture, "_tables", lambda: (ratio, log_resting, shapes))
    group, marks = np.zeros(len(bins), np.int32), np.tile(np.uint8([255, 0]), (len(bins), 1))
    figures = np.array(mixture.fit(group, 1, bins, marks))
    own = ratio[bins, 0].astype(float)
    best = optimize.minimize_scalar(lambda p: -np.log(1 - p + p * own).sum(), bounds=(0, 1)).x
    np.testing.assert_allclose(figures[:2, 0], best, atol=1e-3)


def test_each_group_is_fitted_alone_in_any_order(rng):
    parts = [draw_bins(rng, n, share, 10)[0] for n, share in [(500, 0.1), (40, 1), (900, 0)]]
    bins, group = np.concatenate(parts), np.repeat(np.int32([0, 1, 3]), [500, 40, 900])
    marks, order = rng.integers(256, size=(len(bins), 2), dtype=np.uint8), rng.permutation(len(bins))
    together = np.array(mixture.fit(group[order], 4, bins[order], marks[order]))
    alone = np.array(mixture.fit(np.where(group == 0, group, -1), 1, bins, marks))
    np.testing.assert_array_equal(together[:, :1], alone)
    assert np.isnan(together[:, 2]).all()


def test_a_group_that_agrees_with_its_batch_keeps_its_own_figures(rng):
    bins, group = draw_bins(rng, 2_000, 1, 5)[0], np.zeros(2_000, np.int32)
    own, told = (mixture.fit(group, 1, bins, np.tile(np.uint8([128, p]), (2_000, 1))) for p in (0, 255))
    assert 0 <= told.proliferating[0] - own.proliferating[0] <= told.cycling[0] - own.cycling[0] + 1e-12


def test_more_markers_never_make_a_cell_less_likely_to_cycle():
    ratio = mixture._tables()[0].reshape(mixture._N_EXPECTED, len(mixture._COUNT_EDGES), -1)
    assert (np.diff(ratio, axis=1) >= 0).all()
    assert (ratio[:, 0] < 1).all()
    assert (ratio[:, -1] > 100).all()


def test_the_sample_ignores_order_and_copies(rng):
    weight, trait = rng.random(30_000, np.float32), np.arange(30_000, dtype=np.float32)
    cells, drawn = sample.draw(weight, trait)
    assert 1_500 < len(cells) < 2_500
    assert np.average(weight[cells], weights=drawn) == pytest.approx(2 / 3, abs=0.02)
    order = rng.permutation(len(weight))
    assert set(order[sample.draw(weight[order], trait[order])[0]]) == set(cells)
    copies, _ = sample.draw(np.tile(weight[:1_500], 300), np.tile(trait[:1_500], 300))
    assert len(set(copies % 1_500)) == len(copies) >= 1_000


def test_the_profile_orders_known_genes_as_the_paper_does():
    profile = load_profile()
    peak = dict(zip(profile.genes, np.angle(profile.waves @ [1, 1j]) % (2 * np.pi) / np.pi, strict=True))
    peaks = [peak[gene] for gene in ("CCNE2", "PCNA", "RRM2", "CDK1", "TOP2A", "CCNB1", "CCNB2")]
    assert peaks == sorted(peaks)
    assert peak["TOP2A"] == pytest.approx(1.17, abs=0.005)
    assert len(profile.genes) <= 400


def test_three_arc_accuracy_is_the_best_of_all_cuts(rng):
    truth, n = rng.integers(3, size=12), 12
    best = max(
        np.mean(np.digitize(np.arange(n), [first, second - 1]) == np.roll(truth, turn))
        for turn in range(n)
        for first, second in combinations(range(n + 2), 2)
    )
    assert scores.three_arc(np.arange(n), np.array(scores.SORTED_PHASES)[truth]) == best

"""Each step of SC1CC, against something simpler."""

import numpy as np
import pytest
from openTSNE import TSNE
from openTSNE.affinity import PerplexityBasedNN
from openTSNE.tsne import kl_divergence_bh
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from scipy.stats import zscore

from gpucycle.tools.sc1cc import tsne
from gpucycle.tools.sc1cc.clusters import cluster_and_order
from gpucycle.tools.sc1cc.components import count_components, fit_components
from gpucycle.tools.sc1cc.landmarks import choose_landmarks
from gpucycle.tools.sc1cc.leaves import optimal_leaf_order
from gpucycle.tools.sc1cc.phases import mean_scores, runs_backwards
from gpucycle.tools.sc1cc.settings import Settings


def all_orders(node):
    if node.is_leaf():
        return [(node.id,)]
    pairs = [(a, b) for a in all_orders(node.left) for b in all_orders(node.right)]
    return [a + b for a, b in pairs] + [b + a for a, b in pairs]


def length(order, distances):
    return distances[order[1:], order[:-1]].sum()


@pytest.mark.parametrize("method", ["average", "single", "ward"])
def test_leaf_order_is_the_best_of_all_flips(method):
    rng = np.random.default_rng(0)
    for n in [*range(2, 12)] * 3:
        condensed = pdist(rng.normal(size=(n, 3)).round(n % 2))  # whole numbers make ties
        tree, distances = hierarchy.linkage(condensed, method), squareform(condensed)
        order, allowed = optimal_leaf_order(tree, distances), all_orders(hierarchy.to_tree(tree))
        assert tuple(order) in allowed
        assert length(order, distances) == pytest.approx(min(length(o, distances) for o in allowed), rel=1e-5)


def test_leaf_order_is_no_longer_than_scipys():
    condensed = pdist(np.random.default_rng(0).normal(size=(250, 3)), "cosine")
    tree, distances = hierarchy.linkage(condensed, "average"), squareform(condensed)
    ours = optimal_leaf_order(tree, distances)
    theirs = hierarchy.leaves_list(hierarchy.optimal_leaf_ordering(tree, condensed))
    assert sorted(ours) == list(range(250))
    assert length(ours, distances) <= length(theirs, distances) + 1e-5


def test_tsne_gradient_equals_opentsnes():
    rng = np.random.default_rng(0)
    affinities = PerplexityBasedNN(squareform(pdist(rng.normal(size=(120, 5)))), metric="precomputed").P
    embedding = rng.normal(scale=3, size=(120, 3))
    _, expected = kl_divergence_bh(embedding, affinities, dof=1, bh_params={"theta": 0.0})
    np.testing.assert_allclose(tsne._objective(embedding, affinities)[1], expected, atol=1e-8)


@pytest.mark.parametrize(("n", "perplexity"), [(10, 3), (91, 30), (300, 30)])
def test_tsne_affinities_equal_opentsnes(n, perplexity):
    scores = np.random.default_rng(0).standard_t(2, (n, 5)) * 7
    expected = PerplexityBasedNN(squareform(pdist(scores)), perplexity, metric="precomputed").P
    found = tsne._affinities(scores, perplexity)
    np.testing.assert_allclose(found.toarray(), expected.toarray(), rtol=1e-3, atol=1e-10)


def test_tsne_steps_equal_opentsnes():
    """Only a few, since t-SNE magnifies any rounding. Its schedule is openTSNE's default."""
    rng = np.random.default_rng(0)
    distances, start = squareform(pdist(rng.normal(size=(400, 5)))), rng.normal(scale=1e-3, size=(400, 3))
    affinities = PerplexityBasedNN(distances, metric="precomputed")
    theirs = TSNE(3, theta=0.0)
    assert ((theirs.early_exaggeration_iter, theirs.early_exaggeration), (theirs.n_iter, 1)) == tsne.SCHEDULE
    assert theirs.perplexity == tsne.PERPLEXITY
    theirs.set_params(early_exaggeration_iter=8, n_iter=8)
    expected = theirs.fit(affinities=affinities, initialization=start)
    np.testing.assert_allclose(tsne._descend(start, affinities.P, ((8, 12), (8, 1)), 1), expected, atol=1e-3)


def test_tsne_is_the_same_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(tsne, "_PAIRS_PER_THREAD", 1)
    scores = np.random.default_rng(0).normal(size=(203, 5))
    scores[:100] = scores[0]  # more copies of a cell than it has neighbours
    first, *others = (tsne.tsne(scores, np.random.default_rng(0), threads) for threads in (1, 2, 3, 64))
    assert np.isfinite(first).all()
    assert all(np.array_equal(first, other) for other in others)


def blobs(*sizes):
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    return 10 * corners[truth] + rng.normal(size=(len(truth), 3)), truth


@pytest.mark.parametrize("linkage", ["average", "ward"])
def test_clusters_are_stretches_of_the_order_within_the_limits(linkage):
    points, _ = blobs(400, 300, 200, 100)
    for most, least in ((7, 25), (3, 25), (7, 150), (1, 25), (7, 2000)):
        settings = Settings(linkage=linkage, min_cluster_size=least)
        labels, order = cluster_and_order(points, most, settings, np.random.default_rng(0))
        sizes = np.bincount(labels)
        assert np.count_nonzero(np.diff(labels[order])) + 1 == len(sizes) <= most
        assert sizes.min() >= min(least, 1000)


@pytest.mark.parametrize("sizes", [(100, 100, 100), (150, 100, 80, 120)])
def test_gap_statistic_finds_the_number_of_clusters(sizes):
    points, truth = blobs(*sizes)
    settings = Settings(gap_statistic=True, min_cluster_size=3)
    labels, _ = cluster_and_order(points, 7, settings, np.random.default_rng(0))
    assert len(set(labels)) == len(set(zip(labels, truth, strict=True))) == len(sizes)


def test_number_of_components():
    assert count_components(np.array([50, 20, 3.0, 2.9, 2.8, 2.7, 2.6, 2.5])) == 5
    assert count_components(np.array([50, 20, 19, 18, 17, 16, 15, 3.0, 2.9, 2.8])) == 7


@pytest.fixture
def correlated():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(500, 2)) @ np.kron(np.eye(2), np.ones(20)) * np.repeat([2, 1], 20)
    return (rng.normal(5, 1, (500, 70)) + np.pad(signal, ((0, 0), (0, 30)))).astype(np.float32)


def test_components_are_pca_of_the_correlated_genes(correlated):
    components = fit_components(correlated, np.arange(70) > 0, Settings(n_pcs=2))
    assert components.slots.tolist() == list(range(1, 40))
    kept = correlated[:, 1:40].astype(float)
    left, singular, _ = np.linalg.svd((kept - kept.mean(axis=0)) / kept.std(axis=0), full_matrices=False)
    np.testing.assert_allclose(
        np.abs(components.project(correlated)), np.abs(left * singular)[:, :2], atol=1e-6
    )


@pytest.mark.parametrize("n_cells", [12, 500])
def test_components_of_many_genes_are_exact_even_in_noise(n_cells):
    values = np.random.default_rng(0).poisson(3, (n_cells, 400)).astype(np.float32)
    found = fit_components(values, np.ones(400, bool), Settings(n_pcs=11, min_correlation=-1))
    left, singular, _ = np.linalg.svd(zscore(values.astype(float)), full_matrices=False)
    np.testing.assert_allclose(np.abs(found.project(values)), np.abs(left * singular)[:, :11], atol=1e-5)


def test_a_filter_that_leaves_next_to_nothing_is_dropped(correlated):
    components = fit_components(correlated, np.ones(70, bool), Settings(min_correlation=0.99))
    assert len(components.slots) == 70


@pytest.mark.parametrize(
    ("n_likely", "drawn"), [(0, 0), (40, 40), (5_000, 1_000), (90_000, 1_800), (100_000, 2_000)]
)
def test_landmarks_keep_rare_cycling_cells(n_likely, drawn):
    likely = np.arange(100_000) < n_likely
    landmarks = choose_landmarks(likely, 2_000, np.random.default_rng(0))
    assert len(set(landmarks)) == 2_000
    assert likely[landmarks].sum() == drawn


def test_mean_scores_and_direction():
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    phase_of = np.repeat(np.arange(6), 3)
    values = np.arange(1, 19) * (2 + np.cos(angles[:, None] - phase_of * np.pi / 3))
    phases = phase_of[:, None] == np.arange(6)
    expected = np.sqrt(2) * np.cos(angles[:, None] - np.arange(6) * np.pi / 3)
    np.testing.assert_allclose(mean_scores(values, phases, values), expected, atol=1e-12)
    assert np.isnan(mean_scores(values, phases & (np.arange(6) > 0), values)[:, 0]).all()
    assert not runs_backwards(values, phases)
    assert runs_backwards(values[::-1], phases)

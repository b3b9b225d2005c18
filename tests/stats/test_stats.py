import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csc_matrix, csr_array
from scipy.stats import vonmises
from sklearn.metrics import silhouette_samples

from gpucycle import GpucycleError, stats
from gpucycle.errors import GpucycleWarning

TURN = 2 * np.pi


def direct_loess(theta, y, at, span):
    """One weighted parabola per point, on three copies of the data."""
    x, y = np.concatenate([theta - TURN, theta, theta + TURN]), np.tile(y, 3)
    fitted = []
    for point in at:
        distance = np.abs(x - point)
        weight = np.clip(1 - (distance / np.sort(distance)[int(len(x) * span + 1e-5) - 1]) ** 3, 0, 1) ** 3
        fitted.append(np.polyfit(x - point, y, 2, w=np.sqrt(weight))[-1])
    return np.array(fitted)


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    theta = rng.vonmises(1, 1, 500) % TURN
    return theta, np.exp(np.cos(theta[:, None] - [1, 3, 5])) + rng.normal(0, 0.5, (500, 3))


def test_neurospheres_match_r(real, expected):
    adata, cells = real("zheng2022_neurosphere"), expected("zheng2022_neurosphere")
    scalars = expected("scalars").set_index("name")["value"]
    fit = stats.periodic_loess(cells.theta, adata[:, "ENSMUSG00000020914"].X.toarray().ravel())
    curve = expected("loess_top2a")
    np.testing.assert_allclose(fit.grid, curve.theta, atol=1e-8)
    np.testing.assert_allclose(fit.curve, curve.direct, atol=1e-4 * np.ptp(curve.direct))
    assert fit.r2 == pytest.approx(scalars["loess_top2a_r2_direct"], abs=1e-4)
    np.testing.assert_allclose(
        np.transpose(stats.circular_density(cells.theta)), expected("density"), atol=1e-5
    )
    moved = stats.angle(cells[["x", "y"]], center=(1, -1))
    assert stats.circular_correlation(cells.theta, moved) == pytest.approx(
        scalars["circular_correlation_with_center_1_-1"], abs=1e-8
    )
    # R's diagnosis uses its interpolated fit, not the direct one.
    diagnosis = stats.diagnose_total_umi(cells.theta, adata.obs["TotalUMIs"])
    assert diagnosis["peak_minus_valley"] == pytest.approx(scalars["total_umi_peak_minus_valley"], abs=0.015)
    assert (diagnosis["weak_fall"], diagnosis["crowded"]) == (False, False)


@pytest.mark.parametrize(
    ("n_cells", "concentration", "span"),
    [(12, 0, 0.3), (700, 0, 0.3), (700, 0, 0.03), (700, 3, 0.3), (700, 50, 0.3), (700, 1, 0.6), (700, 1, 1)],
)
def test_loess_equals_the_direct_fit(n_cells, concentration, span):
    rng = np.random.default_rng(1)
    theta = rng.vonmises(0.1, concentration, n_cells) % TURN
    y = np.sin(2 * theta) + rng.normal(0, 0.3, n_cells)
    fit = stats.periodic_loess(theta, y, span=span)
    direct = direct_loess(theta, y, fit.grid[fit.observed], span)
    np.testing.assert_allclose(fit.curve[fit.observed], direct, atol=1e-3 * np.ptp(direct))
    residual = y - direct_loess(theta, y, theta, span)
    assert fit.r2 == pytest.approx(1 - np.mean(residual**2) / y.var(), abs=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, csr_array, csc_matrix])
def test_many_variables_each_lose_only_their_own_missing_cells(cells, kind):
    theta, y = (values.copy() for values in cells)
    theta[:5], y[10:40, 1] = np.nan, np.nan
    fit = stats.periodic_loess(theta, kind(np.column_stack([y, np.full(500, 0.1), np.full(500, np.nan)])))
    for column in range(3):
        known = np.isfinite(theta + y[:, column])
        alone = stats.periodic_loess(theta[known], y[known, column])
        np.testing.assert_allclose(fit.curve[:, column], alone.curve, atol=1e-9)
        assert (fit.r2[column], fit.peak[column]) == pytest.approx((alone.r2, alone.peak))
    np.testing.assert_allclose(fit.curve[:, 3], 0.1)
    assert np.isnan([*fit.r2[3:], *fit.peak[3:]]).all()


def test_a_cosine_gives_its_peak_and_amplitude_under_any_offset():
    theta = np.linspace(-np.pi, np.pi, 2000)
    fit = stats.periodic_loess(theta, 1e9 + 2 * np.cos(theta - 4), span=0.1)
    assert (fit.peak, fit.amplitude, fit.r2) == pytest.approx((4, 2, 1), abs=0.02)
    np.testing.assert_allclose(fit.predict([4, 4 - np.pi, np.nan]) - 1e9, [2, -2, np.nan], atol=0.01)


def test_an_empty_arc_holds_no_peak():
    theta = np.linspace(2, 4, 200)
    fit = stats.periodic_loess(theta, (theta - 2.8) ** 2)
    assert fit.curve.max() > 5
    assert (fit.peak, fit.amplitude) == pytest.approx((4.3, 1.1), abs=0.2)


def test_equal_angles_give_the_mean():
    np.testing.assert_allclose(stats.periodic_loess(np.ones(20), np.arange(20)).curve, 9.5)


@pytest.mark.parametrize("concentration", [0.5, 30, 500])
def test_densities_by_group_equal_sums_of_kernels(cells, concentration):
    theta, weights = cells[0], np.abs(cells[1][:, 0])
    groups = pd.Categorical(np.resize(["a", "b", "b", None], 500), ["a", "b", "unused"])
    options = {"weights": weights, "concentration": concentration, "n_points": 100}
    grid, plain = stats.circular_density(theta, groups, **options)
    weighted = stats.circular_density(theta, groups, weighted=True, **options)[1]
    assert list(plain) == ["a", "b"]
    for label, density in plain.items():
        own = groups == label
        kernels = vonmises.pdf(grid[:, None], concentration, theta[own]) @ weights[own]
        np.testing.assert_allclose(density, kernels / weights[own].sum(), atol=2e-5)
        np.testing.assert_allclose(weighted[label], kernels / weights[groups.notna()].sum(), atol=2e-5)


def test_silhouette_equals_scikit_learns(cells):
    theta = cells[0].copy()
    labels = np.array(["G1", "S", "G2M"], object)[(cells[1][:, 0] * 1.2).astype(int) % 3]
    theta[0], labels[1], labels[2] = np.nan, None, "alone"
    ours = stats.angular_silhouette(theta, labels)
    theirs = silhouette_samples(1 - np.cos(theta[2:, None] - theta[2:]), labels[2:], metric="precomputed")
    np.testing.assert_allclose(ours, [np.nan, np.nan, *theirs], atol=1e-10)


def test_agreement_ignores_the_origin_but_not_the_direction():
    theta = np.linspace(0, TURN, 100, endpoint=False)
    assert stats.agreement([*theta, np.nan], [*(theta + 2), 1]) == pytest.approx(1)
    assert stats.agreement(theta, -theta) == pytest.approx(0)
    assert stats.circular_correlation(theta[:40], -theta[:40]) == pytest.approx(-1)
    assert np.isnan([stats.circular_correlation(theta, np.ones(100)), stats.agreement([], [])]).all()


def test_an_angle_just_below_zero_stays_below_a_turn():
    assert stats.angle([[1, -1e-20], [0, -1]]).tolist() == [0, 1.5 * np.pi]


def test_diagnosis_sees_the_halving_in_a_sample_of_the_chosen_cells():
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, TURN, 600_000)
    cycling = np.arange(len(theta)) % 2 == 1
    totals = 2 ** rng.normal(12 + cycling * 0.5 * np.cos(theta - 0.8 * np.pi), 0.5)
    found = stats.diagnose_total_umi(theta, totals, cells=cycling)
    assert found["n_cells"] <= 100_000
    assert found["peak_minus_valley"] == pytest.approx(0.9, abs=0.1)
    assert stats.diagnose_total_umi(theta, totals, cells=~cycling)["weak_fall"]
    assert stats.diagnose_total_umi(theta[:5], totals[:5])["weak_fall"] is None


def test_degrees_are_pointed_out():
    with pytest.warns(GpucycleWarning, match="degrees"):
        stats.circular_density(np.arange(360))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.periodic_loess([1, 2, 3], [1, 2]), "one row per cell"),
        (lambda: stats.periodic_loess([1, 2, 3], [1, 2, 3]), "needs 5"),
        (lambda: stats.periodic_loess([], []), "needs 5"),
        (lambda: stats.periodic_loess([1, 2, 3], [1, 2, 3], span=0), "span"),
        (lambda: stats.periodic_loess(["G1"], [1]), "must hold numbers"),
        (lambda: stats.circular_density([np.nan]), "No cell"),
        (lambda: stats.circular_density([1], weights=[-1]), "not negative"),
        (lambda: stats.circular_correlation([1, 2], [1]), "one row per cell"),
        (lambda: stats.angular_silhouette([1, 2], ["S", "S"]), "two labels"),
        (lambda: stats.angle(np.ones((4, 3))), "shape"),
    ],
)
def test_bad_arguments_name_their_fault(call, message):
    with pytest.raises(GpucycleError, match=message):
        call()

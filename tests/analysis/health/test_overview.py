import numpy as np
import pytest

from leakgauge.analysis import overview
from leakgauge.traces import open_traces


def test_an_overview_has_each_groups_mean_and_spread_and_finds_the_clock(rng):
    groups = np.arange(300) % 2
    clock = 5 * np.sin(2 * np.pi * np.arange(400) / 8)
    samples = clock + rng.normal(size=(300, 400)) * (1 + groups[:, None])
    result = overview(open_traces(samples, groups=groups))
    for group in (0, 1):
        np.testing.assert_allclose(result.means[group], samples[groups == group].mean(axis=0))
        np.testing.assert_allclose(result.spreads[group], samples[groups == group].std(axis=0))
    assert (result.spectrum.argmax(), result.spectrum.max()) == (50, pytest.approx(5, rel=0.02))
    assert [len(panel.lines) for panel in result.plot().axes] == [6, 2, 2, 1]


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1),
        pytest.param((1, 50), marks=pytest.mark.slow),
        pytest.param((5, 2), marks=pytest.mark.slow),
    ],
)
def test_plot_draws_even_what_cannot_be_tested(shape, leakgauge, tmp_path):
    np.savez(tmp_path / "a.npz", traces=np.zeros(shape), group=np.full(shape[0], 3))
    names = [leakgauge("plot", "a.npz", "--json").json["plot"] for _ in range(2)]
    assert names == ["plot-001.png", "plot-002.png"]
    assert (tmp_path / names[0]).read_bytes().startswith(b"\x89PNG")
    leakgauge("plot", "a.npz", "-o", names[0]).refused("exists")

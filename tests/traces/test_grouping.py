import numpy as np
import pytest

from leakgauge.errors import InputError
from leakgauge.traces import open_traces
from leakgauge.traces.inputs import groups
from leakgauge.traces.views import selection

N = 200
SAMPLES = np.arange(N * 3).reshape(N, 3)
RANDOM = np.random.default_rng(0).integers(0, 256, (N, 16), dtype=np.uint8)
LABELS = np.random.default_rng(1).integers(0, 2, N)
CONSTANT = np.full((N, 16), 7, np.uint8)


def fixed_where(labels, other=RANDOM):
    return np.where(labels[:, None], other, np.uint8(0xAB))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(groups, "LABELS_AT_A_TIME", 32)
    monkeypatch.setattr(selection, "BLOCK_ROWS", 16)
    monkeypatch.setattr(selection, "PIECE_BYTES", 200)


@pytest.mark.parametrize(
    ("plaintext", "key", "named"),
    [
        (fixed_where(LABELS), CONSTANT, "plaintext"),
        (RANDOM, fixed_where(LABELS), "key"),
        (fixed_where(LABELS), fixed_where(LABELS), "plaintext"),
        (fixed_where(LABELS).astype(np.int64), RANDOM, "plaintext"),
    ],
)
def test_auto_finds_the_input_that_repeats_and_keeps_its_value_secret(plaintext, key, named):
    traces = open_traces(SAMPLES, columns={"plaintext": plaintext, "key": key}, groups="auto")
    np.testing.assert_array_equal(traces.column("group"), LABELS)
    message = traces.warnings[0].message
    assert f"{N - LABELS.sum()} traces with the same {named}" in message
    assert "abab" not in message


def test_auto_tells_two_fixed_inputs_apart():
    traces = open_traces(
        SAMPLES, columns={"plaintext": fixed_where(LABELS, CONSTANT)}, groups="auto"
    )
    assert len(set(zip(traces.column("group"), LABELS, strict=True))) == 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "has neither"),
        ({"plaintext": RANDOM, "key": CONSTANT}, "no one input"),
        ({"plaintext": RANDOM[np.arange(N) % 5]}, "no one input"),
        ({"plaintext": RANDOM[np.arange(N) % (N - 1)]}, "no one input"),
        ({"plaintext": fixed_where(LABELS), "key": fixed_where(1 - LABELS)}, "auto:key"),
    ],
)
def test_auto_does_not_guess(columns, message):
    with pytest.raises(InputError, match=message):
        open_traces(SAMPLES, columns=columns, groups="auto")


@pytest.mark.parametrize(
    ("values", "pair"),
    [
        (np.arange(N) % 37, "30,2"),
        (np.arange(N) % 37 / 4, "7.5,0.5"),
        (np.array([f"c{at % 37}" for at in range(N)]), "c30,c2"),
        (np.tile(np.arange(N)[:, None] % 37, 2).astype(np.uint8), "1e1e,0x0202"),
    ],
)
def test_two_values_of_a_column_keep_their_traces_and_indices(values, pair):
    traces = open_traces(SAMPLES, columns={"v": values}, groups=f"v={pair}", traces=slice(5, None))
    kept = [at for at in range(5, N) if at % 37 in (30, 2)]
    for rows in (slice(None), slice(3, 8), slice(9, 10)):
        batch = traces.read(rows, slice(1, 3))
        assert batch.indices.tolist() == kept[rows]
        np.testing.assert_array_equal(batch.samples, SAMPLES[kept[rows], 1:])
        assert batch.columns["group"].tolist() == [at % 37 == 2 for at in kept[rows]]


@pytest.mark.parametrize("pair", ["0,9", "1,1", "a,b"])
def test_values_that_make_no_two_groups_are_refused(pair):
    with pytest.raises(InputError):
        open_traces(SAMPLES, columns={"v": LABELS}, groups=f"v={pair}")


def test_traces_that_were_never_written_are_no_fixed_group(rng):
    groups, samples = rng.integers(0, 2, 600), rng.normal(size=(600, 9))
    plaintexts = rng.integers(0, 256, (600, 16), np.uint8)
    plaintexts[groups == 0] = 7
    samples[:400] = plaintexts[:400] = 0
    found = open_traces(samples, columns={"plaintext": plaintexts}, groups="auto")
    np.testing.assert_array_equal(found.column("group")[400:], groups[400:])


@pytest.mark.parametrize(("title", "first"), [("", 0), ("is_fixed", 1)])
def test_groups_may_name_the_column_that_lies_beside_the_traces(title, first, tmp_path, rng):
    np.save(tmp_path / "traces.npy", rng.normal(size=(6, 20)))
    np.savetxt(tmp_path / "groups.csv", np.arange(6) % 2, fmt="%d", header=title, comments="")
    assert open_traces(tmp_path, groups="group").column("group").tolist() == [first, 1 - first] * 3

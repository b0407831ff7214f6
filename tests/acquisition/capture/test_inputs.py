import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.acquisition.capture.inputs import CampaignInputs

KEY, FIXED = bytes(range(16)), b"\xa5" * 16


@given(st.integers(0, 2**63 - 1), st.integers(0, 99), st.integers(1, 100))
def test_an_input_does_not_depend_on_the_batch_it_is_in(seed, start, count):
    inputs = CampaignInputs(seed, KEY, FIXED)
    whole = inputs.columns(0, 200)
    for name, part in inputs.columns(start, count).items():
        assert np.array_equal(part, whole[name][start : start + count])


def test_a_seed_gives_the_same_inputs_in_every_version():
    columns = CampaignInputs(2018, KEY, FIXED).columns(10**10, 16)
    assert "".join(map(str, columns["group"])) == "0101110011100101"
    assert (
        columns["plaintext"][columns["group"] == 1][0].tobytes().hex()
        == "e385c45adbb53ebbc3d677b41bd092b2"
    )


def test_groups_are_fair_coin_flips_and_random_plaintexts_are_uniform():
    columns = CampaignInputs(1, KEY, FIXED).columns(0, 40_000)
    group, plaintext = columns["group"], columns["plaintext"]
    assert (group.dtype, group.shape) == (np.uint8, (40_000,))
    assert abs(group.mean() - 0.5) < 0.01
    assert all(abs((group[lag:] == group[:-lag]).mean() - 0.5) < 0.01 for lag in range(1, 9))
    assert (plaintext[group == 0] == 0xA5).all()
    assert np.abs(np.unpackbits(plaintext[group == 1], axis=1).mean(axis=0) - 0.5).max() < 0.02


def test_profiling_and_other_seeds_share_no_plaintext_with_the_campaign():
    def plaintexts(seed, fixed):
        inputs = CampaignInputs(seed, KEY, FIXED)
        inputs = inputs if fixed else inputs.for_profiling()
        return {row.tobytes() for row in inputs.columns(0, 1000)["plaintext"]}

    assert len(plaintexts(1, None)) == 1000
    assert not plaintexts(1, None) & plaintexts(1, FIXED)
    assert plaintexts(1, FIXED) & plaintexts(2, FIXED) == {FIXED}

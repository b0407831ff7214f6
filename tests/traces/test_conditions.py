"""Stores are joined only if they were taken alike."""

import numpy as np
import pytest

from leakgauge.acquisition import CaptureConfig, capture
from leakgauge.errors import InputError
from leakgauge.traces import open_traces, write_store
from leakgauge.traces.inputs.groups import as_two_groups

USUAL = {
    "target": {"cipher": "aes-128", "shares": 2},
    "masks": "on",
    "instrument": {"trigger_delay": 1e-6},
    "config": {"campaign": {"fixed_plaintext": "00", "seed": 1}, "scope": {"address": "a"}},
}


def stored(path, changes, columns=None):
    with write_store(path, provenance=USUAL | changes) as append:
        samples = np.random.default_rng(list(path.name.encode())).normal(size=(4, 3))
        append(samples, {"group": [0, 1, 0, 1]} if columns is None else columns)
    return path


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"target": {"cipher": "aes-128", "shares": 4}}, r"shares \(2 and 4\)"),
        ({"target": {"cipher": "aes-128", "modelled": True}}, "modelled"),
        ({"masks": "off"}, "masks"),
        ({"instrument": {"trigger_delay": 1.002e-6}}, "trigger_delay"),
        ({"config": {"campaign": {"fixed_plaintext": "ff"}}}, "fixed_plaintext"),
    ],
)
def test_a_difference_is_named_even_behind_a_file_that_records_nothing(changes, named, tmp_path):
    np.save(tmp_path / "0.npy", np.ones((4, 3)))
    paths = tmp_path / "0.npy", stored(tmp_path / "1.h5", {}), stored(tmp_path / "2.h5", changes)
    with pytest.raises(InputError, match=named):
        open_traces(paths)


def test_seeds_addresses_and_wavering_read_outs_do_not_matter(tmp_path):
    config = {"campaign": {"seed": 2, "batch": 7}, "scope": {"address": "b"}}
    stored(tmp_path / "1.h5", {})
    stored(tmp_path / "2.h5", {"config": config, "instrument": {"trigger_delay": 1.00001e-6}})
    assert len(open_traces(tmp_path)) == 8


def test_a_campaign_opens_whose_read_out_crept_from_resume_to_resume(tmp_path):
    for run in range(3):
        delay = 1e-6 * (1 + 8e-5) ** run
        stored(tmp_path / f"{run:06d}.h5", {"instrument": {"trigger_delay": delay}})
    assert len(open_traces(tmp_path)) == 12


def test_inputs_may_differ_between_two_groups_and_where_there_are_none(tmp_path):
    other = {"config": {"campaign": {"fixed_plaintext": "ff"}}}
    one, two = stored(tmp_path / "1.h5", {}), stored(tmp_path / "2.h5", other)
    assert len(as_two_groups(open_traces(one), open_traces(two))) == 8
    assert (
        len(open_traces([stored(tmp_path / "3.h5", {}, {}), stored(tmp_path / "4.h5", other, {})]))
        == 8
    )


@pytest.mark.slow
def test_campaigns_of_the_modelled_bench_are_joined_only_with_their_like(tmp_path):
    for name, shares in (("a", 1), ("b", 1), ("c", 4)):
        capture(
            CaptureConfig(campaign={"traces": 200}, virtual={"shares": shares}), tmp_path / name
        )
    assert len(open_traces([tmp_path / "a", tmp_path / "b"])) == 400
    with pytest.raises(InputError, match=r"shares \(1 and 4\)"):
        open_traces([tmp_path / "a", tmp_path / "c"])


def test_the_baud_rate_and_a_bitstream_s_folder_do_not_matter(tmp_path):
    for name, baud in (("a", 38_400), ("b", 115_200)):
        target = {"description": f"SimpleSerial 2.1 at {baud} baud"}
        config = {"target": {"baud": baud, "bitstream": f"{name}/aes.bit"}}
        stored(tmp_path / f"{name}.h5", {"target": target, "config": config})
    assert len(open_traces(tmp_path)) == 8


def test_emulations_of_two_fixed_inputs_are_two_groups_but_not_one_set(tmp_path):
    paths = [stored(tmp_path / f"{at}.h5", {"emulation": {"fixed": at}}) for at in ("a", "b")]
    assert len(as_two_groups(*map(open_traces, paths))) == 8
    with pytest.raises(InputError, match="fixed"):
        open_traces(paths)

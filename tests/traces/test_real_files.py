import math

import numpy as np
import pytest

from leakgauge.errors import InputError
from leakgauge.traces import open_traces

WHOLE_SETS = {
    "cw_tutorial_b5": ["", "Tutorial_B5.cwp", "Tutorial_B5_data", "Tutorial_B5_data/traces"],
    "cw_jitter": ["jittertime.cwp"],
    "cw_legacy_pyecsca": ["", "chipwhisperer_traces.npy", "config_chipwhisperer_.cfg"],
    "cw_zip_opentitan": ["aes_128_ecb_static_cw310.zip"],
    "ot_kmac_fvsr": ["ci_opentitan_simple_kmac_data"],
    "npy_burghoorn": ["", "traces.npy"],
    "ets_dpav2_sub": ["dpa_v2_sub.ets"],
    "biu_masked_and": ["traces"],
    "h5_plain_cwkor": [""],
}
SETS_OF_FILES = [
    *("trs_float_v1", "trs_java_a", "trs_jlsca", "generated_trs_short_v2", "trc_lobis"),
    *("ets_estraces", "generated_ascad_layout", "mat73"),
]
SCOPE_EXPORTS = ["picoscope", "csv_rigol", "tek_tmdatatypes", "csv_tek_tds", "csv_keysight"]
SCOPE_EXPORTS += ["csv_lecroy", "bin_keysight", "rs_rtp", "wfm_tek"]


def assert_as_listed(samples, reference):
    assert samples.shape == (reference["n_traces"], reference["n_samples"])
    assert samples.dtype == reference["dtype"]
    first = reference["first5"]
    assert (samples[0, : len(first)].tolist(), samples[-1, -1]) == (first, reference["last"])
    total = math.fsum(samples.sum(axis=1, dtype=np.float64))
    assert total == pytest.approx(reference["sum"], rel=1e-12)


def test_every_set_of_the_manifest_is_covered(manifest):
    assert {*WHOLE_SETS, *SETS_OF_FILES, *SCOPE_EXPORTS} == set(manifest)


@pytest.mark.parametrize("name", WHOLE_SETS)
def test_a_set_opens_by_each_of_its_names(name, shared_data, manifest):
    for path in WHOLE_SETS[name]:
        samples = open_traces(shared_data / name / path).read().samples
        assert_as_listed(samples, manifest[name]["reference"])


@pytest.mark.parametrize("name", SETS_OF_FILES)
def test_each_file_gives_its_values_scale_and_data(name, shared_data, manifest):
    for entry, reference in manifest[name]["reference"].items():
        file, _, dataset = entry.partition(":")
        if name == "generated_ascad_layout":
            file, dataset = "b5_ascad_layout.h5", entry
        if "n_traces" not in reference:
            with pytest.raises(InputError, match="truncated|traces x samples"):
                open_traces(shared_data / name / file, dataset=dataset)
            continue
        traces = open_traces(shared_data / name / file, dataset=dataset)
        batch = traces.read()
        assert_as_listed(batch.samples, reference)
        for parameter, value in reference.get("first_parameters", {}).items():
            usual = {"INPUT": "plaintext", "OUTPUT": "ciphertext", "KEY": "key"}
            assert batch.columns[usual.get(parameter, "data")][0].tobytes().hex() == value
        if "volts_first5" in reference:
            volts = traces.scale.volts(batch.samples[0, :5])
            assert volts.tolist() == pytest.approx(reference["volts_first5"])
            assert traces.scale.sample_interval == reference["dt"]
        if "trigtime_first3" in reference:
            times = np.c_[batch.columns["trigger_time"], batch.columns["trigger_offset"]]
            assert times[:3].tolist() == reference["trigtime_first3"]


@pytest.mark.parametrize("name", SCOPE_EXPORTS)
def test_each_channel_of_a_scopes_export_is_one_trace(name, shared_data, manifest):
    for file, reference in manifest[name]["reference"].items():
        path, channels = shared_data / name / file, range(1, reference["n_traces"] + 1)
        sets = [open_traces(path, channel=channel) for channel in channels]
        assert_as_listed(np.concatenate(sets), reference)
        if "dt" in reference:
            assert sets[0].scale.sample_interval == reference["dt"]
        if "volts_sum" in reference:
            volts = sets[0].scale.volts(np.asarray(sets[0]))
            assert volts.sum() == pytest.approx(reference["volts_sum"], rel=1e-7)
        if len(channels) > 1:
            with pytest.raises(InputError, match="--channel"):
                open_traces(path)


@pytest.mark.parametrize(
    ("path", "interval"),
    [
        ("csv_keysight/scope_0.csv", 1e-9),
        ("csv_rigol/DS1054Z-A.csv", 5e-10),
        ("csv_rigol/DS1102E-B.csv", 2e-8),
        ("csv_tek_tds/F0000CH1.CSV", 4e-3),
        ("picoscope/picoscope_1ch_ger.csv", 25.0048e-6),
        ("tek_tmdatatypes/analog_waveform.mat", 4e-11),
    ],
)
def test_exports_give_their_sample_interval(path, interval, shared_data):
    found = open_traces(shared_data / path, channel=1).scale.sample_interval
    assert found == pytest.approx(interval, rel=1e-5, abs=0)


def test_a_rohde_and_schwarz_export_has_a_channel_a_column(shared_data):
    path = shared_data / "rs_rtp" / "rs_rtp_02.Wfm.csv"
    rows = [open_traces(path, channel=channel).read().samples for channel in (1, 2)]
    np.testing.assert_array_equal(np.concatenate(rows), np.loadtxt(path, delimiter=",").T)


def test_ascad_metadata_and_a_projects_texts_are_the_same_columns(shared_data):
    ascad = open_traces(shared_data / "generated_ascad_layout", dataset="Attack_traces")
    project = open_traces(shared_data / "cw_tutorial_b5", traces=slice(40, None))
    assert set(ascad.columns) == {"plaintext", "key", "masks", "desync", "labels"}
    for name in ("plaintext", "key"):
        np.testing.assert_array_equal(ascad.column(name), project.column(name))


def test_the_fixed_key_of_a_real_campaign_is_found(shared_data, leakgauge):
    outcome = leakgauge("ttest", shared_data / "ot_kmac_fvsr", "--groups", "auto", "--json")
    assert (outcome.json["n_traces"], outcome.json["verdict"]) == ([36, 14], "inconclusive")
    assert outcome.json["orders"][0]["max_abs_t"] == pytest.approx(2.787598, abs=1e-4)
    assert "36 traces with the same key" in outcome.err


def test_a_descriptor_without_data_is_refused_as_truncated(shared_data, leakgauge):
    leakgauge("info", shared_data / "trc_lobis" / "header.trc").refused("header.trc is truncated")

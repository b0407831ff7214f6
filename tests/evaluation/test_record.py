import hashlib
import json
import subprocess
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np
import pytest

from leakgauge.errors import InputError
from leakgauge.evaluation.findings import Findings
from leakgauge.evaluation.report.record import ReportRecord
from leakgauge.traces import open_traces

pytestmark = pytest.mark.usefixtures("unplotted")


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    for name in ("a.npy", "b.npy"):
        np.save(name, rng.normal(size=(400, 30)))
    np.save("labels.npy", rng.integers(0, 2, 400))


def recorded(leakgauge, *words):
    assert leakgauge(*words, "-o", "out").status == 0
    return json.loads(Path("out/record.json").read_text())


def record_of(traces):
    return ReportRecord.of(
        Findings(traces=traces),
    )


def test_sha256sum_accepts_the_inputs_until_one_changes(leakgauge, files, system_program):
    Path("a.npy").rename("a\\ b.npy")
    record = recorded(leakgauge, "ttest", "a\\ b.npy", "--groups", "labels.npy")
    assert [each["path"] for each in record["inputs"]] == ["a\\ b.npy", "labels.npy"]
    assert (record["version"], record["exclusions"]) == (version("leakgauge"), [])
    check = [system_program("sha256sum"), "--check", "--strict", "out/inputs.sha256"]
    assert subprocess.run(check, capture_output=True).returncode == 0
    digest = hashlib.sha256(Path("out/inputs.sha256").read_bytes()).hexdigest()
    page = Path("out/report.html").read_text()
    assert digest in page and "of the copy" not in page
    np.save("labels.npy", np.load("labels.npy")[::-1])
    assert subprocess.run(check, capture_output=True).returncode == 1


def test_device_and_operator_stay_text(leakgauge, files):
    device = "<script>board & co</script>"
    flags = "--device", device, "--operator", "Lab 2", "--no-hashes"
    record = recorded(leakgauge, "ttest", "a.npy", "--against", "b.npy", *flags)
    assert (record["device"], record["operator"]) == (device, "Lab 2")
    assert [each["sha256"] for each in record["inputs"]] == [None, None]
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;board &amp; co" in page and device not in page
    assert not Path("out/inputs.sha256").exists()


def test_every_exclusion_is_on_record(leakgauge, files):
    flags = "--traces", "10:390", "--samples", "5:", "--exclude", "8:12", "--sum", "2"
    record = recorded(leakgauge, "ttest", "a.npy", "--groups", "labels.npy", *flags)
    assert record["exclusions"] == [
        "from the tested set, traces 0:10",
        "from the tested set, traces 390:400",
        "from the tested set, samples 0:5",
        "samples 8:12, in the t-test",
    ]
    assert all(each in Path("out/report.html").read_text() for each in record["exclusions"])


def test_a_window_and_skipped_traces_of_several_files_are_on_record(leakgauge, files):
    np.save("both.npy", np.arange(800) % 2)
    flags = "--groups", "both.npy", "--samples", "0:20", "--skip", "7,500:503"
    assert recorded(leakgauge, "ttest", "a.npy", "b.npy", *flags)["exclusions"] == [
        "from the tested set, samples 20:30",
        "from the tested set, traces 7,500:503 (4 of 800)",
    ]


def test_exclusions_name_their_group_s_set(leakgauge, files):
    record = recorded(leakgauge, "ttest", "a.npy", "--against", "b.npy", "--traces", "7:")
    assert record["exclusions"] == [
        f"from the tested set, traces 0:7, in {name}.npy" for name in "ab"
    ]


def test_a_copy_s_hashes_are_not_passed_off_as_the_original_s(leakgauge, files):
    assert leakgauge("convert", "a.npy", "--column", "group=labels.npy", "-o", "a.h5").status == 0
    assert [each["path"] for each in recorded(leakgauge, "ttest", "a.h5")["inputs"]] == ["a.h5"]
    assert "The hashes are of the copy" in Path("out/report.html").read_text()


def test_traces_of_a_third_label_count_as_left_out(files):
    np.save("labels.npy", np.arange(400) % 4)
    [exclusion] = record_of(open_traces("a.npy", groups="labels.npy=0,3")).exclusions
    assert exclusion.startswith("from the tested set, 200 of 400 traces")


def test_an_evaluation_takes_its_record_from_the_config(leakgauge, files):
    Path("c.toml").write_text(
        '[input]\ntraces = "a.npy"\ngroups = "labels.npy"\n[record]\ndevice = "card 7"\n'
    )
    record = recorded(leakgauge, "evaluate", "c.toml")
    assert record["device"] == "card 7"
    assert record["inputs"][0]["sha256"] == hashlib.sha256(Path("a.npy").read_bytes()).hexdigest()


def test_the_files_behind_a_virtual_dataset_are_hashed(files):
    with h5py.File("part.h5", "w") as file:
        file["x"] = np.load("a.npy")
    layout = h5py.VirtualLayout((400, 30), "f8")
    layout[:] = h5py.VirtualSource("part.h5", "x", (400, 30))
    with h5py.File("whole.h5", "w") as file:
        file.create_virtual_dataset("traces", layout)
    inputs = record_of(open_traces("whole.h5")).inputs
    assert [each.path for each in inputs] == ["whole.h5", "part.h5"]


def test_a_project_s_plaintexts_are_hashed_with_its_traces(shared_data):
    inputs = record_of(open_traces(shared_data / "cw_tutorial_b5")).inputs
    assert {each.path.rpartition("_0")[2] for each in inputs} >= {"traces.npy", "textin.npy"}


def test_an_input_that_vanished_is_named(files):
    traces = open_traces("a.npy")
    Path("a.npy").unlink()
    with pytest.raises(InputError, match="a.npy could not be read again"):
        record_of(traces)

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import httpx
import numpy as np
import pytest
from scipy import stats

from leakgauge.analysis import snr, ttest
from leakgauge.ciphers import aes
from leakgauge.errors import InputError
from leakgauge.evaluation import evaluate, load_config
from leakgauge.evaluation.viewer import background, measuring
from leakgauge.evaluation.viewer.panels import Panel
from leakgauge.evaluation.viewer.source import TraceFiles
from leakgauge.runtime.shell import PLACEHOLDER, quoted
from leakgauge.traces import batching, open_traces

pytestmark = pytest.mark.usefixtures("undrawn")

KEY = np.zeros(16, np.uint8)


def values(panel):
    return np.array([each["y"] for each in panel["curves"]])


def test_curves_and_distributions_are_those_of_numpy_and_scipy(serve, leaky, monkeypatch):
    monkeypatch.setattr(measuring, "MEMORY", 400_000)  # Three windows.
    volts, groups = leaky()
    client = serve("leaky.h5")
    found, apart = client.panels(trace=[7]), [volts[groups == each] for each in (0, 1)]
    assert np.allclose(values(found["Traces"]), volts[7])
    assert np.allclose(values(found["Mean"]), [each.mean(axis=0) for each in apart], atol=1e-6)
    assert np.allclose(values(found["Spread"]), [each.std(axis=0) for each in apart], atol=1e-6)
    assert np.allclose(
        values(found["t"])[0], stats.ttest_ind(*apart, equal_var=False)[0], atol=1e-4
    )
    assert found["t"]["thresholds"][0] == ttest("leaky.h5", tests=["samples"]).threshold
    assert client.ask("overview")["verdict"] is None

    shown = client.ask("place", sample=1234)["distributions"]
    expected = [np.histogram(each[:, 1234], shown["edges"])[0].tolist() for each in apart]
    assert list(shown["counts"].values()) == expected and np.sum(expected) == 400


def test_the_snr_is_that_of_the_command(serve, leaky):
    leaky()
    panel = serve("leaky.h5", variable=("group:0", "value")).panels()["Signal-to-noise"]
    result = snr("leaky.h5", "group:0")
    assert np.allclose(values(panel), result.curve) and panel["thresholds"] == [result.threshold]


@pytest.mark.parametrize("spike", [0, 333_333, 999_999])
def test_a_spike_of_one_sample_shows_at_every_zoom(spike, serve, rng, monkeypatch):
    monkeypatch.setattr(batching, "PIECE_SAMPLES", 400_000)
    samples = rng.integers(-20, 20, (2, 1_000_000), np.int8)
    samples[:, spike] = 100, -100
    np.save("long.npy", samples)
    client = serve("long.npy")
    for width in 10 ** np.arange(7):
        start = np.clip(spike - width // 3, 0, 1_000_000 - width)
        query = {"start": start, "stop": start + width, "points": 300, "trace": [0, 1]}
        curves = client.ask("curves", **query)["panels"][0]["curves"]
        for curve, height in zip(curves, (100, -100), strict=True):
            assert curve["x"][curve["y"].index(height)] == spike and len(curve["x"]) < 620


def test_a_pass_shows_both_ends_first_and_can_be_stopped(monkeypatch):
    monkeypatch.setattr(background, "FIRST_SAMPLES", 1)
    traces, seen = open_traces(np.arange(1_100)[:, None], columns={"n": np.arange(1_100)}), []
    waiting = threading.Event()

    def compute(stage):
        while len(stage) == 1_100:
            waiting.set()
            stage.read()
        seen.append(stage.read())
        return len(stage)

    running = background.BackgroundPass(traces, compute)
    assert waiting.wait(60) and (running.latest, running.n_done) == (136, 136)
    running.stop()
    for each in (seen[0].samples[:, 0], seen[0].columns["n"], seen[0].indices):
        assert each.tolist() == [*range(8), *range(1_092, 1_100)]
    assert not running.is_running and running.error is None


def test_a_sample_that_is_no_number_ends_the_pass_with_its_message(serve, rng):
    samples = rng.normal(size=(50, 20))
    samples[30, 3] = np.nan
    np.save("bad.npy", samples)
    (error,) = serve("bad.npy").ask("progress")["errors"]
    assert "trace 30" in error


def test_samples_and_traces_count_as_in_the_input(serve, leaky):
    volts, _ = leaky()
    client = serve("leaky.h5", range="100:", skip=["101"], samples="10:20,1230:1240")
    found = client.panels(trace=[102])
    (curve,) = found["Traces"]["curves"]
    assert np.allclose(curve["y"], volts[102, curve["x"]]) and len(curve["x"]) == 20
    assert found["t"]["untested"] == [[20, 1230]]
    assert dict(client.ask("place", sample=1234)["values"][0]["values"])["order 1"] > 15
    window = {"start": 0, "stop": 9, "points": 9}
    for route, query in [
        ("curves", window | {"trace": 101}),
        ("curves", window | {"stop": 0}),
        ("curves", window | {"points": 10**6}),
        ("place", {"sample": 25}),
        ("spectrogram", window | {"trace": 100}),
    ]:
        reply = client.get(f"api/{route}", params=query)
        assert reply.status_code == 400 and reply.json()["error"]


def test_the_spectrogram_has_a_burst_at_its_time_frequency_and_amplitude(serve, rng):
    samples = rng.normal(scale=0.01, size=(1, 100_000))
    samples[0, 60_000:62_000] += 10 * np.sin(2 * np.pi * np.arange(2_000) / 8)
    np.save("burst.npy", samples)
    found = serve("burst.npy").ask("spectrogram", start=0, stop=100_000, trace=0)
    row, column = np.unravel_index(np.argmax(found["z"]), np.shape(found["z"]))
    assert (found["y"][row], found["z"][row][column]) == (1 / 8, 20)
    assert 60_000 < found["x"][column] < 62_000


def test_an_infinite_score_is_drawn_above_the_threshold_and_many_parts_as_their_highest():
    curves = {f"byte {at}": np.array([at, 0, np.inf if at == 2 else 0]) for at in range(8)}
    panel = Panel("", "", "", range(3), curves, (50,))
    assert values(panel.shown(range(3), 9)).tolist() == [[7, 0, 60]]
    assert panel.values_at(2)[0] == ("byte 2", 1e308)


def test_a_tests_folder_shows_its_own_t_over_the_traces_as_they_were_read(
    serve, leaky, leakgauge, monkeypatch, tmp_path
):
    volts, groups = leaky()
    np.save("swapped.npy", 1 - groups)
    flags = "--groups", "swapped.npy", "--samples", "1200:1300", "--exclude", "1210:1220"
    assert leakgauge("ttest", "leaky.h5", *flags, "--key", "5e" * 16, "-o", "out").status == 0
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    client = serve("../out")
    found = client.panels()
    assert values(found["t"])[0, 34] < -15 and found["t"]["untested"] == [[1210, 1220]]
    assert np.allclose(values(found["Mean"])[0], volts[groups == 1, 1200:1300].mean(axis=0))
    assert client.ask("overview")["evidence"][0]["sample"] == 1234

    with pytest.raises(InputError, match="cover samples 1200 to 1299"):
        serve("../leaky.h5", results=Path("../out"), samples=":100")
    with pytest.raises(InputError, match="--results"):
        serve("../out", samples=":100")
    (tmp_path / "leaky.h5").unlink()
    leaky()  # Other traces, in a file of the same size.
    assert list(serve("../out").panels()) == ["t", "Mean"]
    (tmp_path / "out" / "ttest.h5").write_bytes(b"cut")
    leakgauge("view", "../out").refused("ttest.h5")


def all_panels(client):
    return client.ask("curves", start=0, stop=10**6, points=4_000)["panels"]


def test_each_width_of_sums_is_drawn_and_its_peak_shows_the_sums_distributions(
    serve, leakgauge, rng
):
    samples, groups = rng.normal(size=(2_000, 105)), rng.integers(0, 2, 2_000)
    samples[groups == 0, 55:80] += 0.1
    np.savez("set.npz", traces=samples, group=groups)
    flags = "--samples", "5:", "--sum", "1,25", "--tests", "samples"
    assert leakgauge("ttest", "set.npz", *flags, "-o", "out").status == 0
    client = serve("out")
    _, single, wide = all_panels(client)
    sums = [samples[groups == each, 5:].reshape(-1, 4, 25).sum(axis=2) for each in (0, 1)]
    assert (single["width"], wide["width"], wide["curves"][0]["x"]) == (1, 25, [5, 30, 55, 80])
    assert np.allclose(values(wide)[0], stats.ttest_ind(*sums, equal_var=False)[0], atol=1e-3)
    first = client.ask("overview")["evidence"][0]
    place = client.ask("place", sample=first["sample"], width=first["width"])
    shown = place["distributions"]
    expected = [np.histogram(each[:, 2], shown["edges"])[0].tolist() for each in sums]
    assert (place["name"], list(shown["counts"].values())) == ("samples 55-79", expected)
    inside = client.ask("place", sample=70)["values"][1]["values"][0][1]
    assert inside == pytest.approx(values(wide)[0, 2])


def test_a_batterys_folder_leads_to_the_peak_of_a_specific_test(serve, leakgauge, rng):
    plaintexts, groups = rng.integers(0, 256, (2_000, 16), np.uint8), rng.integers(0, 2, 2_000)
    plaintexts[groups == 0] = 7
    samples, state = rng.normal(size=(2_000, 8)), aes.forwards(plaintexts, aes.round_keys(KEY), 5)
    samples[:, 6] += groups * ((state[:, 3] & 1) - 0.5)
    np.savez("set.npz", traces=samples, group=groups, plaintext=plaintexts)
    keys = "input.traces=set.npz", f"input.key={'00' * 16}", "input.samples=2:"
    evaluate(load_config("tvla", keys), "out")
    client = serve("out")
    assert [each["sample"] for each in client.ask("overview")["evidence"]] == [6]
    [crossing] = [
        each
        for each in all_panels(client)
        if "TVLA" in each["title"] and values(each).max() > each["thresholds"][0]
    ]
    assert crossing["curves"][0]["x"][values(crossing).argmax()] == 6
    assert "--groups add-key@5:3/bit:0" in crossing["caption"]


def test_a_result_is_not_shown_over_fewer_traces_than_it_had(serve, leaky, leakgauge):
    leaky("a1.h5"), leaky("a2.h5")
    assert leakgauge("ttest", "a?.h5", "--samples", ":9", "-o", "out").status == 0
    assert serve("out").ask("overview")["traces"]
    Path("a2.h5").unlink()
    assert serve("out").ask("overview")["traces"] is None
    assert "800" in serve("a1.h5", results=Path("out")).ask("overview")["notes"][0]


def test_two_sets_offer_no_pattern_and_name_each_trace_in_its_own_set(serve, rng):
    for name in "ab":
        np.save(name, rng.normal(size=(30, 20)))
    client = serve("a.npy", against=["b.npy"], range="10:")
    assert [each["name"] for each in client.ask("commands", start=0, stop=9)["uses"]] == ["ttest"]
    (curve,) = client.panels(trace=[23])["Traces"]["curves"]
    assert np.allclose(curve["y"], np.load("b.npy")[13]) and "13" in curve["name"]


def test_a_set_without_groups_is_offered_a_window_but_no_t_test(serve):
    np.save("a.npy", np.eye(30))
    test, align, _ = serve("a.npy").ask("commands", start=0, stop=9)["uses"]
    assert (test["flags"], test["command"]) == ("--samples 0:9", None) and align["command"]


def test_a_strangers_folder_has_nothing_opened_that_its_record_does_not_list(
    serve, leaky, leakgauge, monkeypatch
):
    leaky()
    assert leakgauge("ttest", "leaky.h5", "--samples", ":9", "-o", "out").status == 0
    Path("private").mkdir()
    np.save("private/mine.npy", np.zeros((400, 9)))
    record = json.loads(Path("out/record.json").read_text())
    monkeypatch.setattr(TraceFiles, "open", lambda _: pytest.fail("something was opened"))
    for named in (
        {"traces": "private/mine.npy"},
        {"traces": "private"},
        {"traces": "**/*.npy"},
        {"traces": "//host.invalid/share/a.h5"},
        {"against": ["private/mine.npy"]},
        {"groups": "private/mine.npy=0,1"},
        {"columns": {"key": "private/mine.npy:part"}},
    ):
        Path("out/record.json").write_text(json.dumps(record | {"input": record["input"] | named}))
        assert serve("out").ask("overview")["traces"] is None

    with h5py.File("out/ttest.h5", "a") as file:
        del file["t"]
        file.create_dataset("t", (4, 9), "u1", external=[("private/mine.npy", 0, 36)])
    leakgauge("view", "out").refused("ttest.h5")


def test_without_the_token_nothing_is_served(serve, leaky):
    leaky()
    with httpx.Client(base_url=serve("leaky.h5").url, trust_env=False, timeout=120) as stranger:
        replies = [stranger.get(path) for path in ("", "plotly.js", "api/overview", "api/place")]
    assert {(each.status_code, each.content) for each in replies} == {(401, b"")}


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize("name", ["a; touch b $(touch c) `touch d`'\".h5", "--force.h5"])
def test_a_shell_takes_a_copied_command_as_it_was_meant(name, serve, leaky):
    leaky(name)
    uses = serve(name, skip=["3"], samples="5:").ask("commands", start=10, stop=90, trace=2)["uses"]
    echo = "leakgauge() { printf '%s\\n' \"$@\"; }; "
    words = subprocess.check_output(["sh", "-c", echo + uses[0]["command"]], text=True).splitlines()
    assert Path(words.pop(1)).samefile(name) and words == [
        "ttest",
        "--skip",
        "3",
        "--samples",
        "10:90",
    ]
    assert not uses[0]["command"].split()[2].startswith("-") and os.listdir() == [name]  # noqa: PTH208


def test_a_name_that_no_quotes_make_safe_is_left_out():
    assert {quoted(name) for name in ("a\nb", "a\x1b[201~", "a\udcff", "a\u202eb")} == {PLACEHOLDER}
    hostile = ("a&b", "%a%", "$a", 'a"b', "a`b", "a\u201db", "a\\")
    assert {quoted(name, windows=True) for name in hostile} == {PLACEHOLDER}
    assert [quoted(word, windows=True) for word in ("leakgauge", "-o", "a,b")] == [
        *("leakgauge", "-o", '"a,b"')
    ]
    assert quoted(r"C:\my runs\a.h5", windows=True) == r'"C:\my runs\a.h5"'


@pytest.mark.slow
def test_an_emulations_peak_names_its_instruction_and_shows_its_saved_traces(serve, leakgauge):
    words = "example-chi-flawed", "--count", 2_000, "-o", "out", "--save", "saved.h5", "--json"
    culprit = leakgauge("emulate", *words).json["culprits"][0]
    place = serve("out").ask("place", sample=culprit["sample"])
    assert (
        culprit["instruction"] in place["instruction"] and culprit["source"] in place["instruction"]
    )
    assert np.sum(list(place["distributions"]["counts"].values())) == 2_000


@pytest.mark.slow
def test_an_evaluation_shows_its_traces_as_they_were_aligned(serve):
    found = evaluate(load_config("jitter", ["campaign.traces=3000", "profile=unset"]), "out")
    panels = serve("out").panels(trace=[3])
    assert np.allclose(values(panels["t"]), found.ttest.t, atol=1e-4)
    aligned = found.traces.scale.volts(found.traces.read(slice(3, 4)).samples)
    assert np.allclose(values(panels["Traces"]), aligned)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs Ctrl-C as a signal")
def test_the_command_serves_on_loopback_until_ctrl_c(leaky, tmp_path):
    leaky()
    command = [sys.executable, "-m", "leakgauge.cli", "view", tmp_path / "leaky.h5", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            served = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")
            assert served["url"].startswith("http://127.0.0.1:")
            login = {"auth": ("", served["token"]), "trust_env": False, "timeout": 120}
            assert httpx.get(f"{served['url']}api/progress", **login).json()["errors"] == []
        finally:
            server.send_signal(2)
    assert server.returncode == 130

"""How `evaluate` joins the t-test, the certification and the bound."""

from dataclasses import replace

import numpy as np
import pytest

from leakgauge.analysis import bound
from leakgauge.analysis.bounds.masking import Operations
from leakgauge.ciphers import aes, present
from leakgauge.errors import InputError, Notice
from leakgauge.evaluation import evaluate, load_config, workflow
from leakgauge.firmware import registry
from leakgauge.traces import write_store

COUNT = 30_000
# Enough for a leak at order 4, and for a profile with an SNR of 0.01.
FEW = 10_000


@pytest.fixture
def evaluated(tmp_path, rng, monkeypatch):
    """Evaluate a bit that leaks at `order`, in a target that claims `shares`."""

    def run(order, shares, *settings, noise=None, report=False, description=""):
        bits = rng.integers(0, 2, (FEW, order or 1), dtype=np.uint8)
        group = bits.sum(axis=1, dtype=np.uint8) % 2
        leak = bits.sum(axis=1, keepdims=True) * bool(order) + rng.normal(0, 0.3, (FEW, 1))
        target = {"shares": shares, "description": description}
        with write_store(tmp_path / "on.h5", provenance={"target": target}) as append:
            append(leak, {"group": group})
        noise = rng.normal(0, 5, (FEW, 1)) if noise is None else noise
        with write_store(tmp_path / "off.h5") as append:
            append(bits[:, :1] + noise, {"bit": bits[:, 0]})
        (tmp_path / "a.toml").write_text(
            "[input]\ntraces = 'on.h5'\n[profile]\nvariable = 'bit:0'\ninput.traces = 'off.h5'\n"
            "[ttest]\ntests = 'samples'\n"
        )
        if not report:
            monkeypatch.setattr(workflow, "write_report", lambda *_, **__: None)
        return evaluate(load_config(tmp_path / "a.toml", settings), tmp_path / "out")

    return run


def codes(findings):
    return [notice.code for notice in findings.warnings]


@pytest.mark.parametrize(
    ("order", "shares", "settings", "expected"),
    [
        pytest.param(
            4, 4, ["bound.shares=8"], {"measured": 7, "halved": 3}, marks=pytest.mark.slow
        ),
        (3, 4, ["bound.shares=8"], {"measured": 4, "halved": 3}),
        pytest.param(
            2, 4, ["bound.shares=8"], {"measured": 2, "halved": 3}, marks=pytest.mark.slow
        ),
        (1, 4, ["bound.shares=32"], {"measured": 0, "halved": 15}),
        (3, 4, ["bound.security_order=3"], {"measured": 2, "configured": 3}),
        pytest.param(
            2,
            2,
            ["bound.shares=9", "bound.order_reduction=3"],
            {"measured": 8, "configured": 2},
            marks=pytest.mark.slow,
        ),
        (None, 4, [], {"ideal": 3, "halved": 1}),
        (1, 1, ["bound.shares=8"], {"ideal": 7, "halved": 3}),
        (2, None, [], {"measured": 1, "halved": 3}),
        pytest.param(
            2,
            None,
            ["bound.tested_shares=2", "bound.shares=8"],
            {"measured": 7, "halved": 3},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_order_that_leaked_limits_the_bound(order, shares, settings, expected, evaluated):
    findings = evaluated(order, shares, *settings)
    result = findings.to_json()["bound"]
    assert findings.ttest.leak_order == order
    assert {case["name"]: case["security_order"] for case in result["cases"]} == expected
    assert result["security_order"] == result["exact"]["security_order"] == min(expected.values())
    assert ("tested_shares_unknown" in codes(findings)) == (shares is None and not settings)
    assert "model_rejected" not in codes(findings)
    assert not (order and shares and order < shares) or "order_reduced" in codes(findings)


def test_the_bound_leads_and_the_estimates_stand_beside_it(evaluated):
    settings = "shares=8", "security_order=5", "layout=separate", "success=0.8", "cipher=fantomas"
    findings = evaluated(2, 2, *(f"bound.{each}" for each in settings))
    result, same = findings.to_json()["bound"], {"shares": 8, "security_order": 5}
    expected = bound(result["snr"], layout="separate", success=0.8, cipher="fantomas", **same)
    assert result["log2_traces"] == expected.log2_traces
    assert result["lowest"]["log2_traces"] == min(result["log2_traces"].values()) > 0
    assert result["power"] == bound(findings.snr, method="power", **same).to_json()
    assert result["exact"]["snr"] < result["snr"]
    assert [str(findings).count(word) for word in ("at least", "SNR", "2^")] == [1, 1, 0]


@pytest.mark.parametrize("name", ["neon-aes-4", "m4-fantomas-32"])
def test_our_own_firmware_is_bounded_with_its_own_counts(name, evaluated):
    cipher = registry.program(name, "paper").cipher
    findings = evaluated(None, cipher.shares, description=f"emulated {cipher.title}, noise 1")
    assert findings.bound.operations.counts == Operations.parse(None, cipher.operations).counts
    # The products of the paper's AES circuit, and of the Fantomas S-box.
    products = sum(row[2] for row in findings.bound.operations.counts)
    assert (findings.bound.lead, products) == ("horizontal", 32 if "aes" in name else 11)


@pytest.mark.usefixtures("unplotted")
def test_known_shares_are_bounded_with_the_name_of_their_own_cipher(tmp_path, rng):
    text, masks = rng.integers(0, 256, (2_000, 8), np.uint8), rng.integers(0, 16, 2_000, np.uint8)
    share = present.first_round_sbox(text, bytes(10))[:, 0] ^ masks
    columns = {"plaintext": text, "masks": masks, "group": rng.integers(0, 2, 2_000, np.uint8)}
    with write_store(tmp_path / "a.h5") as append:
        append(rng.normal(np.c_[share & 1, masks & 1]), columns)
    settings = [
        f"input.traces={tmp_path / 'a.h5'}",
        f"input.key={'00' * 10}",
        "ttest.tests=samples",
    ]
    settings += [
        "profile.variable=present.sbox:0",
        "profile.masks=['masks:0']",
        "profile.attack=false",
    ]
    found = evaluate(load_config("files", settings), tmp_path / "out")
    assert "PRESENT" in found.to_json()["bound"]["operations"]
    assert found.bound.operations.counts == Operations.parse("aes", None).counts


def test_a_profile_that_names_too_few_of_its_targets_masks_is_refused(tmp_path, rng):
    columns = {
        "plaintext": rng.integers(0, 256, (100, 16), np.uint8),
        "masks": rng.integers(0, 256, (100, 32), np.uint8),
        "group": rng.integers(0, 2, 100, np.uint8),
    }
    with write_store(tmp_path / "a.h5", provenance={"target": {"shares": 3}}) as append:
        append(rng.normal(size=(100, 2)), columns)
    settings = f"input.traces={tmp_path / 'a.h5'}", f"input.key={'00' * 16}"
    config = load_config(
        "files", [*settings, "profile.masks=['masks:0']", "bound.security_order=2"]
    )
    with pytest.raises(InputError, match=r"profile\.masks"):
        evaluate(config, tmp_path / "out")


def test_a_skew_that_the_t_test_did_not_look_for_lowers_the_order(evaluated):
    settings = "ttest.orders=1-2", "bound.security_order=3", "certify.families=['gaussian']"
    assert evaluated(3, 4, *settings).bound.security_order == 2


@pytest.mark.usefixtures("unplotted")
def test_noise_that_is_not_gaussian_flags_the_bound_in_the_report(evaluated, rng, tmp_path):
    noise = rng.exponential(3, (FEW, 1))
    findings = evaluated(2, 2, noise=noise, report=True)
    assert findings.to_json()["bound"]["model_rejected"]
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    # The variance of all the noise would give an SNR of 0.028.
    assert findings.bound.snr > 0.25
    assumptions = page.partition("<h2>Assumptions")[2]
    assert "In doubt: Certification rejects Gaussian noise" in assumptions
    assert "leak independently" in assumptions


@pytest.mark.usefixtures("unplotted")
def test_the_report_says_what_a_target_needs(evaluated, tmp_path):
    found = evaluated(2, 2, "bound.target_bits=8", "bound.operations=1:1:0", report=True)
    assert found.bound.needs.each["ideal"].shares == 2
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "What 2<sup>8</sup> traces take, by the bound" in page


@pytest.mark.parametrize(
    ("order", "shares", "flagged"),
    [(3, 4, True), (3, 3, False), pytest.param(4, 4, False, marks=pytest.mark.slow)],
)
def test_a_skew_flags_the_bound_only_below_the_share_count(order, shares, flagged, evaluated):
    findings = evaluated(order, shares, "certify.families=['gaussian']")
    assert (findings.certification.rejected_moments[0], findings.pearson) == (order, None)
    assert ("model_rejected" in codes(findings)) == flagged
    assert f"leaves security order {order - 1}, but transitions can halve" in str(findings)


def test_a_few_far_off_traces_do_not_pass_for_noise(leakgauge, rng):
    bits = rng.integers(0, 2, COUNT, dtype=np.uint8)
    noise = rng.normal(0, np.where(rng.random(COUNT) < 0.01, 10, 0.5))
    np.save("t.npy", (bits + noise)[:, None])
    np.save("v.npy", bits)
    for method in ("exact", "power"):
        words = f"t.npy --column v=v.npy --variable v:0 --model bit:0 --method {method}"
        result = leakgauge("bound", *words.split(), "--shares", 4, "--json").json
        # The variance of all the noise would give an SNR of 0.2.
        assert result["snr"] == pytest.approx(1, rel=0.2)
        # One held-out trace in an empty bin makes the PI minus infinity, and must not stop that.
        assert {"model_rejected", "outside_support"} <= {
            each["code"] for each in result["warnings"]
        }


@pytest.mark.parametrize(
    ("weights", "missed"),
    [
        ([1] * 8, True),
        pytest.param([0.3, 0, 0, 1], True, marks=pytest.mark.slow),
        ([1, 0, 0, 0.1], False),
    ],
)
def test_a_named_bit_does_not_hide_behind_the_bytes_others(weights, missed, leakgauge, rng):
    values = rng.integers(0, 256, COUNT, dtype=np.uint8)
    bits = np.unpackbits(values[:, None], axis=1, count=len(weights), bitorder="little")
    np.save("t.npy", (bits @ weights + rng.normal(0, 1, COUNT))[:, None])
    np.save("v.npy", values)
    words = "bound t.npy --column v=v.npy --variable v:0 --model bit:0 --shares 8 --json"
    warnings = leakgauge(*words.split(), "--method", "power").json["warnings"]
    assert ("model_misses_leak" in [warning["code"] for warning in warnings]) == missed
    exact = leakgauge(*words.split(), "--method", "exact").json
    assert exact["snr"] == pytest.approx(0.25, rel=0.15)
    assert 0.25 < leakgauge(*words.split()).json["snr"] < 0.29


def test_a_fault_of_the_profile_alone_is_no_caveat_of_the_pass(evaluated):
    findings = evaluated(None, 4)
    clipping = [Notice("clipping", "It clips.")]
    profile = replace(findings.snr, subject=findings.snr.subject.warned(clipping))
    assert "clipping" in codes(doubted := findings.with_results(snr=profile))
    assert doubted.caveats == ()
    assert findings.with_results(ttest=findings.ttest.warned(clipping)).caveats == ("clipping",)


def test_the_lowest_possible_figure_reads_as_one_measurement(evaluated, rng):
    findings = evaluated(2, 2, noise=rng.normal(0, 0.3, (FEW, 1)))
    assert findings.sentences[-2].startswith("Nothing is guaranteed for 2 shares: the bound is 1 ")
    assert "2^0.00" not in str(findings) + str(findings.bound)


def test_a_description_does_not_earn_the_benchs_single_sharing(evaluated):
    assert evaluated(None, 4, description="modelled on a smart card").bound.lead == "horizontal"


def test_a_first_order_leak_through_the_masks_is_not_taken_for_a_shares_snr(leakgauge, rng):
    plaintext = rng.integers(0, 256, (5_000, 16), dtype=np.uint8)
    leak = (aes.SBOX[plaintext[:, :1]] & 1) + rng.normal(size=(5_000, 1))
    for masks in ("on", "off"):
        provenance = {"target": {"shares": 4}, "masks": masks}
        with write_store(f"{masks}.h5", provenance=provenance) as append:
            append(leak, {"plaintext": plaintext, "key": np.zeros_like(plaintext)})
        words = f"bound {masks}.h5 --variable sbox:0 --model bit:0 --shares 4 --json"
        assert (leakgauge(*words.split()).json["log2_traces"] is None) == (masks == "on")


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "model"), [(0.5, "bit:0"), (2, "weight")])
def test_the_benchs_exact_bound_is_within_a_bit_of_the_planted_noises(
    noise, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(workflow, "write_report", lambda *_, **__: None)
    settings = [f"virtual.noise={noise}", f"profile.model={model}", "campaign.traces=500"]
    first_sbox = "scope.seconds_per_division=2e-9", "scope.trigger_delay=-46e-9"
    config = load_config("demo", [*settings, *first_sbox, "bound.shares=8"])
    for case in evaluate(config, tmp_path).assessment.cases:
        planted = bound(
            0.25 / noise**2, shares=8, method="exact", security_order=case.security_order
        )
        assert case.bounds["exact"].log2_traces == pytest.approx(planted.log2_traces, abs=1)
        # The modelled bench leaks each sharing once.
        assert 1 < case.bound.snr / planted.snr < 1.25
        assert case.bound.log2_traces["horizontal"] == case.bound.log2_traces["reduced"]

import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.analysis import bound
from leakgauge.errors import InputError
from leakgauge.evaluation.config.loading import validated
from leakgauge.evaluation.config.schema import HighOrderConfig
from leakgauge.evaluation.high_order.findings import HighOrder, evaluate_high_order
from leakgauge.evaluation.high_order.steps import GadgetCheck, check_gadgets, reduced_order
from leakgauge.evaluation.report import FILES
from leakgauge.firmware.schemes import m4_ciphers
from leakgauge.firmware.schemes import m4_ciphers as generator
from leakgauge.firmware.schemes.m4_ciphers import firmware_gadgets
from leakgauge.masking import parallel_refresh, verify

SMALL = HighOrderConfig(
    cipher="fantomas",
    verified_shares=[2, 4],
    reduced_shares=[4],
    random_bits=[],
    traces=4_000,
    profile_traces=40_000,
)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        return evaluate_high_order(SMALL, tmp_path_factory.mktemp("m4"), overwrite=False)


@pytest.fixture
def leaking(found):
    """Make tests that leak first at given orders, each from (live shares, order or None)."""

    def make(shares, order):
        z = np.zeros_like(found.ttest.t)
        if order:
            z[order - 1, 0] = 50
        tested = replace(found.ttest, scores=(replace(found.ttest.scores[0], z=z),))
        return replace(found.detections[0], shares=shares, ttest=tested)

    return lambda *pairs: tuple(make(*pair) for pair in pairs)


def codes(findings):
    return [each.code for each in findings.warnings]


def test_coupling_halves_the_order_and_the_bounds_follow(found):
    saved = json.loads((found.folder / "results.json").read_text("utf-8"))
    own = saved["high_order"]
    orders = {each["leakage"]: each["leak_order"] for each in own["detections"]}
    assert orders == {"weight": 4, "coupling": 2}
    assert (own["verdict"], own["order_reduction"], own["security_order"]) == ("leak", 2, 15)
    assert (saved["ttest"]["leak_order"], saved["bound"]["security_order"]) == (2, 15)
    assert saved["bound"]["log2_traces"] == own["bounds"][2]["log2_traces"]
    assert (own["fano"]["security_order"], own["fano"]["lead"]) == (15, "horizontal")
    assert own["fano"]["snr"] > 0.05 / 32
    assert own["fano"]["log2_traces"]["reduced"] < saved["bound"]["log2_traces"]["one_tuple"]
    assert codes(found) == ["order_reduced"]


def test_regression_on_the_emulated_code_finds_equal_weights_and_the_papers_snr(found):
    fit = found.regression
    assert (fit.n_bits, fit.snr) == (32, pytest.approx(0.05, rel=0.1))
    assert np.abs((fit.coefficients - 1) / fit.standard_errors).max() < 4


def test_the_bounds_are_those_of_the_command_for_our_counts_and_the_papers(found):
    counts = {
        "code": {"operations": m4_ciphers.generate("m4-fantomas-32", "paper").operations},
        "paper": {"cipher": "fantomas"},
    }
    cases = [(order, name) for order in (31, 15) for name in counts]
    for case, (order, name) in zip(found.cases, cases, strict=True):
        settings = {"shares": 32, "method": "exact", "security_order": order, **counts[name]}
        expected = bound(found.regression.snr / 32, **settings).log2_traces
        assert case.to_json() == {"counts": name, "security_order": order, "log2_traces": expected}
    # 10% of SNR is 4.4 bits at 32 shares. The word's SNR taken for a share's would give 44.
    assert found.cases[1].bound.log2_traces["one_tuple"] == pytest.approx(182.96, abs=4.5)


def test_the_report_has_three_steps_and_says_what_it_cannot_show(found):
    page = (found.folder / "report.html").read_text("utf-8")
    said = "conjecture", "Gao, Marshall", "are emulated", "order drops under coupling", "not SNI"
    assert [each for each in said if each not in page or each not in str(found)] == []
    shown = "Step 1:", "Step 2:", "Step 3:", "Table 3", "no security level", "2, drops"
    assert [each for each in shown if each not in page] == []
    assert page.count("<img") == 6
    assert {each.relative_to(found.folder).as_posix() for each in found.folder.rglob("*.*")} <= set(
        FILES
    )
    repeat = tomllib.loads((found.folder / "repeat.toml").read_text("utf-8"))
    assert HighOrderConfig(**repeat["high_order"]) == SMALL


def test_a_report_is_not_overwritten_unasked(found):
    with pytest.raises(InputError, match=r"report\.html"):
        evaluate_high_order(SMALL, found.folder, overwrite=False)


@pytest.mark.parametrize(
    ("pairs", "verdict", "order"),
    [
        ([(2, 2), (4, 4)], "not_detected", 15),
        ([(2, 2), (4, 3)], "leak", 15),
        ([(2, 1), (4, 2)], "leak", 15),
        ([(2, 1), (4, 1), (4, 4)], "leak", 0),
        ([(2, 1)], "leak", 0),
        ([(2, 1), (4, None)], "leak", 0),
        ([(2, 2), (4, None)], "inconclusive", None),
        ([(2, 4)], "inconclusive", None),
    ],
)
def test_the_verdict_and_the_order_follow_from_what_was_found(
    found, leaking, pairs, verdict, order
):
    other = replace(found, detections=leaking(*pairs))
    assert (other.verdict, other.security_order) == (verdict, order)
    missed = any(first is None or first > shares for shares, first in pairs)
    assert ("order_not_reached" in codes(other)) == missed
    assert ("no security order" if order is None else f"security order {order}.") in str(other)


def test_a_model_that_shows_nothing_of_4_shares_borrows_no_factor_from_another(leaking):
    *coupled, plain = leaking((2, 1), (4, None), (4, 4))
    assert reduced_order([*(replace(each, leakage="coupling") for each in coupled), plain])[0] == 0


def test_an_insecure_gadget_fails_the_evaluation(found, leaking):
    verdict = verify(parallel_refresh(5), "sni")
    weak = GadgetCheck("refresh", 5, "sni", True, verdict, str(verdict))
    other = replace(found, detections=leaking((4, 4)), checks=(weak,))
    assert (other.verdict, other.security_order) == ("leak", None)
    assert "refresh with 5 shares is not SNI" in other.sentences[0]
    assert "refresh is SNI" not in other.sentences[0]


@pytest.mark.parametrize(("traces", "noise", "significant"), [(200, 1e3, False), (2_000, 1, True)])
def test_a_test_too_small_to_clear_the_lower_orders_earns_no_order_and_no_bound(
    traces, noise, significant, tmp_path, unplotted, monkeypatch
):
    monkeypatch.setattr(HighOrder, "plots", lambda _: {})
    changes = {
        "leakage": ["weight"],
        "traces": 100,
        "profile_traces": traces,
        "profile_noise": noise,
    }
    weak = evaluate_high_order(SMALL.model_copy(update=changes), tmp_path, overwrite=False)
    assert (weak.verdict, weak.security_order, weak.bound, weak.cases) == (
        "inconclusive",
        None,
        None,
        (),
    )
    assert weak.regression.significant == significant
    assert {"few_traces", *["regression_not_significant"] * (not significant)} <= set(codes(weak))
    assert "there is no bound" in (tmp_path / "report.html").read_text("utf-8")


def test_the_and_is_ni_but_from_4_shares_not_sni(found):
    assert [each.secure for each in found.checks] == [True, True, True, True, True, False]
    assert found.checks[-1].secure is False
    assert found.checks[-1].to_json()["witness"]["probes"]


@pytest.mark.parametrize("shares", m4_ciphers.SHARES)
def test_the_gadgets_verified_are_those_that_the_firmware_is_made_of(shares, monkeypatch):
    used, macros = {}, generator._macros
    monkeypatch.setattr(
        generator, "_macros", lambda own, *a, **k: used.update(own) or macros(own, *a, **k)
    )
    m4_ciphers.generate("m4-fantomas-32", "paper", shares=shares)
    assert used == firmware_gadgets(shares)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"cipher": "present"}, "'aes' or 'fantomas'"),
        ({"leakage": ["glitch"]}, "no leakage model 'glitch'"),
        ({"reduced_shares": [8]}, "2 or 4"),
        ({"reduced_shares": []}, "at least 1"),
        ({"profile_noise": 0}, "profile_noise"),
        ({"alpha": 2}, "alpha"),
    ],
)
def test_a_wrong_setting_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        validated(HighOrderConfig, table, "mine.toml", "")


@pytest.mark.slow
def test_32_shares_are_never_reported_as_verified():
    assert [each.secure for each in check_gadgets([32]) if each.claimed] == [None, None]


@pytest.mark.slow
def test_every_reduced_version_keeps_its_order_until_bits_couple(tmp_path, undrawn):
    """The manual's page on the paper runs the AES."""
    config = HighOrderConfig(cipher="fantomas", verified_shares=[2], seed=1)
    whole = evaluate_high_order(config, tmp_path, overwrite=False)
    assert [each.ttest.leak_order for each in whole.detections] == [2, 4, 2, 4, 1, 2, 1, 2]
    assert whole.regression.snr == pytest.approx(0.05, rel=0.1)
    assert [each.bound.security_order for each in whole.cases] == [31, 31, 15, 15]

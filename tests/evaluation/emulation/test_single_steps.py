"""The tests that share one replay, held to those that read each set by itself."""

import numpy as np
import pytest

from leakgauge.analysis.runner import run, running
from leakgauge.errors import InputError
from leakgauge.evaluation import emulate
from leakgauge.evaluation.emulation import single_steps, workflow
from leakgauge.evaluation.emulation.side_by_side import SideBySide, summed

SPEC = """sources = ["f.S"]
function = "f"
argument = [{ role = "output", shares = 2 }, { role = "secret", shares = 2 }]
random = [{ function = "draw", returns = 4 }]
"""
HEAD = """.syntax unified; .global f; .thumb_func
f: push {r4-r8, lr}; mov r4, r0; mov r5, r1; bl draw; mov r0, r4; mov r1, r5
ldr r6, [r1]; str r6, [r0]; ldr r7, [r1, #4]; str r7, [r0, #4]
"""
# Samples of one, two and many values, one that is nearly always 0, and a leak.
LEVELS = "and r4, r6, #1; uxtb r5, r7; lsr r8, r6, #23; clz r8, r8; lsr r8, #5; eor r5, r6, r7"
PARTING = "1: bl draw; and r0, #3; cmp r0, #0; beq 1b; cmp r0, #1; bne 2f; mov r4, r7; 2:"
# It takes more room than the interpreter has at first, which then starts again.
STORES = "mov r4, #300; mov r5, sp; 3: str r6, [r5, #-8]!; subs r4, #1; bne 3b"


@pytest.fixture
def gate(tmp_path):
    def test(code, **settings):
        (tmp_path / "f.S").write_text(f"{HEAD}{code}\npop {{r4-r8, pc}}\n")
        (tmp_path / "f.toml").write_text(SPEC)
        return emulate(tmp_path / "f.toml", count=1500, **settings)

    return test


@pytest.mark.parametrize(
    ("code", "samples"),
    [
        pytest.param(f"{LEVELS}; {STORES}", slice(None), marks=pytest.mark.slow),
        pytest.param(f"{PARTING}; {LEVELS}", slice(None), marks=pytest.mark.slow),
        (f"{PARTING}; {LEVELS}", slice(9, 70)),
    ],
)
def test_each_set_has_the_result_that_it_has_alone(code, samples, gate, monkeypatch):
    compared = []

    def compare(sets, apart, window, width, statistics):
        found = single_steps.results_of(sets, apart, window, width, statistics)
        for traces, own in zip(sets, found, strict=True):
            values = traces.read(samples=window).samples
            assert bool(own) == bool((values != values[0]).any())
            for ours, alone in zip(
                own, own and run(summed(traces, window, 1), statistics), strict=True
            ):
                for name in ("t", "t_calibrated", "means", "n_traces", "n_constant"):
                    assert getattr(ours, name) == pytest.approx(getattr(alone, name), 1e-4, 1e-4)
                assert ours.curve.max_abs_t == pytest.approx(alone.curve.max_abs_t, 1e-4, 1e-4)
                assert ours.subject.axis == alone.subject.axis
                compared.append(ours)
        own = [each for each in sets if each.fixed == sets[0].fixed]
        alone = np.hstack([summed(each, window, 3).read().samples for each in own])
        assert np.array_equal(SideBySide(apart, own, window, 3).read().samples, alone)
        return found

    monkeypatch.setattr(workflow, "results_of", compare)
    gate(code, samples=samples, fixed=["zeros", "ones"])
    assert len(compared) >= 12


def test_a_checkpoint_serves_the_same_code_and_no_other(gate, tmp_path):
    def saved(code):
        with running(checkpoint=tmp_path / "saved.h5"):
            return gate(code, leakage="weight", fixed="zeros").ttest

    first, again = saved("eor r5, r6, r7"), saved("eor r5, r6, r7")
    assert np.array_equal(first.t, again.t)
    assert np.array_equal(first.curve.max_abs_t, again.curve.max_abs_t)
    with pytest.raises(InputError):
        saved("eor r5, r6, r6")


def test_a_checkpoint_of_sound_code_does_not_pass_a_flaw_that_few_traces_reach(gate, tmp_path):
    # Both shares are kept in one trace of 2,048, and are otherwise 0.
    rarely = "bl draw; lsr r4, r0, #21; sub r4, #1; asr r4, #31; and r5, r6, r4; and r8, r7, r4"

    def saved(last):
        with running(checkpoint=tmp_path / "saved.h5"):
            return gate(f"{rarely}; {last}", leakage="weight", fixed="zeros", together=False)

    assert saved("eor r5, r8, r8").passed
    with pytest.raises(InputError):
        saved("eor r5, r5, r8")

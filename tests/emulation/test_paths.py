import functools
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

from leakgauge.emulation.arch.leakage import MODELS
from leakgauge.emulation.calling.arguments import Argument
from leakgauge.emulation.calling.calls import Call, Replay
from leakgauge.emulation.leakage_traces import EmulatedTraces, TimedTraces
from leakgauge.emulation.random_paths import RandomPaths
from leakgauge.emulation.recorder import recording
from leakgauge.emulation.recorder.peripherals import Peripheral
from leakgauge.emulation.recorder.recording import RandomStandIn
from leakgauge.emulation.replay.interpreter import STAYED
from leakgauge.firmware.toolchain import cpu_named

SOURCE = Path(__file__).with_name("sampling.c").read_text()
SHAPES = (
    "each_coefficient", "in_a_function", "from_a_buffer", "either_way", "nonzero", "conditionally",
    "recursively",
)  # fmt: skip
SHARES = Argument("a", "secret", 2, 6, 2, 3329)
ROWS = slice(0, 200)


@pytest.fixture(scope="module")
def followed(compiled):
    @functools.cache
    def image(cpu, level, source):
        flags = [level, f"-DFROM_{source.upper()}", "-Wl,--no-gc-sections"]
        return compiled(SOURCE, ".c", SHAPES[0], cpu=cpu_named(cpu), flags=flags)

    @functools.cache
    def paths(shape, cpu, level, source, kept):
        call = Call(
            image(cpu, level, source),
            shape,
            (SHARES, Argument("pool", "random", 4, 64)),
            stand_ins=(RandomStandIn("random_word"), RandomStandIn("random_bytes", None)),
            kept=kept,
            peripherals=(Peripheral(0x5006_0808, 4, "random", 2**32 - 1),),
        )
        return RandomPaths(Replay(call, MODELS, 3), ROWS.stop, masks=True, diverges=True)

    def follow(shape, cpu="cortex-m4", level="-O2", source="generator", kept=None, anew=False):
        return (paths.__wrapped__ if anew else paths)(shape, cpu, level, source, kept)

    return follow


def builds():
    every = [("cortex-m4", "-O2", "generator"), ("rv32imc", "-O2", "generator")]
    for cpu in ("cortex-m4", "cortex-a8", "rv32imc"):
        every += [(cpu, "-O0", "generator"), (cpu, "-O2", "device"), (cpu, "-Os", "argument")]
    for build, shape in itertools.product(every, SHAPES):
        is_quick = build == every[0] and shape in ("from_a_buffer", "either_way")
        yield pytest.param(shape, *build, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("shape", "cpu", "level", "source"), list(builds()))
def test_each_trace_runs_and_leaks_as_it_does_alone_in_unicorn(
    shape, cpu, level, source, followed, monkeypatch
):
    paths, seen = followed(shape, cpu, level, source), []
    replay, visit = paths.replay.holding("secret"), recording._Recorder.visit
    n_core, window = replay.recording.architecture.n_core, slice(0, replay.program.n_steps)

    def note(recorder, address):
        seen.append((address, [recorder._machine.read(each) for each in range(n_core)]))
        visit(recorder, address)

    monkeypatch.setattr(recording._Recorder, "visit", note)
    done = replay.run({}, ROWS, window, history=True)
    assert (done.left == STAYED).all()
    lengths = (done.samples >= 0).sum(axis=1)
    for row in {*np.unique(lengths, return_index=True)[1][[0, 1, -1]].tolist(), 77, 199}:
        seen.clear()
        alone, steps = replay.recorded(row), np.flatnonzero(done.samples[row] >= 0)
        assert replay.recording.addresses[steps].tolist() == alone.addresses.tolist()
        # Unicorn leaves out what an IT block skips.
        remaining = iter(enumerate(alone.addresses.tolist()[1:]))
        for address, registers in seen[1:]:
            before = next(at for at, each in remaining if each == address)
            assert done.history[steps[before], :n_core, row].tolist() == registers
        straight = replay.along(alone).run({}, slice(row, row + 1), slice(0, len(steps)))
        assert np.array_equal(done.samples[row, steps], straight.samples[0])

    values = paths.replay.random(ROWS)
    (result,) = paths.replay.run(values, ROWS, slice(0, 0), outputs=[SHARES]).outputs
    assert np.array_equal(result, values["a"])


@pytest.mark.parametrize(
    ("shape", "level"),
    [
        pytest.param(*each, marks=() if each == ("in_a_function", "-O2") else pytest.mark.slow)
        for each in itertools.product(
            ("each_coefficient", "in_a_function", "nonzero"), ("-O2", "-Os")
        )
    ],
)
def test_all_traces_meet_again_for_each_coefficient(shape, level, followed):
    paths = followed(shape, level=level, kept=("a",))
    own = paths.replay.recording
    ran = paths.taken(ROWS, len(own.path)).samples >= 0
    stores = [step for step in range(len(own.path)) if own.instruction(step).name == "strh"]
    assert len(stores) == 2 * 2 * (6 + (shape == "in_a_function"))
    assert ran[:, [*stores, own.second_call]].all()
    assert not ran.all()


@pytest.mark.parametrize("kind", [EmulatedTraces, TimedTraces])
def test_traces_that_part_are_the_same_under_any_split(kind, followed, monkeypatch):
    def traces(anew=False):
        return kind(followed("from_a_buffer", anew=anew).replay, ROWS.stop, {"a": bytes(12)})

    whole = traces().read().samples
    monkeypatch.setenv("LEAKGAUGE_THREADS", "3")
    other = pickle.loads(pickle.dumps(traces(anew=True)))
    for rows, window in [(slice(7, 8), slice(None)), (slice(30, 190), slice(41, 203))]:
        assert np.array_equal(other.read(rows, window).samples, whole[rows, window])


def test_a_trace_that_is_elsewhere_has_the_usual_sample_of_the_step(followed):
    paths = followed("either_way")
    traces = EmulatedTraces(paths.replay, ROWS.stop, {"a": bytes(12)})
    samples, ran = traces.read().samples, paths.taken(ROWS, traces.n_samples).samples >= 0
    for step in np.flatnonzero(~ran.all(axis=0)):
        (idle,), own = set(samples[~ran[:, step], step]), samples[ran[:, step], step]
        assert abs(idle - own.mean()) <= 0.5 + own.std()

"""`check_scope` passes each of our drivers, and fails one with any mistake that it looks for."""

import re
import time
from dataclasses import replace

import numpy as np
import pytest

from leakgauge.acquisition import (
    Ability,
    CaptureConfig,
    ConformanceError,
    Hello,
    Segments,
    check_scope,
)
from leakgauge.acquisition.virtual import scope as virtual_scope
from leakgauge.acquisition.virtual.scope import VirtualScope
from leakgauge.errors import BenchError
from leakgauge.traces import Scale

from .modelled_program import waveform
from .modelled_scpi import FAMILIES, SCPI_SCOPES


class Wired:
    """A target that triggers the latest `Sound`."""

    hello = Hello("aes-128", 16, 16, 1, 0, 1, Ability(0), "")
    scope = None

    def __init__(self, config):
        pass

    def encrypt(self, request):
        Wired.scope.trigger(waveform(request.plaintexts[0].tobytes(), request.key.tobytes()))
        return request.plaintexts

    def close(self):
        pass


class Sound:
    """A noisy scope and its driver in one. Each subclass has one mistake."""

    def __init__(self, config):
        self.most, self.noise = config.options["most"], np.random.default_rng(1)
        self.rows, self.times, self.armed, self.last = [], [], False, None
        Wired.scope = self

    def trigger(self, trace):
        if self.armed:
            self.rows.append(trace + self.noise.normal(0, 0.3, len(trace)))
            self.times.append(time.perf_counter())
            self.armed = len(self.rows) < self.count

    def set_up(self):
        return {}

    def set_segments(self, count):
        self.count = min(count, self.most)
        return self.count

    def arm(self):
        self.rows, self.times, self.armed = [], [], True

    def has_finished(self):
        return not self.armed

    def read(self):
        if self.armed:
            raise BenchError("no trigger.")
        times = np.array(self.times) - self.times[0]
        return self.spoil(Segments(np.array(self.rows), Scale(), 8, (-9, 9), times))

    def spoil(self, segments):
        return segments

    def close(self):
        pass


class ReturnsThePreviousAcquisition(Sound):
    def spoil(self, segments):
        before, self.last = self.last or segments, segments
        return replace(segments, samples=before.samples)


class ReturnsThePreviousOnATimeOut(Sound):
    def read(self):
        self.last = self.last if self.armed else super().read()
        return self.last


class ReturnsTheFirstForEver(Sound):
    def spoil(self, segments):
        self.last = self.last or segments
        return replace(segments, samples=self.last.samples)


class ReversesItsSegments(Sound):
    def spoil(self, segments):
        return replace(segments, samples=segments.samples[::-1])


class DropsASegment(Sound):
    def spoil(self, segments):
        return replace(segments, samples=segments.samples[1:], trigger_times=None)


class StampsInMilliseconds(Sound):
    def spoil(self, segments):
        return replace(segments, trigger_times=1e3 * segments.trigger_times)


class StampsTooFew(Sound):
    def spoil(self, segments):
        return replace(segments, trigger_times=segments.trigger_times[1:])


class ChangesItsGain(Sound):
    def spoil(self, segments):
        return replace(segments, scale=Scale(gain=self.noise.random()))


class ReusesAReadOnlyBuffer(Sound):
    def spoil(self, segments):
        self.last = segments.samples if self.last is None else self.last
        self.last[:] = segments.samples
        return replace(segments, samples=np.broadcast_to(self.last, self.last.shape))


class ArmsLate(Sound):
    def trigger(self, trace):
        if self.last is self.rows:
            super().trigger(trace)
        self.last = self.rows


class FinishesEarly(Sound):
    def has_finished(self):
        return len(self.rows) >= self.count - 1


class ForgetsThatItFinished(Sound):
    def has_finished(self):
        is_news = not self.armed and self.last is not self.rows
        self.last = self.rows if is_news else self.last
        return is_news


class RecordsWhileUnarmed(Sound):
    def spoil(self, segments):
        self.rows, self.times, self.armed = [], [], True
        return segments

    def arm(self):
        self.armed = len(self.rows) < self.count


class KeepsAnUnreadAcquisition(Sound):
    def spoil(self, segments):
        self.rows = []
        return segments

    def arm(self):
        if len(self.rows) < self.count:
            super().arm()


class GoesOnWithAnUnfinishedOne(Sound):
    def arm(self):
        if not self.armed:
            super().arm()


class KeepsItsFirstCount(Sound):
    def set_segments(self, count):
        self.count = getattr(self, "count", count)
        return count


class SetsUpOtherwiseEachTime(Sound):
    def set_up(self):
        return {"since": str(time.perf_counter())}


def wired(kind, most):
    scope = {"driver": f"{__name__}:{kind.__name__}", "options": {"most": most}, "timeout": 0.01}
    return CaptureConfig(scope=scope, target={"driver": f"{__name__}:Wired"})


@pytest.mark.parametrize("most", [1, 3, 8])
def test_a_sound_driver_passes_in_spite_of_noise(most):
    check_scope(wired(Sound, most))


@pytest.mark.parametrize(
    ("kind", "most", "check"),
    [
        (ReturnsThePreviousAcquisition, 1, "order"),
        (ReturnsThePreviousAcquisition, 8, "order"),
        (ReturnsThePreviousOnATimeOut, 1, "missed_trigger"),
        (ReturnsThePreviousOnATimeOut, 8, "missed_trigger"),
        (ReturnsTheFirstForEver, 1, "order"),
        (ReversesItsSegments, 8, "order"),
        (DropsASegment, 8, "acquisition"),
        (StampsInMilliseconds, 8, "acquisition"),
        (StampsTooFew, 8, "acquisition"),
        (ChangesItsGain, 1, "acquisition"),
        (ReusesAReadOnlyBuffer, 8, "acquisition"),
        (ArmsLate, 8, "acquisition"),
        (FinishesEarly, 1, "acquisition"),
        (FinishesEarly, 8, "acquisition"),
        (ForgetsThatItFinished, 8, "acquisition"),
        (RecordsWhileUnarmed, 8, "unarmed"),
        (KeepsAnUnreadAcquisition, 1, "unread"),
        (GoesOnWithAnUnfinishedOne, 8, "unfinished"),
        (KeepsItsFirstCount, 8, "count"),
        (SetsUpOtherwiseEachTime, 8, "reconnection"),
    ],
)
def test_a_wrong_driver_fails_the_check_of_its_mistake(kind, most, check):
    with pytest.raises(ConformanceError) as failure:
        check_scope(wired(kind, most))
    assert failure.value.check == check


@pytest.mark.parametrize("tells_readiness", [False, True])
def test_a_lecroy_that_is_slow_to_arm_conforms_beside_a_masked_target(monkeypatch, tells_readiness):
    monkeypatch.setattr(VirtualScope, "tells_readiness", tells_readiness)
    monkeypatch.setattr(virtual_scope, "EARLY_SECONDS", 0.02 if tells_readiness else 0.0049)
    virtual = {"arming_seconds": 0.01, "seed": 1}
    check_scope(CaptureConfig(scope={"timeout": 0.5}, virtual=virtual))


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.slow] * (kind not in FAMILIES)) for kind in SCPI_SCOPES],
)
def test_each_keysight_and_tektronix_conforms(plug_scpi, tcp_target, kind):
    scope, device = plug_scpi(kind, arming_seconds=0.01)
    check_scope(CaptureConfig(scope=scope | {"timeout": 0.3}, target=tcp_target(device.trigger)))


def test_the_documented_driver_conforms(root, tmp_path):
    page = (root / "docs" / "guides" / "own-driver.md").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(
        re.search(r"one_shot.py -->\n```python(.*?)```", page, re.S)[1]
    )
    scope = {"driver": f"{tmp_path / 'mine.py'}:OneShot", "options": {"input": "C1"}}
    check_scope(CaptureConfig(scope=scope, virtual={"arming_seconds": 0.002, "seed": 1}))


@pytest.mark.parametrize(
    "series", ["ps2000a", "ps3000a", "ps4000a", "ps5000a", "ps6000", "ps6000a"]
)
def test_each_picoscope_conforms(plug_picoscope, tcp_target, series):
    scope = {"driver": "picoscope", "address": "usb", "series": series, "samples": 200}
    scope |= {"sample_rate": 1e8, "range_volts": 0.1, "trigger_source": "C2", "timeout": 0.02}
    check_scope(CaptureConfig(scope=scope, target=tcp_target(plug_picoscope(series).trigger)))


@pytest.mark.parametrize("model", ["Nano", "Lite", "Husky"])
def test_each_chipwhisperer_conforms(plug_chipwhisperer, tcp_target, model):
    scope = {"driver": "chipwhisperer", "address": "usb", "samples": 200, "timeout": 0.02}
    check_scope(CaptureConfig(scope=scope, target=tcp_target(plug_chipwhisperer(model).trigger)))

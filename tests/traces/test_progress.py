from types import SimpleNamespace

import numpy as np
import pytest

from leakgauge import analysis
from leakgauge.runtime import progress as module


@pytest.mark.parametrize(
    ("finished", "line"),
    [
        (4, "Building: 4/100 builds, 2.5 s each, 0:04:00 left"),
        (50, "Building: 50/100 builds, 5/s, 0:00:10 left"),
    ],
)
def test_the_pace_is_told_of_slow_work_too(finished, line, monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(module, "time", clock)
    with module.show_progress(), module.progress("Building", 100, "builds") as advance:
        clock.monotonic = lambda: 10
        advance(finished)
    assert capsys.readouterr().err == line + "\n"


def test_each_pass_says_what_it_is_for(monkeypatch, capsys, rng):
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LOG_LINES", 0)
    samples, groups = rng.normal(size=(200, 10)), np.arange(200) % 2
    with module.show_progress():
        analysis.chi2(samples, groups)
        analysis.check_health(samples)
    tasks = {line.partition(":")[0] for line in capsys.readouterr().err.splitlines()}
    assert tasks >= {"Testing histograms", "Checking the capture"}

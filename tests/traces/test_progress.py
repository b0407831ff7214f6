from types import SimpleNamespace

import pytest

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

from collections import defaultdict

import pytest

from leakgauge.evaluation import Findings, report


@pytest.fixture
def unplotted(undrawn, monkeypatch):
    """A report has its page, but no figures, which are most of its time."""
    page = report._page
    monkeypatch.setattr(Findings, "plots", lambda _: {})
    monkeypatch.setattr(
        report, "_page", lambda found, _, *rest: page(found, defaultdict(str), *rest)
    )

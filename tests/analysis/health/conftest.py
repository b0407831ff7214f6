import pytest

from leakgauge.analysis import check_health
from leakgauge.traces import open_traces


@pytest.fixture
def found():
    """Return the checks' messages, by code."""

    def check(source, groups=None, **options):
        result = check_health(open_traces(source, groups=groups, **options))
        return {each.code: each.message for each in result.warnings if each.code in result.faults}

    return check

import asyncio
import time
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from leakgauge.acquisition.daemon.serving import serving
from leakgauge.analysis import ttest
from leakgauge.evaluation.config.schema import Config
from leakgauge.evaluation.submissions import OperatorsBench
from leakgauge.traces import open_traces


def eventually(condition):
    deadline = time.monotonic() + 180
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return outcome


def keep_pending(_job, give_up):
    """Stands in for the making of a report, which takes seconds."""
    while not give_up():
        time.sleep(0.02)


class User(httpx.Client):
    """Talks to one daemon, with its token."""

    def __init__(self, url, data, token_file=None, **options):
        self.url, self.data = url, data
        self.token = (token_file or data / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        options = {"verify": False, "trust_env": False, "timeout": 120} | options
        super().__init__(base_url=url, headers=headers, **options)

    def submit(self, name, traces, more="", **fields):
        config = f"campaign.traces = {traces}\n{more}"
        reply = self.post("api/campaigns", json={"name": name, "config": config, **fields})
        assert reply.status_code == 201, reply.text
        return reply.json()

    def begin_endless(self, name, more="", **fields):
        self.submit(name, 10**9, more, **fields)
        return self.wait_for_more(name, 0)

    def act(self, name, action):
        return self.post(f"api/campaigns/{name}/{action}").raise_for_status().json()

    def status(self, name):
        return self.get(f"api/campaigns/{name}").raise_for_status().json()

    def states(self):
        campaigns = self.get("api/campaigns").json()["campaigns"]
        return {each["name"]: each["state"] for each in campaigns}

    def rest(self, name):
        """Wait until the campaign has left the bench."""
        busy = ("queued", "running", "pausing", "cancelling")
        eventually(lambda: self.states()[name] not in busy)
        return self.status(name)

    def wait_for_more(self, name, n_traces):
        def more():
            status = self.status(name)
            assert status["state"] in ("queued", "running"), status["error"]
            return status["rate"] and status["live"] and status["n_traces"] > n_traces and status

        return eventually(more)

    def report(self, name):
        """Wait until the campaign's report is ready, or has failed."""
        self.rest(name)
        eventually(lambda: self.status(name)["report"]["state"] != "pending")
        return self.status(name)["report"]

    def stored(self, name):
        return open_traces(self.data / "campaigns" / name / "traces")

    def check_live_test(self, name):
        """The live test covers the stored traces, no more and no less."""
        status, traces = self.status(name), self.stored(name)
        last = status["live"]["points"][-1]
        assert status["n_traces"] == last["n_traces"] == len(traces)
        offline = ttest(traces, orders=status["live"]["orders"], tests=["samples"])
        assert np.allclose(last["max_abs_t"], np.abs(offline.t).max(axis=1), atol=1e-3)


@pytest.fixture(name="eventually")
def eventually_fixture():
    return eventually


@pytest.fixture
def connect():
    return User


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def start(data, monkeypatch):
    """Run a daemon in this process, on loopback. By default its bench leaks at order 2."""
    # The server naps for 0.1 s before it sees that it should stop, and again before it does.
    nap = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, *rest: nap(seconds / 10, *rest))
    # An endless campaign runs until its status first shows a rate, and flat out would fill a core.
    monkeypatch.setattr("leakgauge.acquisition.daemon.run.SECONDS_BETWEEN_VIEWS", 0.05)
    monkeypatch.setattr("leakgauge.acquisition.virtual.digitiser.REARM_SECONDS", 2e-5)

    @contextmanager
    def run(config=None, *, client=None, reports=keep_pending, port=0, **options):
        monkeypatch.setattr("leakgauge.acquisition.daemon.reports.in_own_process", reports)
        config = config or {"virtual": {"shares": 2}, "campaign": {"seed": 3, "batch": 700}}
        bench = OperatorsBench(Config(**config))
        with (
            serving(bench, data, host="127.0.0.1", port=port, **options) as daemon,
            User(daemon.url, data, daemon.token_file, **client or {}) as user,
        ):
            yield user
            assert daemon.alive

    return run


@pytest.fixture
def user(start):
    with start() as user:
        yield user

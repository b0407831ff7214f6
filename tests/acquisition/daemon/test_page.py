"""The page, in Chromium."""

import re
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

from leakgauge.acquisition.daemon import reports, run
from leakgauge.errors import BenchError
from leakgauge.traces import open_traces

MARKUP = "<img src=x onerror='document.title=1'><b>bold</b> &amp;"
KEY = "5ec2e75ec2e75ec2e75ec2e75ec2e700"
# The page asks for news once a second, and each step here waits for the next.
HURRIED = "{ const later = setTimeout; window.setTimeout = (act, ms) => later(act, ms / 5); }"


@pytest.fixture
def visit(open_page):
    return lambda user, width=1280: open_page(user.url, user.token, HURRIED, width)


def submit(page, name, config, note=""):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Note").fill(note)
    page.get_by_label("Config").fill(config)
    page.get_by_role("button", name="Submit").click()


@pytest.mark.slow
def test_a_campaign_is_submitted_watched_paused_resumed_and_cancelled(user, visit, drawn):
    page = visit(user)
    expect(page.get_by_text("No campaign has been submitted")).to_be_visible()
    submit(page, "long", "campaign.traces = 1_000_000_000\nvirtual.shares = 8\nttest.orders='1-3'")
    expect(page.locator("#rate")).to_have_text(re.compile(r"[1-9][\d,.]* traces/s"))
    expect(page.get_by_text("These traces are modelled")).to_be_visible()
    expect(page.locator("#t-chart .point").first).to_be_attached()

    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#title")).to_have_text("long: paused")
    status = user.status("long")
    expect(page.locator("#count")).to_have_text(f"{status['n_traces']:,} of 1,000,000,000")
    expect(page.locator("#retries")).to_have_text("0")
    expect(page.locator("#verdict")).to_contain_text("No verdict yet")
    expect(page.locator("#trace-caption")).to_contain_text(f"number {status['n_traces'] - 1:,}")
    expect(page.locator("#verdict-title")).to_contain_text("not the final verdict")
    assert len(drawn(page, "#trace-chart")["trace"]["y"]) == 400
    curves, points = drawn(page, "#t-chart"), status["live"]["points"]
    assert curves["threshold"]["y"] == [each["threshold"] for each in points]
    for row in range(3):
        curve = curves[f"order {row + 1}"]
        assert curve["y"] == [each["max_abs_t"][row] for each in points]
        assert [size > 0 for size in curve["marker"]["size"]] == [each["look"] for each in points]

    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#title")).to_have_text("long: running")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#title")).to_have_text("long: cancelled")
    expect(page.get_by_role("button", name="Resume")).to_be_disabled()
    assert len(user.stored("long")) >= status["n_traces"]


def test_a_leak_shows_with_its_place_its_folder_and_its_config_but_not_its_key(user, visit, drawn):
    page = visit(user)
    page.get_by_label("Stop once it leaks").check()
    config = f"campaign = {{traces = 1_000_000, key = '{KEY}'}}\nttest.statistic = 'calibrated'"
    submit(page, "leaky", config)
    expect(page.locator("#title")).to_have_text("leaky: stopped")
    expect(page.locator("#verdict.leak")).to_contain_text("Leak at order 2")
    expect(page.locator("#verdict-title")).to_contain_text("The verdict, from all")
    expect(page.locator("#report-pending")).to_be_visible()
    last = {name: curve["y"][-1] for name, curve in drawn(page, "#t-chart").items()}
    assert last["order 2"] > last["threshold"] > last["order 1"]
    curves = drawn(page, "#samples-chart")
    assert curves["order 2"]["x"] == list(range(200))
    assert max(map(abs, curves["order 2"]["y"])) == pytest.approx(last["order 2"], rel=1e-4)
    assert set(curves["threshold"]["y"]) == {last["threshold"], -last["threshold"], None}

    folder = Path(page.inner_text("#folder"))
    assert folder.is_absolute() and len(open_traces(folder)) == user.status("leaky")["n_traces"]
    shown = tomllib.loads(page.inner_text("#config"))
    assert shown["campaign"] == {"traces": 1_000_000, "seed": 3, "batch": 700, "key": "(left out)"}
    assert shown["ttest"] == {"statistic": "calibrated"}
    assert "blind_bytes" in [each["code"] for each in user.status("leaky")["warnings"]]
    assert not re.search("[0-9a-f]{32}", page.inner_text("body") + user.get("api/campaigns").text)
    assert KEY not in user.get("api/campaigns/leaky").text


@pytest.mark.slow
def test_the_queue_shows_no_bare_pass_for_one_with_caveats(user, visit):
    for name, repeats in (("averaged", 2), ("clean", 1)):
        user.submit(name, 1000, f"campaign.repeats = {repeats}\nttest.orders = '1'")
    assert user.rest("clean")["caveats"] == []
    assert user.status("averaged")["caveats"] == ["masks_averaged"]
    verdicts = visit(user).locator("#queue td:nth-child(4)")
    expect(verdicts).to_have_text(["not detected", "not detected, with caveats"])


@pytest.mark.slow
def test_the_strongest_place_is_the_present_one(user, visit, monkeypatch):
    def move_the_leak(self, samples, groups):
        samples = samples.astype(float)
        samples[:, 190 if self.n_traces > 2000 else 3] += 40.0 * groups
        add(self, samples, groups)

    add = run.LiveTest.add
    monkeypatch.setattr(run.LiveTest, "add", move_the_leak)
    user.begin_endless("a", "ttest.orders = '1'")
    user.wait_for_more("a", 16_000)
    user.act("a", "pause")
    points = user.rest("a")["live"]["points"]
    assert [each["samples"] for each in points if each["n_traces"] == 1000] == [[3]]
    page = visit(user)
    expect(page.locator("#strongest")).to_contain_text("Order 1: sample 190,")
    assert "sample 190." in page.inner_text("#verdict")
    assert "so far" in page.inner_text("#queue")


@pytest.mark.slow
def test_a_mistake_is_refused_within_sight_and_can_be_mended(user, visit):
    page = visit(user, 400)
    page.set_viewport_size({"width": 400, "height": 500})
    for config, words in {
        "[campaign]\nalpha = 0.1": "Did you mean ttest.alpha?",
        "campaign.key = '00'": "campaign.key has 1 bytes",
        "virtual.firmware = 'other'": "no firmware 'other'",
        "chi2.alpha = 0.1": "The daemon runs no [chi2]",
    }.items():
        submit(page, "a", config)
        expect(page.locator("#submit-error")).to_contain_text(words)
        expect(page.locator("#submit-error")).to_be_in_viewport(ratio=1)
    assert user.states() == {}
    submit(page, "a", "campaign.traces = 500")
    expect(page.locator("#submitted")).to_contain_text("Submitted as a.")
    expect(page.locator("#submit-error")).to_be_hidden()


@pytest.mark.slow
def test_neither_a_double_click_nor_a_lost_reply_makes_a_second_campaign(user, visit):
    def lose_the_reply(route):
        user.post("api/campaigns", content=route.request.post_data).raise_for_status()
        route.abort()

    user.submit("paused", 10**9)
    user.act("paused", "pause")
    page, replies = visit(user), []
    page.on("response", lambda reply: reply.status == 201 and replies.append(reply))
    expect(page.locator("#title")).to_have_text("paused: paused")
    page.get_by_label("Config").fill("campaign.traces = 500")
    button = page.get_by_role("button", name="Submit")
    button.dblclick()
    expect(page.locator("#submitted")).to_contain_text("campaign-2")
    while len(replies) < 2:
        page.wait_for_timeout(20)
    with page.expect_response(lambda reply: reply.status == 201):
        button.click()  # As the second click of a slow hand.
    assert len(user.states()) == 2

    page.route(
        "**/api/campaigns",
        lambda route: lose_the_reply(route) if route.request.post_data else route.continue_(),
    )
    submit(page, "", "campaign.traces = 500")
    expect(page.locator("#submit-error")).to_contain_text("Not reachable")
    assert len(user.states()) == 3
    page.unroute_all(behavior="wait")
    button.click()
    expect(page.locator("#submitted")).to_contain_text("campaign-3")
    assert len(user.states()) == 3


@pytest.mark.slow
def test_a_daemon_that_stops_is_not_reachable_until_it_is_back(start, visit):
    with start() as user:
        page = visit(user)
        expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("#offline")).to_contain_text("Not reachable")
    with start(port=user.base_url.port) as user:
        user.submit("a", 500)
        expect(page.locator("#title")).to_have_text("a: done")
        expect(page.locator("#offline")).to_be_hidden()


@pytest.mark.slow
def test_twenty_long_names_can_all_be_read(user, visit):
    names = [f"{number:02d}".ljust(64, "W") for number in range(20)]
    for name in names:
        user.submit(name, 10**9, note="W" * 500)
    for name in reversed(names):
        user.act(name, "pause")
    page = visit(user)
    expect(page.locator("#queue .name")).to_have_text(names[::-1])
    # Whatever is cut off, or scrolls in a box of its own, is not found at its own corners.
    hidden = """buttons => buttons.filter(button => {
        const { left, right, top, bottom } = button.getBoundingClientRect();
        const corners = [[left + 3, top + 3], [right - 3, bottom - 3]];
        return corners.some(corner => document.elementFromPoint(...corner) !== button);
    }).length"""
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 4000})
        assert page.locator("#queue button").evaluate_all(hidden) == 0
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("button", name=names[7]).click()
    expect(page.locator("#title")).to_contain_text(names[7])
    assert page.inner_text("#folder") == "none yet"


@pytest.mark.slow
def test_the_report_opens_from_the_page_and_loads_nothing(start, visit):
    config = {"virtual": {"shares": 2}, "record": {"device": MARKUP}}
    with start(config, reports=reports.in_own_process) as user:
        page, asked = visit(user), []
        submit(page, "a", "campaign.traces = 3000")
        page.context.on("request", lambda sent: asked.append(sent.url))
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Open the report").click()
        report = opened.value
        expect(report.locator("h1")).to_contain_text("Leakage found at order 2")
        report.wait_for_load_state()
        assert MARKUP in report.inner_text("body") and report.locator("img[src=x]").count() == 0
        assert report.locator("img").evaluate_all("all => all.every(each => each.naturalWidth)")
        assert all(url.startswith((user.url, "data:")) for url in asked)
        assert Path(page.inner_text("#report-path")).is_file()


@pytest.mark.slow
def test_notes_refusals_and_a_failures_advice_stay_text(user, visit, monkeypatch):
    back = threading.Event()

    def fail(*_, on_outage, stop, **__):
        on_outage(f"no answer from {MARKUP}.")
        while not (back.wait(0.05) or stop.is_set()):
            pass
        raise BenchError(f"The target said {MARKUP}. Check the wire.")

    monkeypatch.setattr(run, "capture", fail)
    page = visit(user)
    submit(page, MARKUP, "")
    expect(page.locator("#submit-error")).to_contain_text(MARKUP)
    submit(page, "a", "campaign.traces = 500", MARKUP)
    expect(page.locator("#note")).to_have_text(MARKUP)
    expect(page.locator("#waiting")).to_contain_text(f"for the bench: no answer from {MARKUP}.")
    back.set()
    expect(page.locator("#error")).to_contain_text(f"{MARKUP}. Check the wire.")
    expect(page.locator("#waiting")).to_be_hidden()
    assert page.locator("img, b").count() == 0 and page.title() == "leakgauge daemon"
    monkeypatch.undo()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#title")).to_have_text("a: done")
    expect(page.locator("#error")).to_be_hidden()


@pytest.mark.slow
def test_a_browser_without_the_token_sees_nothing(user, browser):
    with browser.new_context() as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        with pytest.raises(Error, match="ERR_INVALID_AUTH|ERR_HTTP_RESPONSE_CODE"):
            page.goto(user.url)


@pytest.mark.slow
def test_a_form_on_another_site_cannot_use_the_browsers_password(user, visit):
    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            action = f"{user.url}api/campaigns/a/cancel"
            self.wfile.write(f"<form method=post action={action}><button>Go</button>".encode())

    user.submit("a", 10**9)
    user.act("a", "pause")
    other = visit(user).context.new_page()
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    with other.expect_response(lambda reply: reply.status != 401 and "cancel" in reply.url) as seen:
        other.get_by_role("button").click()
    assert seen.value.status == 403
    assert user.rest("a")["state"] == "paused"

"""The report in Chromium, on the screen and on paper."""

import json
import re
import shlex
from io import BytesIO
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from leakgauge.acquisition.virtual.digitiser import FrontPanel
from leakgauge.ciphers import aes
from leakgauge.traces import open_traces

pytestmark = pytest.mark.usefixtures("sketched")

MARKUP = "<img src=//x.invalid/a onerror='document.title=1'><b>bold</b> &amp;"
# What the margins leave of each sheet, in CSS pixels.
SHEETS = {"A4": 672, "Letter": 695}
FOOTER_POINTS = 50
SPLIT_NUMBERS = r"""() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), split = [];
  while (texts.nextNode()) {
    const node = texts.currentNode, range = new Range();
    if (node.parentElement.closest("pre")) continue;
    for (const number of node.data.matchAll(/\b\d[\d,.]{0,14}(e-\d+)?\b/g)) {
      range.setStart(node, number.index);
      range.setEnd(node, number.index + number[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) split.push(number[0]);
    }
  }
  return split;
}"""
CUT_OFF = """() => [...document.querySelectorAll("body, table, div, pre, td")]
  .filter(each => each.getBoundingClientRect().right > innerWidth + 1
    || each.scrollWidth > each.clientWidth + 2
    || getComputedStyle(each).overflowY != "visible" && each.scrollHeight > each.clientHeight + 2)
  .map(each => each.outerHTML.slice(0, 80))"""


@pytest.fixture
def sketched(undrawn, monkeypatch):
    """Each figure is a blank of its true shape, which is all that the layout needs."""

    def as_png(plot):
        Image.new("1", [round(20 * side) for side in plot.get_size_inches()]).save(
            data := BytesIO(), "png"
        )
        return data.getvalue()

    monkeypatch.setattr("leakgauge.evaluation.report.as_png", as_png)


@pytest.fixture
def report(browser, leakgauge):
    """Run a command, and open its report. A request for anything else fails the test."""
    page, requests = browser.new_page(), []
    page.on("request", lambda sent: requests.append(sent.url))

    def of(*words):
        assert leakgauge(*words, "-o", "out").status == 0
        page.goto(Path("out/report.html").resolve().as_uri(), timeout=120_000)
        return page

    yield of
    page.close()
    assert [url for url in requests if not url.endswith("/out/report.html")] == []


@pytest.fixture
def leaking(leakgauge, rng):
    """The words for traces whose mean leaks at sample 7, and at 12 in one half alone."""
    groups = np.repeat([[0, 1]], 2_000, axis=0).ravel()
    samples = rng.normal(size=(4_000, 20))
    samples[1::2, 7] += 1
    samples[1::4, 12] += 2
    np.savez("set.npz", traces=samples, group=groups)
    return "ttest", "set.npz"


def printed(page, sheet="A4"):
    """Check the layout on paper, and return each sheet's text."""
    page.emulate_media(media="print")
    page.set_viewport_size({"width": SHEETS[sheet], "height": 900})
    assert (page.evaluate(SPLIT_NUMBERS), page.evaluate(CUT_OFF)) == ([], [])
    headings = set(page.locator("h2, h3, caption, tr.lead").all_inner_texts())
    texts = []
    for each in pypdfium2.PdfDocument(page.pdf(format=sheet)):
        lines = each.get_textpage().get_text_range().splitlines()
        lines = [line.strip() for line in lines if not re.fullmatch(r"Page \d+ of \d+", line)]
        bottoms = {it.get_bounds()[1]: it.type for it in each.get_objects(max_depth=1)}
        lowest = bottoms[min(height for height in bottoms if height > FOOTER_POINTS)]
        assert lowest == pypdfium2.raw.FPDF_PAGEOBJ_IMAGE or not headings & set(lines[-1:])
        texts.append(" ".join(lines))
    # The first page is one sheet, and has it to itself.
    last = page.locator("#verdict p").last.inner_text()
    assert "".join(texts[0].split()).endswith("".join(last.split())[-12:])
    return texts


def answers(page):
    rows = page.locator(".answers tr").all()
    return {row.locator("th").inner_text(): row.locator("td").inner_text() for row in rows}


def fits_a_phone(page):
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 400, "height": 900})
    return page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_first_page_stands_alone_whatever_the_names(report, leaking):
    names = "--device", MARKUP + "x" * 3_000, "--operator", MARKUP, "--probe", MARKUP
    gaps = [word for at in (0, 2, 4, 15, 17) for word in ("--exclude", f"{at}:{at + 1}")]
    page = report(*leaking, *names, *gaps, "--orders", "1,3", "--tests", "samples")
    found = answers(page)
    assert found["Device"].startswith(MARKUP) and page.locator("b, img[src*=invalid]").count() == 0
    assert re.findall(r"\d+", found["Order"] + found["Place"]) == ["1", "7"]
    said = "Order 2", "above 3", "pairs", "chi-squared", "two or more", "samples 17:18"
    assert [each for each in said if each not in found["Not covered"]] == []
    assert page.locator(".facts td").filter(has_text=MARKUP).count() == 4
    assert "4,000 traces" in printed(page, "Letter")[0]
    assert fits_a_phone(page)


def test_the_first_page_places_a_leak_that_the_verdict_leaves_out(leakgauge, leaking, unplotted):
    leakgauge(*leaking, "--orders", "3", "--tests", "samples", "--samples", ":10", "-o", "out")
    assert "order 1" in json.loads(Path("out/record.json").read_text())["place"]


def test_the_page_claims_no_meaning_for_labels_and_no_leak_for_a_quiet_t(leakgauge, unplotted, rng):
    groups = np.arange(2_000) % 2
    np.savez("set.npz", traces=rng.normal(0.06 * groups[:, None], 1, (2_000, 64)), group=groups)
    found = leakgauge("ttest", "set.npz", "--orders", "1", "-o", "out", "--json").json
    assert (
        found["leak_order"] == 1
        and found["orders"][0]["max_abs_t"] < found["orders"][0]["threshold"]
    )
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "<strong>leak</strong>, in the test of" in page and "they miss the leak" in page
    assert "(fixed)" not in page


@pytest.mark.parametrize(("excluded", "caveats"), [("0:1", ["snr_leak"]), ("2:3", [])])
def test_an_snr_that_shows_the_secret_is_a_caveat_of_the_pass(
    excluded, caveats, leakgauge, rng, unplotted
):
    # Under a key of zeros, the fixed input's S-box output has the mean weight, 4.
    plaintexts, groups = rng.integers(0, 256, (4_000, 16), np.uint8), rng.integers(0, 2, 4_000)
    plaintexts[groups == 0] = 0
    samples = rng.normal(size=(4_000, 4))
    samples[:, 2] += 0.3 * (np.unpackbits(aes.SBOX[plaintexts[:, :1]], axis=1).sum(axis=1) - 4.0)
    np.savez("set.npz", traces=samples, group=groups, plaintext=plaintexts)
    Path("mine.toml").write_text(
        f'input = {{traces = "set.npz", key = "{"00" * 16}"}}\n'
        f'ttest = {{orders = "1", exclude = ["{excluded}"]}}\n'
        'snr = {variable = "sbox:0", model = "weight"}'
    )
    found = leakgauge("evaluate", "mine.toml", "--json", "--fail-on-leak")
    assert (found.json["verdict"], found.json["snr"]["significant"]) == ("not_detected", True)
    assert (found.json["caveats"], found.status) == (caveats, len(caveats))


@pytest.mark.parametrize("name", ["report.pdf", "report.HTML"])
def test_a_file_s_name_is_refused_as_the_report_s_folder(leakgauge, leaking, name):
    leakgauge(*leaking, "-o", name).refused(name)
    assert not Path(name).exists()


def test_paper_has_the_groups_sizes_and_nothing_of_the_computer(report, leaking):
    page = report(*leaking, "--orders", "1", "--tests", "samples", "--traces", "1:")
    sheets = pypdfium2.PdfDocument(page.pdf(display_header_footer=True))
    first, *rest = (each.get_textpage().get_text_range() for each in sheets)
    assert "1,999" in first and "2,000" in first
    assert page.title() not in first and Path.cwd().name not in "".join(rest)


def test_both_halves_are_shown(report, leaking):
    page = report(*leaking, "--two-sets", "--orders", "1", "--tests", "samples")
    largest = page.locator("tr", has_text=re.compile("^half")).locator("strong").all_inner_texts()
    at_7 = page.locator("tr", has_text="sample 7, in the test").locator("td").all_inner_texts()
    traces = np.load("set.npz")["traces"]

    def z(half, sample):
        own = np.concatenate([traces[2 * half :: 4, sample], traces[2 * half + 1 :: 4, sample]])
        return abs(np.corrcoef(own, np.repeat([0, 1], 1_000))[0, 1]) * np.sqrt(2_000)

    assert list(map(float, largest)) == pytest.approx([z(0, 12), z(1, 7)], abs=0.1)
    assert [abs(float(each)) for each in at_7[2:4]] == pytest.approx([z(0, 7), z(1, 7)], abs=0.1)
    assert Path("out/figures/ttest-halves.png").exists()


def test_the_printed_command_repeats_the_run_and_leaves_its_report(
    report, leaking, leakgauge, unplotted
):
    flags = "--force", "--checkpoint=c.h5", "--device", "-o"
    _, *words = shlex.split(report(*leaking, "--orders", "1", *flags).inner_text("#repeat"))
    written = Path("out/results.json").stat().st_mtime_ns
    assert leakgauge(*words).status == 0
    assert Path("out-again/results.json").read_text() == Path("out/results.json").read_text()
    assert Path("out/results.json").stat().st_mtime_ns == written
    assert json.loads(Path("out-again/record.json").read_text())["device"] == "-o"


def test_an_emulation_prints_every_culprit_and_every_row(report):
    page = report("emulate", "example-chi-flawed", "--count", 1_000)
    check_emulation(page)


@pytest.mark.parametrize("n_samples", [1, 64, 200, 711, 712, 151_003])
def test_the_virtual_scope_shows_the_signal_and_no_flat_tail(n_samples):
    panel = FrontPanel.framing(n_samples)
    assert (panel.first_sample, panel.n_samples) == (0, n_samples)


def check_emulation(page, sheet="A4"):
    found, text = json.loads(Path("out/results.json").read_text()), " ".join(printed(page, sheet))
    culprits, _, listing = text.partition("Each instruction has its largest")
    assert found["lines"] and f"{found['culprits'][0]['address']:#x}" in answers(page)["Place"]
    wanted = [f"{at:#x}" for line in found["lines"] for at in line["addresses"]]
    wanted += [line["source"] for line in found["lines"]]
    assert [each for each in wanted if each not in culprits] == []
    steps = Path("out/listing.txt").read_text().splitlines()[2:]
    addresses = [re.search(r"0x\w+", line)[0] for line in steps]
    # On a sheet that is all table, PDFium may put a line's end after each letter.
    shown = iter(re.findall("|".join(set(addresses)), listing.replace(" ", "")))
    assert all(each in shown for each in addresses)


@pytest.mark.slow
@pytest.mark.parametrize("sheet", SHEETS)
def test_a_long_emulation_prints_whole(report, sheet):
    check_emulation(report("emulate", "neon-aes-4", "--profile", "lean", "--count", 4_000), sheet)


@pytest.mark.slow
def test_the_demo_prints_cleanly_shows_only_the_code_and_repeats(report, leakgauge, monkeypatch):
    sizes = "--set", "campaign.traces=20000", "--set", "profile.traces=3000"
    page = report("evaluate", "neon-demo", *sizes, "--set", "campaign.seed=unset")
    assert all("neon-aes-4" in printed(page, sheet)[0] for sheet in SHEETS)
    assert fits_a_phone(page)
    assert open_traces("out/traces").read(slice(200)).samples.std(axis=0).min() > 0
    first = json.loads(Path("out/results.json").read_text())
    monkeypatch.chdir("out")
    again = leakgauge(*shlex.split(page.inner_text("#repeat"))[1:], "--json").json
    assert [again[name] for name in ("ttest", "bound")] == [first["ttest"], first["bound"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "evaluate tvla --set tvla.level=3 --set ttest.orders=1-2",
        "evaluate m4-paper --set high_order.verified_shares=[2] --set high_order.random_bits=[] "
        "--set high_order.reduced_shares=[2] --set high_order.traces=2000 "
        "--set high_order.profile_traces=5000 --set high_order.profile_noise=3",
        "bound --shares 8 --snr 0.05 --target-bits 64",
    ],
)
def test_other_kinds_of_report_print_cleanly(report, command):
    page = report(*command.split())
    assert all(answers(page).values()) and all(printed(page, sheet) for sheet in SHEETS)
    assert fits_a_phone(page)

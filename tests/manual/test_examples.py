"""Runs the manual's examples as its reader would: each page in order, in an empty folder.

A comment before a block, which the reader does not see, says what else to do with it:

    <!-- given: A B -->   first make the reader's own files A and B (see conftest.py)
    <!-- file: NAME -->   save it under that name, and do not run it
    <!-- needs: A B -->   skip the rest of the page without the Python packages A and B
    <!-- serves -->       leave it running until the page ends
    <!-- not run: WHY --> it needs hardware, or changes the computer

A line whose comment says "status 1" must end with that status, and any other with 0. A `console`
or `pycon` block must print what it shows, warnings included; `...` stands for any text.

    <!-- picture: FILE -->

before an image names the file that the examples have made of it. `make pictures` copies those into
the manual; of an HTML file it takes the first screen, or with FILE#ID that element.
"""

import contextlib
import doctest
import os
import re
import subprocess
import sys
import time
import tomllib
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import psutil
import pytest
import typer
from PIL import Image

from leakgauge.cli.app import build_app
from leakgauge.evaluation.config.schema import Config
from leakgauge.evaluation.emulation.specs.spec import Spec

ROOT = Path(__file__).resolve().parents[2]
TEXTS = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
# The generated pages show only docstrings, whose examples test_project.py runs.
PAGES = {page: text for page, text in TEXTS.items() if "<!-- Generated" not in text}
PICTURE = re.compile(r"<!-- picture: (\S+) -->\n!\[[^]]*\]\((\S+)\)")
# Only a slow machine, or a first run, prints these lines.
PROGRESS = re.compile(r"^[\w ]+: [\d,]+/[\d,]+ .* left\n", re.MULTILINE)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(r"((?:<!--[^\n]*-->\n)*)```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# The others take minutes, and are marked slow.
QUICK = {"docs/guides/python.md"}
SYSTEM_PROGRAMS = ("qemu-arm", "qemu-system-arm", "curl", "avr-gcc", "simavr", "iverilog", "yosys")
RELEASE = "e2356a4"


def blocks(text):
    for comments, language, code in BLOCK.findall(text):
        yield dict(re.findall(r"<!-- ([\w ]+?)(?:: (.*?))? -->", comments)), language, code


def has_examples(text):
    return any(
        language in ("sh", "console", "python", "pycon") and not {"file", "not run"} & set(notes)
        for notes, language, _ in blocks(text)
    )


def with_statuses(script):
    """Make a script, run under `set -e`, hold each line to the status that its comment gives."""
    checked = r"\1 && exit 99 || [ $? = \2 ]"
    return re.sub(r"^(.*?) +#.*\bstatus ([1-9]).*$", checked, script, flags=re.MULTILINE)


@contextlib.contextmanager
def serving(bash, script):
    server = psutil.Popen([bash, "-ec", script])
    try:
        deadline = time.monotonic() + 120
        while not any(is_listening(each) for each in (server, *server.children(recursive=True))):
            assert server.poll() is None and time.monotonic() < deadline, script
            time.sleep(0.1)
        yield
    finally:
        started = [server, *server.children(recursive=True)] if server.poll() is None else []
        for each in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()  # Python's resource tracker ignores a polite request.
        psutil.wait_procs(started, timeout=10)


def is_listening(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(each.status == psutil.CONN_LISTEN for each in process.net_connections())


def run_console(bash, code):
    for shown in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
        command, _, expected = shown.replace("\\\n", "").partition("\n")
        ran = subprocess.run(
            [bash, "-ec", with_statuses(command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        printed = PROGRESS.sub("", ran.stdout)
        is_as_shown = doctest.OutputChecker().check_output(expected, printed, LOOSELY)
        assert (ran.returncode, is_as_shown) == (0, True), f"$ {command}\n{ran.stdout}"


def run_pycon(code, names):
    example = doctest.DocTestParser().get_doctest(code, names, "the manual", None, 0)
    assert not doctest.DocTestRunner(optionflags=LOOSELY).run(example, clear_globs=False).failed
    names |= example.globs


@pytest.fixture
def follow(give, system_program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.syspath_prepend(tmp_path)
    bash, names = system_program("bash"), {}

    def run(text):
        for notes, language, code in blocks(text):
            for name in notes.get("given", "").split():
                give(name)
            if absent := [name for name in notes.get("needs", "").split() if not find_spec(name)]:
                pytest.skip(f"needs {', '.join(absent)}, which `make test-slow` installs")
            if "file" in notes:
                Path(notes["file"]).write_text(code, encoding="utf-8")
            elif "not run" in notes:
                continue
            elif language == "python":
                exec(code, names)
            elif language == "pycon":
                run_pycon(code, names)
            elif language == "console":
                run_console(bash, code)
            elif language == "sh":
                for program in set(SYSTEM_PROGRAMS) & set(code.split()):
                    system_program(program)
                if "serves" in notes:
                    servers.enter_context(serving(bash, code))
                else:
                    subprocess.run([bash, "-exc", with_statuses(code)], check=True)

    with contextlib.ExitStack() as servers:
        yield run


def copy_picture(made, element, kept, request):
    if made.suffix == ".html":
        page = request.getfixturevalue("browser").new_page(viewport={"width": 1000, "height": 760})
        page.goto(made.resolve().as_uri())
        shown = page.locator(f"#{element}") if element else page
        shown.screenshot(path=(made := made.with_suffix(".png")))
    picture = Image.open(made).convert("RGB")
    picture.thumbnail((1100, 1100))
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(kept, optimize=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in QUICK else pytest.mark.slow)
        for page, text in PAGES.items()
        if has_examples(text)
    ],
)
def test_a_page_s_examples_run_as_written(page, follow, request):
    follow(PAGES[page])
    for place, kept in PICTURE.findall(PAGES[page]):
        made, _, element = place.partition("#")
        assert Path(made).is_file()
        if os.environ.get("NEW_PICTURES"):
            copy_picture(Path(made), element, (ROOT / page).parent / kept, request)


def git(*words):
    return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, encoding="utf-8").stdout


def released_pages():
    """There are none without the project's history. The architecture's names were internal."""
    names = git("ls-tree", "--name-only", RELEASE, "README.md", "docs/") if which("git") else ""
    return [name for name in names.split() if name.endswith(".md") and "architecture" not in name]


@pytest.mark.slow
@pytest.mark.parametrize("page", released_pages())
def test_the_released_manual_s_examples_still_run(page, follow):
    text = git("show", f"{RELEASE}:{page}")
    assert text
    # Its page on gadgets gives this status in the text, and not beside the command.
    follow(re.sub(r"(?m)^\$ leakgauge verify and --shares 4 .*", r"\g<0>  # status 1", text))


def test_a_console_block_fails_on_other_output_or_another_status(system_program):
    bash = system_program("bash")
    run_console(bash, "$ echo 1 2 3\n1 ... 3\n$ echo no >&2; false  # status 1\nno\n")
    run_console(bash, "$ echo Analysing: 5/2,000 traces, 4/s, 0:00:09 left; echo 1\n1\n")
    for wrong in ("$ echo 1 2 3\n1 2 4\n", "$ false\n", "$ echo warned >&2\n"):
        with pytest.raises(AssertionError):
            run_console(bash, wrong)


def test_a_line_with_the_wrong_status_fails_its_block(system_program):
    def status(script):
        command = [system_program("bash"), "-ec", with_statuses(f"{script}\ntrue")]
        return subprocess.run(command).returncode

    assert status("false  # ends with status 1") == 0
    assert all(map(status, ["true  # status 1", "(exit 2)  # status 1", "false"]))


@pytest.mark.parametrize("page", PAGES)
def test_no_command_escapes_the_test_in_an_unmarked_block(page):
    prose = BLOCK.sub("", PAGES[page])
    assert not re.findall(r"^ {4,}(?:leakgauge|make|pip|sudo|qemu\S*) .*", prose, re.MULTILINE)
    for notes, language, code in blocks(PAGES[page]):
        if re.search(r"^\s*leakgauge ", code, re.MULTILINE):
            assert language == "sh" or {"file", "not run"} & set(notes), code


def test_each_part_of_a_config_or_a_spec_that_is_shown_would_load():
    parts = [
        tomllib.loads(code)
        for text in PAGES.values()
        for notes, language, code in blocks(text)
        if language == "toml" and "file" not in notes
    ]
    rest = {"elf": "a.elf", "function": "f", "argument": [{"role": "secret", "shares": 2}]}
    assert parts
    for part in parts:
        if part.keys() <= Spec.model_fields.keys():
            Spec.model_validate(rest | part)
        else:
            Config.model_validate({"input": {"traces": "a.trs"}} | part)


def test_every_command_shown_anywhere_has_only_flags_that_exist():
    commands = typer.main.get_command(build_app()).commands
    text = "\n".join(TEXTS.values())
    shown = re.findall(
        r"(?:^ *|\$ |`)leakgauge ([a-z0-9]+)([^`#|\n]*)", text.replace("\\\n", ""), re.M
    )
    assert len(shown) > 50
    for name, rest in shown:
        if re.search(r"(^| )-", rest):
            known = {flag for each in commands[name].params for flag in each.opts} | {"--help"}
            assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= known, (name, rest)

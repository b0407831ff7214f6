import re
import runpy
from importlib import import_module

import typer

from leakgauge.cli.app import build_app
from leakgauge.evaluation.config.loading import all_keys


def test_the_manual_names_every_config_key_command_and_flag(root):
    manual = "".join(path.read_text(encoding="utf-8") for path in (root / "docs").glob("*.md"))
    commands = typer.main.get_command(build_app()).commands
    flags = [max(each.opts, key=len) for command in commands.values() for each in command.params]
    keys = [key.rpartition(".")[2] for key, _ in all_keys()]
    names = {*commands, *keys, *(flag for flag in flags if flag.startswith("-"))}
    assert [name for name in names if not re.search(rf"[`\[ .]{name}\b", manual)] == []


def test_links_in_the_manual_lead_to_files_and_headings_that_exist(root):
    for page in [*root.glob("*.md"), *root.glob("docs/*.md"), *root.glob("notebooks/*.ipynb")]:
        text = page.read_text(encoding="utf-8")
        for link, heading in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            if heading:
                found = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in found]
                assert heading in anchors, (page.name, link, heading)


def test_the_readme_leads_to_every_page_and_notebook(root):
    readme = (root / "README.md").read_text(encoding="utf-8")
    pages = [*root.glob("docs/*.md"), *root.glob("notebooks/*.ipynb")]
    assert [page.name for page in pages if f"{page.parent.name}/{page.name}" not in readme] == []


def public_packages(root):
    for path in root.glob("[a-z]*/**/*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        is_public = re.search(r"\b__all__ = ", path.read_text(encoding="utf-8"))
        if parts[0] not in ("tests", "build") and is_public:
            yield import_module(".".join(["leakgauge", *parts]).removesuffix(".__init__"))


def test_each_public_name_has_a_docstring_and_stands_in_the_reference(root):
    pages = (root / "docs" / name for name in ("python.md", "reference.md"))
    reference = "".join(page.read_text(encoding="utf-8") for page in pages)
    public = {
        (package.__name__, name): getattr(package, name)
        for package in public_packages(root)
        for name in package.__all__
    }
    assert len(public) > 60
    assert [place for place in public if f"`{place[1]}`" not in reference] == []
    # A dataclass without a docstring is given its signature for one.
    bare = [
        place
        for place, value in public.items()
        if not value.__doc__ or value.__doc__.startswith(f"{place[1]}(")
    ]
    assert bare == []


def test_the_manual_imports_nothing_but_public_names(root):
    public = {package.__name__: package.__all__ for package in public_packages(root)}
    pages = {root / "README.md", *root.glob("docs/*.md"), *root.glob("notebooks/*.ipynb")}
    # That page is about the internals, and says so.
    for page in pages - {root / "docs" / "architecture.md"}:
        text = page.read_text(encoding="utf-8")
        for package, names in re.findall(r"from (leakgauge[\w.]*) import ([\w, ]+)", text):
            assert set(names.replace(",", " ").split()) <= {*public.get(package, ())}, page.name
        for dotted in re.findall(r"`(leakgauge(?:\.\w+)+)", text):
            package, _, name = dotted.rpartition(".")
            is_file = name == "service"
            assert is_file or dotted in public or name in public.get(package, ()), page.name


def test_the_reference_is_that_of_the_declarations(root):
    generated = runpy.run_path(root / "docs" / "generate_reference.py")
    assert generated["PAGE"].read_text(encoding="utf-8") == generated["text"](), "make reference"

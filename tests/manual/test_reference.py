import re
import runpy
from importlib import import_module


def test_links_in_the_manual_lead_to_files_and_headings_that_exist(root):
    for page in [*root.glob("*.md"), *root.glob("docs/**/*.md"), *root.glob("notebooks/*.ipynb")]:
        text = page.read_text(encoding="utf-8")
        for link, heading in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            if heading:
                found = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in found]
                assert heading in anchors, (page.name, link, heading)


def test_the_manual_leads_to_every_notebook(root):
    guide = (root / "docs" / "guides" / "python.md").read_text(encoding="utf-8")
    assert [each.name for each in root.glob("notebooks/*.ipynb") if each.name not in guide] == []


def test_the_source_names_only_pages_that_exist(root):
    kinds = {".py", ".toml", ".html", ".c", ".h", ".S", ".txt", ".mk", ".service"}
    files = (each for each in root.glob("[a-z]*/**/*") if each.suffix in kinds)
    named = {
        (page, file.name)
        for file in files
        if file.relative_to(root).parts[0] not in ("build", "site", "leakgauge.egg-info")
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8", "replace"))
    }
    assert named and [each for each in named if not (root / each[0]).exists()] == []


def test_the_written_manual_stays_under_35_000_words(root):
    texts = (page.read_text(encoding="utf-8") for page in root.glob("docs/**/*.md"))
    assert sum(len(text.split()) for text in texts if "<!-- Generated" not in text) < 35_000


def public_packages(root):
    for path in root.glob("[a-z]*/**/*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        is_public = re.search(r"\b__all__ = ", path.read_text(encoding="utf-8"))
        if parts[0] not in ("tests", "build") and is_public:
            yield import_module(".".join(["leakgauge", *parts]).removesuffix(".__init__"))


def test_each_public_name_has_a_docstring_and_stands_in_the_reference(root):
    reference = (root / "docs" / "reference" / "python.md").read_text(encoding="utf-8")
    public = {
        (package.__name__, name): getattr(package, name)
        for package in public_packages(root)
        for name in package.__all__
    }
    assert len(public) > 60
    # A cipher's module is one entry, which shows its functions and names its constants.
    entries = dict(re.findall(r"(?ms)^### `(\w+)`$(.*?)(?=^##|\Z)", reference))

    def stands(package, name):
        module = package.removeprefix("leakgauge.ciphers.")
        if module == package:
            return name in entries
        return (f"`{name}`" if name.isupper() else f"**`{module}.{name}(") in entries[module]

    assert [place for place in public if not stands(*place)] == []
    # A dataclass without a docstring is given its signature for one.
    bare = [
        place
        for place, value in public.items()
        if not value.__doc__ or value.__doc__.startswith(f"{place[1]}(")
    ]
    assert bare == []


def test_the_manual_imports_nothing_but_public_names(root):
    public = {package.__name__: package.__all__ for package in public_packages(root)}
    pages = {root / "README.md", *root.glob("docs/**/*.md"), *root.glob("notebooks/*.ipynb")}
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
    pages = runpy.run_path(root / "docs" / "tools" / "generate_reference.py")["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert stale == [], "make reference"

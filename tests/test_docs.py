"""The manual's examples run from an empty folder, and it leaves out no command, plot or name."""

import re
from functools import partial
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import bayesreg as br
from bayesreg._cli.options import COMMANDS
from bayesreg._cli.parser import build_parser
from docs._site.examples import Reader, commands

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
TUTORIALS = sorted(DOCS.glob("tutorials/*.md"))
DECIMAL = r"\d+\.\d+"


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(markdown):
    return [(t.info, t.content) for t in MarkdownIt().parse(markdown) if t.type == "fence"]


def prose(markdown):
    return re.sub(r"```.*?```|`[^`]*`|\$\$.*?\$\$", "", markdown, flags=re.S)


def unsupported(sentences, output):
    """Return the decimals in some sentences that are not a rounding of any in the output."""
    shown = [float(number) for number in re.findall(DECIMAL, output)]
    return [
        quoted
        for quoted in re.findall(DECIMAL, sentences)
        if not any(f"{x:.{len(quoted.partition('.')[2])}f}" == quoted for x in shown)
    ]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """A reader whose reports skip the check, which compiles. `make docs` runs it."""
    monkeypatch.setattr(br, "report", partial(br.report, check=False, sensitivity=False))
    return Reader(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, reader):
    for language, code in blocks(text(page)):
        reader.run(language, code)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_runs_and_quotes_its_own_output(page, reader):
    for section in text(page).split("\n## "):
        output = "".join("{} {!r} ".format(*reader.run(*block)) for block in blocks(section))
        assert unsupported(prose(section), output) == [], output


def test_a_misquoted_number_is_noticed():
    assert unsupported("It falls by 0.02, with an sd of 1.5.", "-0.024 1.61") == ["1.5"]


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("python", "import bayesreg as br\nbr.fit('rating ~ .', 'attitude.csv')", "attitude.csv"),
        ("sh", "bayesreg fit attitude.csv 'rating ~ .'", "status 2"),
        ("sh", "make demo", "only bayesreg"),
    ],
)
def test_an_example_that_a_reader_could_not_run_fails(language, code, message, tmp_path):
    with pytest.raises(Exception, match=message):
        Reader(tmp_path).run(language, code)


def test_every_command_has_a_valid_example():
    found = [block for page in PAGES + TUTORIALS for block in blocks(text(page))]
    shell = [code for kind, code in found if kind in ("sh", "console")]
    typed = [words[1:] for code in shell for words, _ in commands(code) if words[0] == "bayesreg"]
    assert {build_parser().parse_args(words).command for words in typed} == set(COMMANDS)


def test_the_gallery_draws_every_plot():
    last_lines = [code.splitlines()[-1] for _, code in blocks(text(DOCS / "gallery.md"))]
    drawn = re.findall(r"^br\.plots\.(\w+)\(", "\n".join(last_lines), flags=re.M)
    assert set(drawn) == set(br.plots.__all__)


def test_the_reference_lists_every_public_name():
    assert sorted(re.findall(r"~bayesreg\.(\w+)", text(DOCS / "reference.md"))) == sorted(
        br.__all__
    )


def test_every_sample_table_is_described(data_dir):
    names = re.findall(r"^\| (`.+?`) \|", text(DOCS / "datasets.md"), flags=re.M)
    described = re.findall(r"\w+", " ".join(names))
    assert sorted(described) == sorted(file.stem for file in data_dir.glob("*.csv"))
    credited = re.findall(r"`(\w+)\.csv`", text(data_dir / "README.md"))
    assert sorted(credited) == sorted(described)


def test_the_contents_list_every_page():
    listed = re.findall(r"^\| \[.+?\]\((\S+)\)", text(DOCS / "index.md"), flags=re.M)
    assert {DOCS / name for name in listed} == {*PAGES[1:], *TUTORIALS} - {DOCS / "index.md"}


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """Building the site checks the anchors too, but it does not read the README."""
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose(text(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []

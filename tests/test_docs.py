"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from bayesreg._cli.main import main
from bayesreg._cli.options import COMMANDS
from bayesreg._cli.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), flags=re.M | re.S)


def commands(page, language):
    text = "\n".join(blocks(page, language)).replace("\\\n", " ")
    return [
        shlex.split(line, comments=True) for line in re.findall(r"^bayesreg (.*)", text, flags=re.M)
    ]


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, data_dir, tmp_path, monkeypatch):
    """Blocks fenced as python or sh run. Those as py or console need your files, or long."""
    shutil.copytree(data_dir, tmp_path, dirs_exist_ok=True)
    shutil.copytree(data_dir.parent, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, code in enumerate(blocks(page, "python"), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)
    for words in commands(page, "sh"):
        assert main(words) == 0, words


def test_every_command_has_a_valid_example():
    typed = [words for page in PAGES for words in commands(page, "(?:sh|console)")]
    assert {build_parser().parse_args(words).command for words in typed} == set(COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""Run a page's examples as a reader would. The site and the tests share this.

Blocks fenced as ``python`` or ``sh`` run in the order of the page. Those fenced as ``py`` or
``console`` do not, because they need the reader's files or a long time. A block whose first line is
a comment with only a file's name, such as ``# study.toml``, is saved as that file.
"""

import ast
import contextlib
import io
import re
import shlex
import warnings
from pathlib import Path
from typing import Any

from bayesreg import BayesregWarning
from bayesreg._cli.main import main

_FILE = re.compile(r"# ([\w-]+\.(?:py|toml))\n")


def commands(code: str) -> list[tuple[list[str], str | None]]:
    """Split a shell block into each command's words, and the file that its output goes to."""
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
    return [
        (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
        for words in lines
        if words
    ]


class Reader:
    """Someone who starts in an empty folder, and types one page's examples."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names: dict[str, Any] = {}

    def run(self, language: str, code: str) -> tuple[str, Any]:
        """Run one block. Return what it printed, and the value of its last line."""
        printed, value = io.StringIO(), None

        def show(message: Warning | str, category: type[Warning], *_: Any) -> None:
            if issubclass(category, BayesregWarning):
                print(f"{category.__name__}: {message}", file=printed)

        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            warnings.catch_warnings(action="always", category=BayesregWarning),
        ):
            warnings.showwarning = show
            if named := _FILE.match(code):
                Path(named[1]).write_text(code, encoding="utf-8")
            elif language == "python":
                value = self._python(code)
            elif language == "sh":
                for words, target in commands(code):
                    _shell(words, target)
        return printed.getvalue(), value

    def _python(self, code: str) -> Any:
        tree = ast.parse(code)
        last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<example>", "exec"), self._names)
        if last is None:
            return None
        return eval(compile(ast.Expression(last.value), "<example>", "eval"), self._names)


def _shell(words: list[str], target: str | None) -> None:
    """Run a command in this process, which saves importing and compiling again."""
    if words[0] != "bayesreg":
        raise ValueError(f"An sh block runs only bayesreg. Fence `{words[0]}` as console.")
    with contextlib.ExitStack() as stack:
        if target:
            file = stack.enter_context(open(target, "w", encoding="utf-8"))
            stack.enter_context(contextlib.redirect_stdout(file))
        status = main(words[1:])
    if status:
        raise RuntimeError(f"`{shlex.join(words)}` ended with the status {status}.")

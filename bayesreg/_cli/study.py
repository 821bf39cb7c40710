"""Study files: a command and its options, in TOML."""

import tomllib
from pathlib import Path
from typing import Any

from bayesreg._cli.options import COMMANDS, OPTIONS
from bayesreg._core.errors import BayesregError, suggestion

VERSION = 1
MAX_BYTES = 2**20
TASKS = ("average", "fit", "assess", "compare", "classify")
_PATHS = ("data", "predict", "test", "output")
# A study may come from someone else, so it names no cluster and writes nothing but its report.
_NOT_IN_STUDIES = ("scheduler", "checkpoint", "save", "rows", "export", "json")
_OWN_KEYS: dict[str, type] = {
    "version": int,
    "task": str,
    "introduction": str,
    "data": str,
    "formula": list,
}
_KINDS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "text or a list of text",
}


def read_study(path: str) -> tuple[str, dict[str, Any]]:
    """Return a study's task and options, with its paths taken from the file's own folder."""
    file = Path(path)
    try:
        if file.stat().st_size > MAX_BYTES:
            raise BayesregError(f"{path} is larger than 1 MB, the limit for a study file.")
        content = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BayesregError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        hint = " For a Python file, use bayesreg validate." if file.suffix == ".py" else ""
        raise BayesregError(f"{path} is not valid TOML in UTF-8: {error}.{hint}") from error
    study = {key.lower().replace("-", "_"): value for key, value in content.items()}
    if len(study) < len(content):
        raise BayesregError(f"{path} gives one option twice, in two spellings.")
    version = _typed(path, "version", study.pop("version", VERSION), int)
    if version > VERSION:
        raise BayesregError(f"{path} is a version {version} study. Upgrade bayesreg to run it.")
    task = _typed(path, "task", study.pop("task", TASKS[0]), str).lower()
    if task not in TASKS:
        raise BayesregError(f"In {path}, the task {task!r} is unknown. {suggestion(task, TASKS)}")
    kinds = _OWN_KEYS | {
        name: OPTIONS[name].kind for name in COMMANDS[task].options if name not in _NOT_IN_STUDIES
    }
    for key in study:
        if key in _NOT_IN_STUDIES:
            raise BayesregError(f"In {path}, {key} is not allowed; it belongs on the command line.")
        if key not in kinds:
            raise BayesregError(
                f"In {path}, the task {task} has no option {key!r}. {suggestion(key, kinds)}"
            )
    for key in "data", "formula":
        if not study.get(key):
            raise BayesregError(
                f'{path} needs the key {key}, such as data = "a.csv", formula = "y ~ .".'
            )
    options = {key: _typed(path, key, value, kinds[key]) for key, value in study.items()}
    if not options.get("output", ".html").lower().endswith(".html"):
        raise BayesregError(f"In {path}, output must end in .html; got {options['output']!r}.")
    paths = (*_PATHS, "loss") if task == "classify" else _PATHS
    options |= {key: str(file.parent / options[key]) for key in paths if key in options}
    return task, {"output": f"{file.stem}.html"} | options


def _typed(path: str, key: str, value: Any, kind: type) -> Any:
    if kind is list and not isinstance(value, list):
        value = [value]
    if key in ("folds", "sheet") and type(value) is int:
        value = str(value)
    if key == "heredity" and isinstance(value, str):
        kind = str
    if key == "together":
        value = [" + ".join(map(str, g)) if isinstance(g, list) else g for g in value]
    if key == "labels" and value and isinstance(table := value[0], dict):
        value = [f"{name}={text}" for name, text in table.items()]
    if key == "missing":
        value = [str(code) if type(code) in (int, float) else code for code in value]
    texts = value if isinstance(value, list) else [value] * isinstance(value, str)
    right = type(value) is kind or (kind is float and type(value) is int)
    if not right or not all(isinstance(text, str) and "\0" not in text for text in texts):
        raise BayesregError(f"In {path}, {key} must be {_KINDS[kind]}; got {value!r}.")
    return value

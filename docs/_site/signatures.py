"""A Sphinx extension that fits autodoc to this package's classes and docstrings."""

import inspect
from typing import TYPE_CHECKING, Any

import bayesreg

if TYPE_CHECKING:
    from sphinx.application import Sphinx


def is_built_by_users(kind: type) -> bool:
    """Return whether a constructor is public: it takes nothing private, and makes no result."""
    if issubclass(kind, Exception | bayesreg.Result) or inspect.isabstract(kind):
        return False
    return not any(name.startswith("_") for name in inspect.signature(kind).parameters)


def _signature(app: "Sphinx", what: str, name: str, item: Any, *_: Any) -> tuple[str, None] | None:
    return ("", None) if what == "class" and not is_built_by_users(item) else None


def _skip(app: "Sphinx", what: str, name: str, item: Any, *_: Any) -> bool | None:
    # scikit-learn documents the methods that it adds to an estimator.
    return str(getattr(item, "__module__", "")).startswith("sklearn.") or None


def _keep_colons(app: "Sphinx", what: str, name: str, item: Any, _: Any, lines: list[str]) -> None:
    # Napoleon takes the words before a property's first colon for its type, so give it none.
    if what in ("property", "attribute") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app: "Sphinx") -> None:
    """Register the extension."""
    app.connect("autodoc-process-signature", _signature)
    app.connect("autodoc-skip-member", _skip)
    app.connect("autodoc-process-docstring", _keep_colons, priority=400)  # before Napoleon

"""Mending numba's cache of compiled code, which a full disk or a crash can leave cut short."""

import pickletools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def remove_damaged(files: Iterable[Path]) -> None:
    """Delete those of numba's cache files that are not whole, so that it compiles them again."""
    for path in files:
        with suppress(OSError):  # another process may be mending it too
            if not _is_whole(path):
                path.unlink()


def _is_whole(path: Path) -> bool:
    """Read a file's pickles to their ends without running them. An index has two."""
    with path.open("rb") as file:
        try:
            for _ in range(2 if path.suffix == ".nbi" else 1):
                list(pickletools.genops(file))
        except ValueError:
            return False
    return True

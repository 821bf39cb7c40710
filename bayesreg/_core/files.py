"""Outputs that are written whole or not at all."""

import errno
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesreg._core.errors import BayesregError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse an output that is a folder or an input, or whose folder takes no new file."""
    target = Path(os.path.expanduser(path))
    try:
        if target.is_dir():
            raise BayesregError(f"Cannot write {path}: it is a folder. Give a file name.")
        if not target.parent.is_dir():
            raise BayesregError(f"Cannot write {path}: there is no folder {target.parent}.")
        if target.exists() and not target.is_file():
            raise BayesregError(f"Cannot write {path}: it is not an ordinary file.")
        for source in map(os.path.expanduser, filter(None, inputs)):
            if target.exists() and os.path.exists(source) and target.samefile(source):
                raise BayesregError(f"Cannot write {path}: it is an input. Choose another name.")
        check_folder(target.resolve().parent, path)
    except OSError as error:
        raise BayesregError(f"Cannot write {path}: {error.strerror}.") from error
    return target


def check_folder(folder: Path, path: PathLike) -> None:
    """Refuse to write ``path`` into a folder that takes no new file. Only trying can tell."""
    probe = folder / f".{secrets.token_hex(6)}"
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        barred = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        cause = "the folder is read-only" if barred else error.strerror
        raise BayesregError(f"Cannot write {path}: {cause}.") from error


@contextmanager
def whole_file(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` only if the block succeeds.

    A file that is replaced keeps its mode and, where the system allows, its owner and group.
    """
    target = check_output(path, inputs).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        old = target.stat() if target.exists() else None
        draft.touch(0o600 if old else 0o666)  # never more open than what it replaces
        yield draft
        if old:
            for owners in (-1, old.st_gid), (old.st_uid, -1):
                with suppress(OSError, AttributeError):  # Windows has no chown
                    os.chown(draft, *owners)
            with suppress(OSError):  # some file systems have no modes
                draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    except OSError as error:
        raise BayesregError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)

"""Where PyTensor may write, even if its own folder cannot be made, as in a read-only home."""

import atexit
import os
import shutil
import sys
import tempfile
from configparser import RawConfigParser
from functools import cache
from pathlib import Path


@cache
def private_folder() -> Path:
    """Return a folder that only this user can read, and that goes when the process ends."""
    folder = tempfile.mkdtemp(prefix="bayesreg-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def ensure_cache_folder() -> None:
    """Give PyTensor a temporary folder if it cannot write to its own. It looks only on import."""
    if "pytensor" in sys.modules or all(map(_can_write, _folders())):
        return
    spare = private_folder() / "pytensor"
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir='{spare}',compiledir='{spare}'"


def _folders() -> list[Path]:
    """Return the folders that PyTensor will make, from its flags, its file or its default."""
    home = Path(os.path.expanduser("~"))
    local = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    file = RawConfigParser()
    paths = os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)
    file.read(map(os.path.expanduser, paths))
    settings = dict(file["global"]) if "global" in file else {}
    for flag in os.environ.get("PYTENSOR_FLAGS", "").split(","):
        name, _, value = flag.partition("=")
        settings[name.strip()] = value.strip(" '\"")
    default = Path(local, "PyTensor") if local else home / ".pytensor"
    base = settings.get("base_compiledir", default)
    folders = Path(base, "numba"), settings.get("compiledir", base)
    return [Path(os.path.expanduser(folder)).absolute() for folder in folders]


def _can_write(folder: Path) -> bool:
    """Return whether a folder takes new files or, if it is not there yet, could be made."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        return False
    return True

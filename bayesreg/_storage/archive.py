"""The container of a saved result: a NumPy ``.npz`` archive with one JSON member."""

import json
import os
import tokenize
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bayesreg import __version__
from bayesreg._core.arrays import Arrays
from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike, whole_file

FORMAT, VERSION = "bayesreg", 3
_HEADER = "header.json"


def write_archive(
    path: PathLike, header: Mapping[str, Any], arrays: Arrays, inputs: Iterable[PathLike | None]
) -> None:
    """Write the archive whole or not at all."""
    stamp = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    with whole_file(path, inputs) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A bare ZipInfo carries no time, so the same result gives the same bytes.
        archive.writestr(
            zipfile.ZipInfo(_HEADER), json.dumps(stamp | dict(header), allow_nan=False)
        )
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: PathLike) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays, having checked the version and every checksum."""
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(os.path.expanduser(path)):
        raise BayesregError(f"Cannot read {path}: there is no such file.")
    try:
        with zipfile.ZipFile(os.path.expanduser(path)) as archive:
            # Nothing is compressed, so reading cannot take more memory than the file's size.
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has compressed members")
            if archive.testzip() is not None:
                raise ValueError("a checksum does not match")
            header = json.loads(archive.read(_HEADER))
            _check_version(path, header)
            names = [name for name in archive.namelist() if name != _HEADER]
            return header, {name.removesuffix(".npy"): _array(archive, name) for name in names}
    except PermissionError as error:
        raise BayesregError(f"Cannot read {path}: {error.strerror}.") from error
    except (
        zipfile.BadZipFile,
        tokenize.TokenError,
        OSError,
        EOFError,
        RuntimeError,
        MemoryError,
        *MALFORMED,
    ) as error:
        raise damaged(path) from error


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError)


def damaged(path: PathLike) -> BayesregError:
    """Return the error for a file that is not a whole saved result."""
    return BayesregError(
        f"{path} is truncated, damaged, or not a result saved by bayesreg. "
        "Copy it again, or refit and save it again."
    )


def _check_version(path: PathLike, header: dict[str, Any]) -> None:
    if header["format"] != FORMAT or type(header["version"]) is not int or header["version"] < 1:
        raise ValueError("another format")
    if header["version"] > VERSION:
        raise BayesregError(
            f"{path} has format version {header['version']}, from a newer bayesreg; this one "
            f"({__version__}) reads up to version {VERSION}. Upgrade bayesreg to open it."
        )


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def nested(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """Put arrays in a folder of the archive."""
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays) -> Arrays:
    """Take the arrays of one folder."""
    start = f"{prefix}/"
    return {
        name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)
    }

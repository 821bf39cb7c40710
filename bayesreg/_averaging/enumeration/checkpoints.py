"""How far a run has come, and the file that lets it resume."""

import hashlib
import json
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from bayesreg._averaging.enumeration.plan import Chunk, Plan
from bayesreg._averaging.enumeration.totals import Pool, Totals
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.files import PathLike, check_output, whole_file
from bayesreg._models.coefficients.curves import Curve

# The versions hold the same things, but 1 was written before `Submodels` decided the models.
_FORMAT, _VERSION = "bayesreg enumeration checkpoint", 2
_DAMAGED = (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError)
_SUMS = [field.name for field in fields(Totals) if field.name != "pools"]


@dataclass(frozen=True, eq=False)
class Stage:
    """The state after the first ``done`` chunks.

    ``trail`` is a digest of those chunks. Row j of ``bars`` is the pools' bars after 2^j of them.
    """

    done: int
    trail: str
    totals: Totals
    bars: Floats

    @classmethod
    def start(cls, plan: Plan) -> Self:
        """Return the state before any chunk."""
        return cls(0, "", Totals.empty(len(plan.order), len(plan.columns) - 1), np.zeros((0, 4)))

    def after(self, chunk: Chunk, sums: Totals) -> Self:
        """Return the state with the next chunk added."""
        done, totals = self.done + 1, self.totals.merge(sums)
        bars = np.vstack([self.bars, totals.bars()]) if done.bit_count() == 1 else self.bars
        return type(self)(done, extend_trail(self.trail, chunk), totals, bars)

    def bars_for(self, index: int) -> Floats | None:
        """Return the bars that a chunk starts with, or None if it must wait for earlier chunks.

        They steer its random numbers, so they are fixed by its index and not by who finished first.
        """
        row = index.bit_length() - 2
        if row < 0:
            return np.full(4, -np.inf)
        return self.bars[row] if row < len(self.bars) else None


def extend_trail(trail: str, chunk: Chunk) -> str:
    """Return the digest of a run of chunks, given that of all but the last."""
    heads = chunk.heads.astype("<i2")
    return hashlib.sha256(f"{trail}{heads.shape}".encode() + heads.tobytes()).hexdigest()


def predates_submodels(path: PathLike | None) -> bool:
    """Return whether there is a checkpoint of version 1 at this path."""
    if path is None:
        return False
    try:
        with check_output(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return bool(json.loads(str(archive["header"]))["version"] == 1)
    except (OSError, *_DAMAGED):  # loading it says what is wrong
        return False


class Checkpoint:
    """A NumPy archive, with no pickles, that belongs to one problem."""

    def __init__(self, path: PathLike, factor: Factor, curve: Curve, plan: Plan, seed: int) -> None:
        self.path: Path = check_output(path)
        self.plan = plan
        self.version = 1 if predates_submodels(path) else _VERSION
        space = plan.space
        self.problem: dict[str, Any] = {
            "number of rows": int(factor.n),
            "formula": [space.terms, space.owner.tolist()],
            "prior": curve.identity(int(factor.n)),
            "set of models": [space.parents, space.forced.tolist(), int(space.max_size)],
            "seed": seed,
        }
        # These are compared up to rounding, since another machine's QR differs in its last bits.
        lengths = np.maximum(np.linalg.norm(factor.r, axis=0), np.finfo(float).tiny)
        unit = factor.r / lengths
        self.numbers = {
            "data": np.r_[(unit.T @ unit)[np.triu_indices(len(lengths))], np.log(lengths)],
            "prior on models": np.r_[space.size_weight, space.term_weight],
        }

    def save(self, stage: Stage) -> None:
        """Replace the file, whole or not at all."""
        header = {"format": _FORMAT, "version": self.version, "problem": self.problem}
        header |= {"done": stage.done, "trail": stage.trail, "first_tail": self.plan.first_tail}
        totals = stage.totals.trimmed()
        arrays: dict[str, Any] = {name: getattr(totals, name) for name in _SUMS}
        for i, pool in enumerate(totals.pools):
            arrays |= {f"{name}_{i}": values for name, values in pool._asdict().items()}
        with whole_file(self.path) as draft, draft.open("wb") as file:
            np.savez(file, header=json.dumps(header), bars=stage.bars, **self.numbers, **arrays)

    def load(self) -> Stage:
        """Return the stage in the file, or the start if there is no file."""
        if not self.path.exists():
            return Stage.start(self.plan)
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(str(archive["header"]))
                self._check(header, archive)
                sums: dict[str, Any] = {name: archive[name][()] for name in _SUMS}
                pools = (Pool(*(archive[f"{name}_{i}"] for name in Pool._fields)) for i in range(4))
                totals = Totals(**sums, pools=tuple(pools))
                return Stage(int(header["done"]), header["trail"], totals, archive["bars"])
        except OSError as error:
            raise self.refusal(f"it cannot be read ({error.strerror or error})") from error
        except _DAMAGED as error:
            raise self.refusal("it is not a checkpoint, or it is damaged") from error

    def refusal(self, reason: str = "its models were split up in another way") -> BayesregError:
        """Return the error for a file that this run can neither resume nor overwrite."""
        return BayesregError(
            f"Cannot resume from {self.path}: {reason}. Choose another file name, or delete the "
            "file to start again."
        )

    def _check(self, header: dict[str, Any], archive: Any) -> None:
        if header["format"] != _FORMAT:
            raise ValueError(header["format"])
        if header["version"] != self.version:
            raise self.refusal("it was written by a newer version of bayesreg")
        different = [
            name
            for name, mine in self.numbers.items()
            if archive[name].shape != mine.shape or not np.allclose(archive[name], mine, 0, 1e-11)
        ]
        problem = json.loads(json.dumps(self.problem))
        different += [name for name in problem if header["problem"][name] != problem[name]]
        if different:
            raise self.refusal(f"it is from a run that differs in its {different[0]}")
        if header["first_tail"] != self.plan.first_tail:
            raise self.refusal()

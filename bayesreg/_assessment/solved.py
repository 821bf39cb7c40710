"""What the rest of the package needs of a solved PyMC model, and comparisons that include one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._assessment import candidate_weights, narrative
from bayesreg._assessment.candidates import check_candidate
from bayesreg._assessment.criteria import HEADS
from bayesreg._assessment.losses import response_of
from bayesreg._assessment.scorecards import ScoringOptions
from bayesreg._assessment.scoring import score_all
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import Facade, inner
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing


class Maximum(NamedTuple):
    """The greatest log likelihood, over so many parameters, or the reason why there is none."""

    log_likelihood: float = np.nan
    parameters: int = 0
    why_none: str = ""


class HeldOut(NamedTuple):
    """Each observation's log density given the others, and how many of those are doubtful."""

    log_density: Floats | None = None
    accuracy: Accuracy = CLOSED_FORM
    doubtful: int = 0
    why_none: str = ""


class Constant(NamedTuple):
    """An arbitrary constant in an evidence. ``columns`` are what a flat variable multiplies."""

    name: str
    form: str
    columns: Floats | None = None

    def matches(self, other: "Constant") -> bool:
        """Return whether the two cancel in a Bayes factor."""
        if (self.name, self.form) != (other.name, other.form):
            return False
        if self.columns is None or other.columns is None:
            return True
        widths = {self.columns.shape[1], other.columns.shape[1]}
        return len(widths - {1}) < 2 and np.allclose(self.columns, other.columns, 1e-8, 1e-12)


class Entrant(NamedTuple):
    """All that a comparison takes from one model. ``masses`` marks rows that have no density."""

    y: Floats
    masses: Bools
    log_evidence: float
    accuracy: Accuracy
    constants: list[Constant]
    bic: float
    held_out: HeldOut
    notes: list[str]
    cautions: list[Caution]


class Solved(ABC):
    """The workings of `solve`, as the packages below its own see them."""

    @abstractmethod
    def entrant(self) -> Entrant:
        """Return its part in a comparison."""

    @abstractmethod
    def check(self, draws: int, chains: int, seed: int) -> Any:
        """Return a `Validation` of it against NUTS on the same model."""

    @abstractmethod
    def datatree(self, draws: int, chains: int, seed: int) -> Any:
        """Return its draws for ArviZ."""


def solved(result: object) -> Solved | None:
    """Return the workings of a result of `solve`, and None for anything else."""
    workings = inner(result) if isinstance(result, Facade) else None
    return workings if isinstance(workings, Solved) else None


def compare_solved(
    candidates: Any, model_prior: candidate_weights.ModelWeights
) -> "SolvedComparison":
    """Compare solutions with each other, and with fits of the same observations."""
    named = candidates if isinstance(candidates, Mapping) else {
        getattr(result, "formula", "") or f"model {place}": result
        for place, result in enumerate(candidates, 1)
    }  # fmt: skip
    if len(set(map(str, named))) < len(candidates):
        raise BayesregError("Two candidates have the same name. Give a dict that names each.")
    chances = candidate_weights.prior_probabilities(model_prior, list(map(str, named)))
    entrants = {
        str(name): own.entrant() if (own := solved(result)) else _of_fit(result)
        for name, result in named.items()
    }
    (first, one), *others = entrants.items()
    for name, other in others:
        if one.y.shape != other.y.shape or not np.allclose(one.y, other.y, rtol=1e-12, atol=0):
            raise BayesregError(
                f"{first!r} and {name!r} have different data, so their scores cannot be compared. "
                "Give them the same observations, on the same scale and in the same order."
            )
        if not np.array_equal(one.masses, other.masses):
            raise BayesregError(
                f"Of {first!r} and {name!r}, one gives probabilities, of counts or censored "
                "values, where the other gives densities. Use one kind of likelihood."
            )
    return SolvedComparison(entrants, chances)


def _of_fit(result: Any) -> Entrant:
    predictor = inner(fitted := check_candidate(result))
    if predictor.classifies:
        raise BayesregError(
            'A solution cannot be compared with a classifier. Use fit with family="binomial".'
        )
    rows, family = predictor.design.rows, predictor.design.encoder.schema.family
    options = ScoringOptions(folds=None, bootstrap=None)
    score = score_all({"fit": fitted}, options, None).by_name["fit"]
    counts, evidence, held = rows.counts.astype(int), predictor.evidence, HeldOut()
    if score.loo is not None and np.isfinite(score.loo.elpd):
        held = HeldOut(np.repeat(inner(score.loo).log_density, counts), score.loo.accuracy)
    masses = np.full(len(counts), bool(family and family.discrete))
    if rows.censoring is not None:
        masses = rows.censoring != 0
    constants = []
    if evidence and (evidence.scale != "proper" or evidence.controls):
        form = f"{evidence.scale} {evidence.family} {sorted(map(sorted, evidence.controls))}"
        constants = [Constant("the formula's flat priors", form)]
    return Entrant(
        np.repeat(response_of(rows), counts), np.repeat(masses, counts),
        evidence.log if evidence else np.nan, evidence.accuracy if evidence else CLOSED_FORM,
        constants, score.values["bic"], held, score.notes, score.cautions,
    )  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class SolvedComparison(Result):
    """What `compare` returns if a candidate is a `Solution`. Its members are a `Comparison`'s."""

    _entrants: dict[str, Entrant]
    _prior: pd.Series

    @property
    def n(self) -> int:
        """The number of observations."""
        return len(next(iter(self._entrants.values())).y)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        held = {name: each.held_out.log_density for name, each in self._entrants.items()}
        return pd.DataFrame(
            {k: x for k, x in held.items() if x is not None and np.isfinite(x).all()}
        )

    @cached_property
    def _criteria(self) -> pd.DataFrame:
        values = [(each.bic, each.log_evidence) for each in self._entrants.values()]
        frame = pd.DataFrame(values, self._prior.index, ["bic", "log_evidence"])
        frame["elpd_loo"] = self._rows.sum().astype(float)
        frame["elpd_loo_se"] = self._rows.std().astype(float) * np.sqrt(self.n)
        return frame.rename_axis("candidate")

    @cached_property
    def _mismatch(self) -> str | None:
        having = {k: e for k, e in self._entrants.items() if np.isfinite(e.log_evidence)}
        for (a, one), (b, other) in combinations(having.items(), 2):
            pairs = (one.constants, other.constants), (other.constants, one.constants)
            if odd := [c.name for own, its in pairs for c in own if not any(map(c.matches, its))]:
                return (
                    f"There is no Bayes factor between {narrative.quoted(a)} and "
                    f"{narrative.quoted(b)}: their evidences rest on different improper priors, "
                    f"potentials or scalings ({listing(dict.fromkeys(odd))}), whose constants do "
                    "not cancel. Write both with proper priors, and no Potential or total_size."
                )
        return None

    @cached_property
    def _comparable(self) -> pd.DataFrame:
        frame = self._criteria
        left_out = [name for name in frame if frame[name].count() < min(2, len(frame))]
        left_out += ["log_evidence"] if self._mismatch else []
        return frame.assign(**dict.fromkeys(left_out, np.nan))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each candidate, with its criteria and the `weights`."""
        return self._criteria.join(self.weights)

    @property
    def weights(self) -> pd.DataFrame:
        """The weights by candidate, as in a `Comparison`, but with none from AIC."""
        frame, stacking = self._comparable, np.nan
        if frame["elpd_loo"].count():
            shares = candidate_weights.best_mixture(self._rows.to_numpy(), np.ones(self.n))
            stacking = pd.Series(shares, self._rows.columns)
        return candidate_weights.weigh(frame, self._prior, stacking)

    @property
    def picks(self) -> pd.Series:
        """The candidate that each criterion prefers."""
        scores = self._comparable[["bic", "log_evidence", "elpd_loo"]] * [-1, 1, 1]
        picked = scores.dropna(axis=1, how="all").idxmax()
        return picked.rename("pick").rename_axis("criterion")

    @property
    def differences(self) -> pd.DataFrame:
        """Each candidate's ``difference`` from the best ``elpd_loo``, and its paired ``se``."""
        gaps = (
            self._rows.sub(self._rows[self.picks["elpd_loo"]], axis=0)
            if "elpd_loo" in self.picks
            else pd.DataFrame()
        )
        frame = pd.DataFrame({"difference": gaps.sum(), "se": gaps.std() * np.sqrt(self.n)})
        return pd.concat({"elpd_loo": frame}, names=["criterion", "candidate"])

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Comparison of models for {counted(self.n, 'observation')}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        found = narrative.of_weights(self.weights)
        if len(gaps := self.differences.droplevel(0).abs().sort_values("difference")) > 1:
            (best, second), (gap, se) = map(narrative.quoted, gaps.index[:2]), gaps.iloc[1]
            found.append(
                f"By leave-one-out, {best} leads {second} by {gap:.3g} with a paired standard "
                f"error of {se:.2g}."
            )
        return found + narrative.by_candidate({k: e.notes for k, e in self._entrants.items()})

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        own = {name: list(each.cautions) for name, each in self._entrants.items()}
        for name, each in self._entrants.items():
            if count := each.held_out.doubtful:
                text = (
                    f"Its leave-one-out density is unreliable for {counted(count, 'observation')}, "
                    "without which the posterior would be very different. Prefer the evidence."
                )
                own[name] += coded(pareto_k=text)
        return coded(no_bayes_factor=self._mismatch) + narrative.by_candidate(own)

    def tables(self) -> dict[str, Table]:
        """Return the tables ``weights`` and ``criteria``."""
        entrants = self._entrants.values()
        evidence = _worst([each.accuracy for each in entrants])
        loo = _worst([each.held_out.accuracy for each in entrants])
        caption = (
            "The posterior probability assumes that one candidate is true, and BIC approximates "
            "it. The stacking weight is a share in the mixture that best predicts held-out rows."
        )
        weights = candidate_weights.as_table(
            self.weights, evidence, {"stacking_weight": loo}, caption
        )
        frame = self._criteria.dropna(axis=1, how="all")
        ways = {"bic": Accuracy("exact", "at the likelihood's maximum"), "log_evidence": evidence}
        criteria = Table(
            "Criteria", frame, {name: ways.get(name, loo) for name in frame},
            "Higher is better for the log evidence and the elpd, and lower for BIC.",
        )  # fmt: skip
        return {
            "weights": weights,
            "criteria": formatted(criteria, heads=HEADS, stub=["Candidate"]),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        return plain(
            {
                "n": self.n,
                "candidates": self.table.reset_index(names="name").to_dict("records"),
                "picks": self.picks.to_dict(),
                "differences": self.differences.reset_index().to_dict("records"),
                "cautions": self.cautions(),
            }
        )


def _worst(ways: list[Accuracy]) -> Accuracy:
    return max(
        ways, key=lambda way: (["exact", "approximate", "sampled"].index(way.kind), way.error or 0)
    )

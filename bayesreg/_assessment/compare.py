"""Every criterion for several models, side by side."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesreg._assessment import candidate_weights, narrative
from bayesreg._assessment.across_scales import on_several_scales, score_across_scales
from bayesreg._assessment.assess import Assessment
from bayesreg._assessment.candidates import Candidates, gather
from bayesreg._assessment.criteria import CRITERIA, HEADS, in_order, worth_showing
from bayesreg._assessment.scorecards import Resamples, Scoreboard, ScoringOptions
from bayesreg._assessment.scoring import score_all
from bayesreg._assessment.solved import compare_solved, solved
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.options import SEED
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.predictor import Predictor
from bayesreg.priors import Prior
from bayesreg.priors._groups import GroupPrior

_SIDE_BY_SIDE = 8  # with more candidates than this, each gets a row instead of a column
_SHORT_NAME = 14
_AMONG = "A criterion picks among the candidates that have it."


@within_memory
def compare(
    candidates: Candidates,
    data: Data | None = None,
    *,
    family: str | None = None,
    prior: Prior | str | None = None,
    model_prior: candidate_weights.ModelWeights = None,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    controls: str | Sequence[str] | None = None,
    group_prior: GroupPrior | str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    loss: str | None = None,
    folds: Any = "auto",
    groups: Any = None,
    bootstrap: Resamples = "auto",
    test: Data | None = None,
    sigma: float | None = None,
    seed: int = SEED,
) -> "Comparison":
    """Score candidates by every criterion, on the same rows, folds and resamples.

    Parameters
    ----------
    candidates : list or dict
        Results of `fit`, `average` and `least_squares`, or of `classify`, or formulas to fit.
        A dict names them. They are refitted to the rows that they share if their missing values
        differ. Responses such as ``y`` and ``log(y)`` are compared by ``elpd_loo`` alone, with
        the Jacobian. Results of `solve` are compared with each other, and with fits of the same
        observations, by the evidence, BIC and leave-one-out alone.
    model_prior : list or dict of float, optional
        The candidates' prior weights, for the BIC and posterior weights. Equal by default.
    data, family, prior, weights, frequencies, offset, controls, group_prior, functions
        For formulas, as in `fit`.
    loss, folds, groups, bootstrap, test, sigma, seed
        As in `assess`.

    Returns
    -------
    Comparison
    """
    options = ScoringOptions(loss, folds, groups, bootstrap, test, sigma, seed)
    roles: dict[str, Any] = {"weights": weights, "frequencies": frequencies, "offset": offset}
    roles |= {"family": family, "controls": controls, "group_prior": group_prior}
    items = candidates.values() if isinstance(candidates, Mapping) else candidates
    if isinstance(items, Iterable) and any(map(solved, items)):
        given = roles | {"data": data, "prior": prior, "functions": functions, "loss": loss}
        given |= {"groups": groups, "test": test, "sigma": sigma}
        given |= {k: v for k, v in {"folds": folds, "bootstrap": bootstrap}.items() if not _off(v)}
        for name in (name for name, value in given.items() if value is not None):
            raise BayesregError(
                f"A solution is compared by its evidence, BIC and leave-one-out. Leave out {name}."
            )
        return cast(Comparison, compare_solved(candidates, model_prior))
    results = gather(candidates, data, prior, groups, functions=functions, **roles)
    chances = candidate_weights.prior_probabilities(model_prior, list(results))
    if on_several_scales(results):
        return Comparison(score_across_scales(results, options), chances)
    return Comparison(score_all(results, options, data), chances)


def _off(option: object) -> bool:
    return isinstance(option, str | int | None) and option in ("auto", 0, None)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result, Facade[Scoreboard]):
    """Several models' criteria and weights, as `compare` returns them."""

    _prior: pd.Series

    @property
    def n(self) -> int:
        """The number of observations on which every candidate is scored."""
        return self._inner.design.summary.n

    @property
    def table(self) -> pd.DataFrame:
        """A row for each candidate, with the criteria of `assess` and the `weights`."""
        return in_order(self._inner.frame).join(self.weights)

    @property
    def weights(self) -> pd.DataFrame:
        """The weights by candidate, each shared among those that have its criterion.

        The columns are ``prior``, ``aic_weight``, ``bic_weight``, ``posterior``,
        ``stacking_weight``, and ``log_bayes_factor`` against the greatest evidence.
        """
        return candidate_weights.weigh(self._comparable, self._prior, self._stacking[0])

    @property
    def picks(self) -> pd.Series:
        """The candidate that each criterion prefers; of equals, the one listed first.

        A criterion that cannot tell the candidates apart is left out.
        """
        picked = {name: winners[0] for name, winners in self._winners.items()}
        return pd.Series(picked, name="pick", dtype=object).rename_axis("criterion")

    @cached_property
    def _winners(self) -> dict[str, list[str]]:
        frame, found = self._comparable, {}
        for name, criterion in CRITERIA.items():
            if criterion.direction and name in frame:
                losses = frame[name].dropna() * criterion.direction
                best = np.isclose(losses, losses.min(), rtol=1e-12, atol=0)
                if not best.all():
                    found[name] = list(losses.index[best])
        return found

    @property
    def differences(self) -> pd.DataFrame:
        """By criterion and candidate: the ``difference`` from the best, and its paired ``se``.

        It covers the criteria that are sums or means over held-out observations.
        """
        frame, records = self._inner.frame, []
        for name, criterion in CRITERIA.items():
            each = {
                candidate: score.pointwise[name]
                for candidate, score in self._inner.by_name.items()
                if name in score.pointwise and not np.isnan(frame.loc[candidate, name])
            }
            if len(each) < 2 or name in self._refusals:
                continue
            best = min(each.values(), key=lambda losses: losses.mean)
            # elpd is a sum of log densities, where the others are mean losses.
            scale = -best.n / 2 if criterion.direction < 0 else 1.0
            for candidate, losses in each.items():
                gap = losses.minus(best)
                records.append((name, candidate, scale * gap.mean + 0.0, abs(scale) * gap.se))
        table = pd.DataFrame(records, columns=["criterion", "candidate", "difference", "se"])
        return table.set_index(["criterion", "candidate"])

    @property
    def assessments(self) -> dict[str, Assessment]:
        """Each candidate's own assessment, with its leave-one-out rows or confusion table."""
        scores = self._inner
        return {
            name: Assessment(replace(scores, by_name={name: score}))
            for name, score in scores.by_name.items()
        }

    def to_arviz(self) -> dict[str, Any]:
        """Return each candidate's exact leave-one-out values, ready for ``arviz.compare``."""
        if reason := self._refusals.get("elpd_loo"):
            raise BayesregError(reason)
        found = {}
        for name, score in self._inner.by_name.items():
            if score.loo is None or np.isnan(score.loo.elpd):
                raise BayesregError(f"The candidate {name!r} has no elpd_loo to pass to ArviZ.")
            found[name] = score.loo.to_arviz()
        return found

    def _having(self, criterion: str) -> list[Predictor]:
        scores = self._inner.by_name.values()
        return [score.result for score in scores if not np.isnan(score.values[criterion])]

    @cached_property
    def _refusals(self) -> dict[str, Caution]:
        """The criteria whose values cannot be compared, with the reason."""
        ratio = candidate_weights.why_no_likelihood_ratio(self._having("aic"))
        if any(score.exact_fit for score in self._inner.by_name.values()):
            ratio = Caution(
                "AIC and BIC pick nothing, since one candidate's likelihood has no maximum.",
                "exact-fit",
            )
        factor = candidate_weights.why_no_bayes_factor(self._having("log_evidence"))
        reasons = {"aic": ratio, "aicc": ratio, "bic": ratio, "log_evidence": factor}
        return {name: why for name, why in reasons.items() if why} | self._inner.incomparable

    @cached_property
    def _comparable(self) -> pd.DataFrame:
        frame = self._inner.frame
        alone = [name for name in frame if frame[name].count() < min(2, len(frame))]
        return frame.assign(**dict.fromkeys([*self._refusals, *alone], np.nan))

    @cached_property
    def _stacking(self) -> tuple[pd.Series, str | None]:
        return candidate_weights.stacking_weights(self._inner)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        encoders = (score.result.design.encoder for score in self._inner.by_name.values())
        return f"Comparison of models for {listing(dict.fromkeys(e.response for e in encoders))}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        picks = {
            name: " or ".join(map(narrative.quoted, winners[:4]))
            for name, winners in self._winners.items()
        }
        notes = {name: score.notes for name, score in self._inner.by_name.items()}
        picked = narrative.of_picks(pd.Series(picks, dtype=object), self.n)
        margin = narrative.of_margin(self._inner, self.differences, yardstick(self))
        if margin and list(picks) == [yardstick(self)]:
            picked = []  # the margin names the leader, and says whether to believe it
        return [
            *picked,
            *margin,
            *narrative.of_weights(self.weights),
            *narrative.by_candidate(notes),
            *self._inner.notes,
            self._inner.design.summary.sentences()[0],
        ]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        own = {name: score.cautions for name, score in self._inner.by_name.items()}
        reasons = dict.fromkeys(self._refusals.values())
        return [*reasons, *self._inner.cautions, *narrative.by_candidate(own)]

    @property
    def _labels(self) -> dict[str, str]:
        """Column headings: the candidates' names if all are short, and otherwise M1, M2, ..."""
        names = list(self._inner.by_name)
        short = max(map(len, names)) <= _SHORT_NAME and "pick" not in names
        if short or len(names) > _SIDE_BY_SIDE:
            return dict(zip(names, names, strict=True))
        return {name: f"M{place + 1}" for place, name in enumerate(names)}

    def tables(self) -> dict[str, Table]:
        """Return the tables ``weights``, ``criteria`` and ``differences``."""
        scores, labels = self._inner, self._labels
        names = worth_showing(scores.frame)
        criteria = scores.frame[names]
        heads, stub, rows = HEADS, "Candidate", None
        if len(labels) <= _SIDE_BY_SIDE:
            criteria = criteria.rename(labels).T.rename_axis(index="criterion", columns=None)
            heads, stub, rows = {"pick": "Picks"}, "Criterion", HEADS
            criteria["pick"] = [
                ", ".join(labels[w] for w in self._winners.get(name, ())) for name in names
            ]
        weights, (_, held_out) = self.weights, self._stacking
        ways = {
            "aic_weight": scores.accuracy("aic"),
            "stacking_weight": Accuracy(
                "exact" if held_out == "leave-one-out" else "sampled",
                f"optimised on {held_out} densities",
            ),
        }
        if any(name != label for name, label in labels.items()):
            weights.insert(0, "label", pd.Series(labels))
        accuracy = {name: scores.accuracy(name) for name in names}
        tables = {
            "weights": candidate_weights.as_table(
                weights, scores.accuracy("log_evidence"), ways, narrative.WEIGHTS
            ),
            "criteria": formatted(
                Table("Criteria", criteria, accuracy, f"{narrative.caption(scores)} {_AMONG}"),
                heads=heads,
                stub=[stub],
                rows=rows,
            ),
        }
        gaps = self.differences.rename(labels, level="candidate")
        gaps = gaps[gaps.index.isin(names, "criterion") & (gaps["difference"] != 0)]
        if len(gaps):
            shown = {name: accuracy[name] for name in gaps.index.unique("criterion")}
            title = "Differences from the best candidate"
            tables["differences"] = formatted(
                Table(title, gaps, shown, narrative.DIFFERENCES),
                heads={"difference": "Difference", "se": HEADS["se"]},
                stub=["Criterion", "Candidate"],
                rows=HEADS,
            )
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        results = {name: score.result for name, score in self._inner.by_name.items()}
        candidates = [
            {"name": name, "formula": results[name].formula, "method": results[name].method} | row
            for name, row in self.table.to_dict("index").items()
        ]
        return plain(
            narrative.settings(self._inner)
            | {
                "candidates": candidates,
                "picks": self.picks.to_dict(),
                "differences": self.differences.reset_index().to_dict("records"),
                "cautions": self.cautions(),
            }
        )


def yardstick(comparison: Comparison) -> str | None:
    """Return the criterion with paired errors that covers most candidates and suits the rows."""
    scores = inner(comparison)
    order = ["cv_error"] if scores.dependent else ["elpd_loo", "cv_error", "loo_error"]
    if scores.options.loss is not None:  # the user has said what matters
        order.sort(key=lambda name: name == "elpd_loo")
    covered = comparison.differences.index.get_level_values("criterion").tolist()
    return max((name for name in order if name in covered), key=covered.count, default=None)

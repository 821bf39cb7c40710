"""All that an average holds and prints, against sums and draws over all its models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.enumeration.sliced import WORTH_SLICING
from bayesreg._averaging.weights.search_result import ModelSums
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.joint import Joint
from bayesreg._display.wording import counted
from bayesreg._validation.checks.derived import compare_derived
from bayesreg._validation.checks.draws import Comparer, Weighted, compare_averaged
from bayesreg._validation.checks.evidences import bridged, weighed
from bayesreg._validation.checks.fit import USUAL_DRAWS, ChainOptions
from bayesreg._validation.checks.model_chains import sum_by_chains
from bayesreg._validation.claims.comparisons import Compared, compare_estimate
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.claims.second_look import LONGER
from bayesreg._validation.pymc.diagnostics import SMALLEST_ESS
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.base import Twin
from bayesreg._validation.twins.choices import Choices, Sums, sum_listed, sum_prior

MOST_LISTED = 2**17
_EVALUATIONS = 300_000  # of models, by the chains
_MOST_VALUES = 2**23  # draws times coefficients
_LIMIT = 1e-5  # an enumeration promises a tenth of this in a log Bayes factor
_SLICING = 1e-4  # the error of a sum over slices, beyond which it carries a caution
_SHOWN = 20  # of many like comparisons, the worst are listed
_WEIGHED = 20  # leading models whose evidences get importance sampling
_VAGUEST = 0.03  # a log evidence that may have a larger error is not compared by itself
_BRIDGED, _BRIDGED_LEADING = 8, 5
_MOST_WEIGHED, _MOST_WITH_TERMS = 600, 400  # models that each get a proposal fitted to them
_CHEAP_DRAWS = 4  # from linear models, for each of NUTS
_EVIDENCE, _BIC = 0, 1


def check_average(
    found: Validation,
    average: Averaged,
    sampling: ChainOptions,
    tolerance: Mapping[str, float] | None = None,
) -> tuple[Validation, Weighted]:
    """Add the comparisons of a whole average to those of its best model. Return its draws too."""
    check = _Check(average, twin_for(average.model), Choices.of(average), sampling)
    rows = [*check.of_prior(), *check.of_posterior(), *check.of_bic()]
    drawn, weighing = check.draws()
    evidences, problems = check.of_evidences(weighing is not None)
    rows += evidences
    if weighing is not None:
        rows += check.of_weights(drawn, weighing)
        if (worth := drawn.weights.size / np.mean(drawn.weights**2)) < SMALLEST_ESS:
            problems.append(f"The weighted draws of the average are worth {worth:.0f}. Take more.")
    comparer = Comparer(average, drawn, (tolerance or {}).get("quantile", 0))
    notes = [*check.notes(drawn, weighing is not None), *compare_averaged(comparer, average)]
    notes += compare_derived(comparer, check.twin, check.rng)
    return extended(found, [*rows, *comparer.rows], problems=problems, notes=notes), drawn


class _Weighing(NamedTuple):
    """Each draw's model, the log of the mean weight, and its error from leaving models out."""

    picks: Ints
    log_mean: float
    error: float


def _thinned(picks: Ints, most: float, rng: np.random.Generator) -> tuple[Ints, float]:
    """Let a sample of the rarer models stand for them all. Return the error in a chance of 1/2."""
    times = np.bincount(picks.ravel())
    if np.count_nonzero(times) <= most:
        return picks, 0.0
    half, picks = int(most) // 2, picks.copy()
    rare = ~np.isin(picks, np.argsort(-times, kind="stable")[:half])
    picks[rare] = rng.choice(rng.choice(picks[rare], half), rare.sum())
    return picks, np.sqrt(rare.mean() * (1 / half + 1 / len(picks))) / 2


@dataclass(eq=False)
class _Check:
    """The twin's account of one average."""

    average: Averaged
    twin: Twin
    choices: Choices
    sampling: ChainOptions

    def __post_init__(self) -> None:
        average = self.average
        self.rng = np.random.default_rng([self.sampling["seed"], 2])
        # More draws than usual also raise the limits that would keep a second look from sharpening.
        self.effort = int(np.clip(self.sampling["draws"] // USUAL_DRAWS, 1, LONGER))
        self.listed = average.rules.listed or (
            average.n_models <= min(MOST_LISTED, average.model.method.most_refitted)
        )
        self.within = average.model.accuracy.error or 0.0  # in each model's log evidence
        # A search over slices of the hyperparameters has a coarser grid.
        many = average.search == "enumerate" and average.n_models > WORTH_SLICING
        if many and not average.model.method.curve and average.model.method.slices():
            self.within = max(self.within, _SLICING)
        self.leaders, self.table = average.leaders
        self.labels = self.choices.labels(self.leaders)
        self.terms = [str(term) for term in average.inclusion.index]
        # In how many of the models that were summed the twin found the evidence, and BIC, itself.
        self.own, self.n_drawn = np.zeros(2, int), 0

    def _scores(self, models: Bools, by_twin: bool = True) -> tuple[Floats, np.ndarray]:
        """Return log evidences and −BIC / 2, (2, m), and how many of each are the twin's own."""
        columns, n = self.choices.columns(models), self.choices.n
        own = self.twin.score(columns, self.rng) if by_twin else None
        found = np.array([own[0], -own.bic(n) / 2]) if own else np.full((2, len(models)), np.nan)
        known = ~np.isnan(found)
        for start in range(0, len(lacking := np.flatnonzero(~known.all(axis=0))), 2**12):
            part = lacking[start : start + 2**12]
            theirs = self.average.model.score(columns[part])
            found[:, part] = np.where(
                known[:, part], found[:, part], [theirs[0], -theirs.bic(n) / 2]
            )
        return found, known.sum(axis=1)

    @cached_property
    def _leading(self) -> tuple[Floats, np.ndarray]:
        return self._scores(self.leaders)

    @cached_property
    def limit(self) -> float:
        """The largest gap in a log evidence that rounding explains, as measured in the leaders."""
        first = self._leading[0][_EVIDENCE]
        again = self._scores(self.leaders, by_twin=self._leading[1][_EVIDENCE] > 0)[0][_EVIDENCE]
        stated = self.average.model.score(self.choices.columns(self.leaders)).rounding
        noise = np.abs(first - again).max() + np.max(stated) + 1e-14 * np.abs(first).max()
        return _LIMIT + 10 * float(noise)

    @cached_property
    def prior(self) -> Sums | None:
        """The prior's sums, which are not normalised."""
        if not self.listed:
            return sum_prior(self.choices)
        models = self.choices.every_model()
        return sum_listed(self.choices, models, self.choices.log_weight(models))

    def log_prior(self, models: Bools) -> Floats:
        """Return log prior probabilities; if they cannot be summed, by the result's own total."""
        if self.prior:
            return self.choices.log_weight(models) - self.prior.log_total
        best = self.average.space.log_weight(self.leaders[:1]) - self.average.prior_sums.log_total
        return self.choices.log_weight(models) - self.choices.log_weight(self.leaders[:1]) + best

    @cached_property
    def _every_score(self) -> Floats:
        assert self.prior
        scores, self.own = self._scores(self.prior.models)
        return scores

    def _sums(self, row: int, claimed: ModelSums, evaluations: int) -> Sums:
        if self.listed and self.prior:
            models = self.prior.models
            return sum_listed(self.choices, models, self.log_prior(models) + self._every_score[row])

        def log_weight(models: Bools) -> Floats:
            return self.log_prior(models) + self._scores(models, by_twin=False)[0][row]

        evaluations = self.effort * min(evaluations, self.average.model.method.most_refitted)
        return sum_by_chains(self.choices, log_weight, claimed.sample, evaluations, self.rng)

    @cached_property
    def posterior(self) -> Sums:
        """The sums under the evidences."""
        return self._sums(_EVIDENCE, self.average.searched.exact, _EVALUATIONS)

    def _rows(
        self, names: Sequence[str], statistic: str, claimed: Any, estimate: Any, error: Any = 0.0
    ) -> list[Compared]:
        """Compare many numbers: up to rounding or, with an ``error``, statistically."""
        claimed, estimate, error = np.broadcast_arrays(np.array(claimed, ndmin=1), estimate, error)
        scale = np.hypot(error, self.limit / 2)
        tested = np.flatnonzero(~np.isnan(estimate) & np.isfinite(scale))
        sizes = np.nan_to_num(np.abs(claimed - estimate) / scale, nan=np.inf)[tested]
        rows = [
            compare_estimate(names[i], statistic, claimed[i], estimate[i], scale[i])
            if error[i] and not np.isnan(claimed[i])
            else Compared(names[i], statistic, claimed[i], estimate[i], limit=self.limit)
            for i in np.sort(tested[np.argsort(-sizes, kind="stable")[:_SHOWN]])
        ]
        return [replace(row, family=1 + len(tested) - len(rows)) for row in rows[:1]] + rows[1:]

    def _of_sums(
        self, sums: Sums, column: str, statistics: tuple[str, str], claimed: ModelSums | None
    ) -> Iterator[Compared]:
        """Compare one column of the tables of terms and of sizes."""
        sizes = self.average.sizes[column].reindex(range(len(sums.sizes)), fill_value=0.0)
        errors = claimed.errors if claimed else {}
        terms = self.average.inclusion[column].to_numpy(), expit(sums.log_odds)
        by_size = [f"size {size}" for size in sizes.index]
        for names, statistic, claim, estimate, error, key in [
            (self.terms, statistics[0], *terms, sums.inclusion_error, "inclusion"),
            (by_size, statistics[1], sizes.to_numpy(), sums.sizes, sums.size_error, "sizes"),
        ]:
            if claimed:
                chains = 0 if sums.states is None else len(sums.states)
                # The worth of one draw in the sample behind the claim and the chains' starts.
                draw = 4 * claimed.sample.error**2 * bool(chains or errors)
                variance = error**2 * (1 + draw * chains) + errors.get(key, 0.0) ** 2
                variance += (self.within * (column == "posterior")) ** 2
                error = self._error(claim - estimate, variance, draw + (chains and 1 / chains))
            yield from self._rows(names, statistic, claim, estimate, error)

    def _error(self, gaps: Floats, variance: Any, draw: float) -> Floats:
        """Return the standard errors of gaps in probabilities, given the worth of one ``draw``.

        A rare event that no draw met shows in no variance, so this follows Bernstein's inequality.
        """
        return np.sqrt(variance + draw * (draw + np.nan_to_num(np.abs(gaps))))

    def _of_models(
        self, sums: Sums, row: int, claimed: ModelSums, column: str, statistic: str
    ) -> list[Compared]:
        """Compare the weights of the leading models."""
        logs = self.log_prior(self.leaders) + self._leading[0][row] - sums.log_total
        claim = self.table[column].to_numpy()
        estimate = np.where(self.choices.allows(self.leaders), np.exp(logs), 0.0)
        counting = bool(claimed.errors) and not np.isfinite(claimed.log_total)
        draw = 4 * claimed.sample.error**2 * counting
        shared = np.hypot(sums.total_error, 0 if counting else claimed.errors.get("log_total", 0))
        variance = draw * estimate + (shared * np.maximum(claim, estimate)) ** 2
        error = self._error(claim - estimate, variance + self.within**2 * (row == _EVIDENCE), draw)
        return self._rows(self.labels, statistic, claim, estimate, error)

    def of_prior(self) -> Iterator[Compared]:
        """Compare the prior probabilities, and the number of models."""
        if not (prior := self.prior):
            return
        yield from self._of_sums(prior, "prior", ("model prior", "model prior"), None)
        estimate = np.exp(self.log_prior(self.leaders))
        yield from self._rows(self.labels, "model prior", self.table["prior"], estimate)
        if self.listed and self.average.n_models != len(prior.models):
            yield from self._rows(["models"], "number", self.average.n_models, len(prior.models))

    def of_posterior(self) -> Iterator[Compared]:
        """Compare the probabilities of terms, sizes and models, and the total evidence."""
        average, sums, claimed = self.average, self.posterior, self.average.searched.exact
        kinds = "inclusion probability", "model probability"
        yield from self._of_sums(sums, "posterior", kinds, claimed)
        yield from self._of_models(sums, _EVIDENCE, claimed, "probability", kinds[1])
        if average.log_evidence is not None:
            own = np.hypot(claimed.errors.get("log_total", 0.0), self.within)
            pair, error = (average.log_evidence, sums.log_total), np.hypot(own, sums.total_error)
            yield from self._rows(["the average"], "total log evidence", *pair, error)
        if self.listed and self.prior and not claimed.errors:
            ranks = [f"the model ranked {rank + 1}" for rank in range(len(self.table))]
            best = np.sort(softmax(sums.log_weights))[::-1]
            best = np.pad(best, (0, len(ranks)))[: len(ranks)]
            yield from self._rows(ranks, kinds[1], self.table["probability"], best, self.within)[:1]
            with np.errstate(invalid="ignore"):
                factors = sums.log_odds - self.prior.log_odds
            claim = average.inclusion["log_bayes_factor"]
            factors[~np.isfinite(factors)] = np.nan
            yield from self._rows(self.terms, "log Bayes factor", claim, factors, 2 * self.within)
            if "matched_bayes_factor" in average.inclusion:
                yield from self._of_matched(self.prior)

    def _of_matched(self, prior: Sums) -> list[Compared]:
        """Compare the Bayes factors between the models that differ in one term alone."""
        members, parents = self.choices.members(prior.models), self.average.design.encoder.parents
        known, factors = set(map(bytes, members)), np.full(len(parents), np.nan)
        for term, flip in enumerate(np.eye(len(parents), dtype=bool)):
            paired = np.array([bytes(other) in known for other in members ^ flip])
            paired &= ~members[:, [term in own for own in parents]].any(axis=1)
            if (sides := paired & [members[:, term], ~members[:, term]]).any(axis=1).all():
                odds = [
                    logsumexp(sums.log_weights[sides[0]]) - logsumexp(sums.log_weights[sides[1]])
                    for sums in (self.posterior, prior)
                ]
                factors[term] = odds[0] - odds[1]
        claim = self.average.matched_log_factors
        names = [f"{term}, across matched models," for term in self.terms]
        return self._rows(names, "log Bayes factor", claim, factors, 2 * self.within)

    def of_bic(self) -> Iterator[Compared]:
        """Compare the BIC weights."""
        average, claimed = self.average, self.average.searched.bic
        if not average.has_bic:
            return
        yield from self._rows(self.labels, "BIC", self.table["bic"], -2 * self._leading[0][_BIC])
        if not (self.listed or len(claimed.sample.weights)):
            return
        sums = self._sums(_BIC, claimed, _EVALUATIONS // 4)
        yield from self._of_sums(sums, "bic_weight", ("BIC weight", "BIC weight"), claimed)
        yield from self._of_models(sums, _BIC, claimed, "bic_weight", "BIC weight")
        if self.listed:
            gaps = softmax(sums.log_weights) - softmax(self.posterior.log_weights)
            pair = average.total_variation, np.abs(gaps).sum() / 2
            error = average.accuracy["total_variation"].error or 0.0
            yield from self._rows(["the models, in total variation,"], "BIC weight", *pair, error)

    def draws(self) -> tuple[Weighted, _Weighing | None]:
        """Draw models and their coefficients, which PyMC's density weighs if it can."""
        sums, size = self.posterior, len(self.average.posterior.names)
        count = self.sampling["draws"] * self.sampling["chains"]
        count *= _CHEAP_DRAWS if self.twin.exact else 1
        most = _MOST_WITH_TERMS if self.twin.terms else _MOST_WEIGHED
        picks = sums.pick(min(count, max(_MOST_VALUES * self.effort // size, 2000)), self.rng)
        picks, thinning = _thinned(
            picks, np.inf if self.twin.exact else most * self.effort, self.rng
        )
        kept, which, times = np.unique(picks.ravel(), return_inverse=True, return_counts=True)
        columns, self.n_drawn = self.choices.columns(sums.models[kept]), len(kept)
        error = np.hypot(thinning, 0 if self.listed else self.average.searched.exact.sample.error)
        if proposed := self.twin.propose(columns, which, self.rng):
            evidence = sums.log_weights[kept] - self.log_prior(sums.models[kept])
            logs = proposed.log_weight - evidence[which]
            weights = np.exp(logs - (mean := float(logsumexp(logs) - np.log(logs.size))))
            between = (np.bincount(which, weights) / times)[which].std()
            drawn = Weighted(proposed.values, weights.reshape(picks.shape), error)
            return drawn, _Weighing(picks, mean, 2 * thinning * between)
        models, own = self.average.model, self.average.posterior
        parts = [(part, times[rows] / picks.size) for rows, part in models.condition(columns)]
        values = Joint(own.names, parts, own.accuracy, own.level).draw(picks.size, self.rng)
        error = np.hypot(error, 0.5 / np.sqrt(len(picks)))
        return Weighted(self.twin.read(values), np.ones((picks.size, 1)), error), None

    def of_weights(self, drawn: Weighted, weighing: _Weighing) -> Iterator[Compared]:
        """Compare the total and the inclusion probabilities with where PyMC's weights move them."""
        average, weights, (picks, log_mean, thinning) = self.average, drawn.weights, weighing
        error = np.hypot(weights.mean(axis=1).std() / np.sqrt(len(weights)), thinning)
        total = self.posterior.log_total if average.log_evidence is None else average.log_evidence
        total = float(np.nan_to_num(total))
        rows = self._rows(["the average"], "log evidence", total, total + log_mean, error)
        yield from (replace(row, detail="by importance sampling") for row in rows)
        if self.own[_EVIDENCE]:  # the sums were already PyMC's
            return
        members, claim = self.choices.members(self.posterior.models), average.inclusion["posterior"]
        # Only the shift is estimated, so the error is that of the weights and not of the models.
        shifts = np.array(
            [((weights - 1) * (has[picks] - has[picks].mean())).mean(axis=1) for has in members.T]
        )
        error = np.hypot(shifts.std(axis=1) / np.sqrt(len(weights)), thinning / 2)
        # A few draws that have a term, or lack it, say little about their own spread.
        error = np.hypot(error, 2 * weights.std() / len(weights))
        names = [f"including {term}" for term in self.terms]
        yield from self._rows(names, "probability", claim, claim + shifts.mean(axis=1), error)

    def of_evidences(self, proposes: bool) -> tuple[list[Compared], list[str]]:
        """Compare single models' evidences with PyMC's, by the best means that the twin has."""
        claimed, columns = self.table["log_evidence"].to_numpy(), self.choices.columns(self.leaders)
        labels, problems, how = self.labels, list[str](), "by the density identity"
        estimate, error, stated = self._leading[0][_EVIDENCE], *np.zeros((2, len(claimed)))
        if self.average.model.method.is_rough:
            # Only the total's error is stated, to which a model adds by its probability.
            stated = self.within / self.table["probability"].to_numpy().clip(1e-300)
        chosen, run = np.arange(max(1, int(np.sum(stated <= _VAGUEST)))), (self.sampling, self.rng)
        if self._leading[1][_EVIDENCE]:
            estimate, error = estimate[chosen], error[chosen]
        elif proposes and (found := weighed(self.twin, columns[chosen[:_WEIGHED]], *run)):
            chosen, (estimate, error), how = chosen[:_WEIGHED], found, "by importance sampling"
        else:
            others = np.linspace(_BRIDGED_LEADING, chosen[-1], _BRIDGED - _BRIDGED_LEADING)
            chosen = np.intersect1d(chosen, np.r_[:_BRIDGED_LEADING, others].astype(int))
            labels, how = [labels[i] for i in chosen], "by bridge sampling"
            estimate, error = bridged(self.twin, columns[chosen], labels, *run, problems.append)
        error = np.hypot(error, stated[chosen])
        rows = self._rows(labels, "log evidence", claimed[chosen], estimate, error)
        problems += [
            f"PyMC gave no evidence for {labels[i]}." for i in np.flatnonzero(np.isinf(error))
        ]
        return [replace(row, detail=how) for row in rows], problems

    def notes(self, drawn: Weighted, has_weights: bool) -> Iterator[str]:
        """Say what was tested, and against what."""
        average, sums = self.average, self.posterior
        best = self.labels[0].removeprefix("the model ")
        yield f"PyMC's sampler ran on the most probable model, {best}."
        source = "PyMC's log density" if self.own[_EVIDENCE] else "bayesreg's evidence for each"
        if sums.states is None:
            how = f"summed again over {counted(len(sums.models), 'model')}, which is all of them"
        else:
            how = (
                f"estimated again by {len(sums.states):,} chains of {sums.states.shape[1]} sweeps "
                "over the indicators, which start at the result's own models and so could miss a "
                "distant mode with it"
            )
        yield (
            f"The probabilities of terms, sizes and models and the total evidence were {how}, "
            f"from {source} and a model prior derived anew."
        )
        draws = f"{drawn.weights.size:,} draws from {counted(self.n_drawn, 'model')}"
        if has_weights:
            tests = "" if self.own[_EVIDENCE] else " Those weights test the evidences too."
            yield (
                f"The averages were compared with {draws}, each weighted by PyMC's log density."
                f"{tests}"
            )
        else:
            yield (
                f"The averages were compared with {draws}. Those draws are bayesreg's own, since "
                "PyMC's weights were too uneven. PyMC tested the evidences of up to "
                f"{_BRIDGED} leading models, by bridge sampling, and no others."
            )
        if average.has_bic and self.own[_BIC] < len(sums.models):
            yield (
                f"The twin maximised the likelihood itself in {counted(int(count), 'model')}, and "
                "the other BICs are bayesreg's own."
                if (count := self.own[_BIC] or self._leading[1][_BIC])
                else "The BIC weights were summed again from bayesreg's own BIC for each model."
            )
        if not self.listed or average.searched.exact.errors:
            yield "The inclusion Bayes factors were not compared."
        if not self.prior:
            yield "The model prior is too tangled to sum again, so its total is untested."
        if not np.isfinite(sums.total_error):
            yield "The posterior is too diffuse to test the total evidence, or a model's share."

"""Logistic regression averaged over models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.constraints import build_space
from bayesreg._averaging.plain import TOP, list_models
from bayesreg._averaging.space import Census, Space
from bayesreg._classification.aliasing import dependence, factor_of
from bayesreg._classification.classifier import Arrays, Shapes
from bayesreg._classification.logistic import LAPLACE, Logistic, prepare, separation_warning
from bayesreg._classification.newton import Objective
from bayesreg._classification.separation import maximise_likelihood
from bayesreg._classification.settings import Settings
from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.progress import progress
from bayesreg._core.quadrature import normalise
from bayesreg._data.design import Design
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing, percent

MOST_MODELS = 2**16
_MOST_WORK = 10**12  # models × rows × columns²
_MOST_KEPT = 2**26  # numbers in the covariances that predictions use
_OMITTED = 1e-6  # the posterior probability of the models that predictions leave out, at most
_SHOWN = 10
_FEWER = "Use fewer terms, or narrow the models with max_size or always."
_INCLUSION = ["prior", "posterior", "bic_weight"]
_SCORES = ["probability", "bic_weight", "prior", "log_evidence", "bic"]


def space_of(design: Design, settings: Settings) -> tuple[Space, Census]:
    """Return the models allowed, if there are few enough to fit them all."""
    assert settings.model_prior is not None
    encoder, rows = design.encoder, design.rows
    if encoder.has_intercept and not encoder.candidates[:, 0].all():
        raise BayesregError("Either all the formulas must have an intercept, or none.")
    factor = factor_of(rows)
    space, census = build_space(design, settings.model_prior, settings.rules)
    if census.n_models > MOST_MODELS:
        raise BayesregError(
            f"That makes {counted(census.n_models, 'model')}, and a logistic average is limited "
            f"to {MOST_MODELS:,}, which is 16 terms. {_FEWER}"
        )
    if census.n_models * len(rows) * len(encoder.names) ** 2 > _MOST_WORK:
        raise BayesregError(
            f"{counted(census.n_models, 'model')} on {len(rows):,} rows by {len(encoder.names)} "
            f"columns is past the limit of 10^12 for models × rows × columns². {_FEWER}"
        )
    for columns in map(np.flatnonzero, encoder.candidates):
        fits = len(columns) <= factor.n
        if cause := fits and dependence(factor, encoder, columns, centred=encoder.has_intercept):
            raise BayesregError(f"Some terms are aliased, to within rounding: {cause}. Drop one.")
    return space, census


def _score(objective: Objective, columns: Bools) -> tuple[Floats, Floats, Floats]:
    """Return each model's posterior mode, log evidence and BIC."""
    modes, (evidence, best) = np.empty(columns.shape), np.empty((2, len(columns)))
    likelihood = objective.without_prior(objective.z)
    with progress("Fitting models", len(columns)) as advance:
        for part in objective.batches(len(columns)):
            modes[part] = objective.maximise(columns[part])
            evidence[part] = objective.laplace(modes[part], columns[part])[0]
            best[part] = likelihood.log_likelihood(likelihood.maximise(columns[part], modes[part]))
            advance(part.stop - part.start)
    return modes, evidence, columns.sum(axis=1) * np.log(objective.counts.sum()) - 2 * best


@dataclass(frozen=True, eq=False, repr=False)
class LogisticAverage(Logistic):
    """Every allowed model, weighted by Laplace's evidence. The mixture is sorted by weight."""

    @classmethod
    def _fit(cls, design: Design, settings: Settings) -> tuple[Arrays, list[str]]:
        objective, arrays, warnings = prepare(design, settings)
        space, census = space_of(design, settings)
        models = list_models(space)
        columns, members = space.columns(models), space.members(models)
        modes, evidence, bic = _score(objective, columns)
        log_prior = space.log_weight(models) - census.log_total
        weights, log_total = normalise(log_prior + evidence)
        bic_weights, _ = normalise(log_prior - bic / 2)

        order = np.argsort(-(log_prior + evidence), kind="stable")
        top, kept = order[:TOP], order[np.cumsum(weights[order][::-1])[::-1] > _OMITTED]
        if len(kept) * columns.shape[1] ** 2 > _MOST_KEPT:
            raise BayesregError(f"The probable models are too many and too wide to keep. {_FEWER}")
        parts = [kept[part] for part in objective.batches(len(kept))]
        roots = [objective.laplace(modes[part], columns[part])[1] for part in parts]

        if separation := maximise_likelihood(objective, design.encoder).separation:
            warnings.append(
                f"{separation_warning(separation)} A model that separates has no maximum "
                "likelihood, so its BIC uses the likelihood's upper limit."
            )
        inclusion = np.column_stack([census.inclusion, weights @ members, bic_weights @ members])
        inclusion[members.all(axis=0)] = 1.0
        scores = np.column_stack([weights, bic_weights, np.exp(log_prior), evidence, bic])
        return arrays | {
            "weights": weights[kept] / weights[kept].sum(),
            "modes": modes[kept],
            "roots": np.concatenate(roots),
            "log_evidence": np.array(log_total),
            "max_log_likelihood": np.array(np.nan),
            "rank": np.array(float(columns.shape[1])),
            "n_models": np.array(float(len(models))),
            "inclusion": np.minimum(inclusion, 1),
            "top_columns": columns[top].astype(float),
            "top_terms": members[top].astype(float),
            "top_scores": scores[top],
            "total_variation": np.array(np.abs(weights - bic_weights).sum() / 2),
        }, warnings

    @classmethod
    def _shapes(cls, design: Design, settings: Settings, arrays: Mapping[str, Any]) -> Shapes:
        encoder, top = design.encoder, min(TOP, int(arrays["n_models"]))
        shapes = super()._shapes(design, settings, arrays)
        if encoder.scope.submodels is not None:
            shapes["top_terms"] = (top, len(encoder.terms))
        return shapes | {
            "n_models": (),
            "inclusion": (len(encoder.terms), len(_INCLUSION)),
            "top_columns": (top, len(encoder.names)),
            "top_scores": (top, len(_SCORES)),
            "total_variation": (),
        }

    @property
    def inclusion(self) -> pd.DataFrame:
        """By term: ``prior``, ``posterior`` and ``bic_weight``."""
        terms = pd.Index(self._design.encoder.terms, name="term")
        return pd.DataFrame(self._arrays["inclusion"], terms, _INCLUSION, copy=True)

    @property
    def top_models(self) -> pd.DataFrame:
        """The 100 most probable models, best first."""
        encoder = self._design.encoder
        table = pd.DataFrame(self._arrays["top_scores"], columns=_SCORES, copy=True)
        owners = [np.unique(encoder.owner[columns]) for columns in self._top_columns]
        if encoder.scope.submodels is not None:
            owners = [np.flatnonzero(terms) for terms in self._arrays["top_terms"]]
        table.insert(0, "terms", [tuple(encoder.terms[j] for j in o if j >= 0) for o in owners])
        return table

    @property
    def _n_parameters(self) -> float:
        """The posterior mean of the number of coefficients."""
        return float(self._arrays["weights"] @ self._arrays["roots"].any(axis=2).sum(axis=1))

    @property
    def _top_columns(self) -> Bools:
        return self._arrays["top_columns"] > 0

    @property
    def _best_model(self) -> Logistic:
        """The most probable model on its own, with zeros for the coefficients that it lacks."""
        first = {name: self._arrays[name][:1] for name in ("modes", "roots")}
        first |= {"weights": np.ones(1), "log_evidence": self.top_models["log_evidence"][0]}
        settings = replace(self._settings, method="logistic")
        return Logistic(self._design, settings, {**self._arrays, **first})

    def _model_names(self) -> list[str]:
        empty = "intercept only" if self._design.encoder.has_intercept else "no terms"
        return [" + ".join(terms) or empty for terms in self.top_models["terms"]]

    def _describe(self) -> str:
        assert self._settings.model_prior is not None
        return (
            f"{super()._describe()} The average is over "
            f"{counted(int(self._arrays['n_models']), 'model')}, under "
            f"{self._settings.model_prior._describe()}."
        )

    def _conclusions(self) -> list[str]:
        inclusion = self.inclusion.query("prior < 1").sort_values("posterior", ascending=False)
        likely = inclusion.loc[inclusion["posterior"] > 0.5, "posterior"]
        named = listing(f"{term} ({percent(p)})" for term, p in likely.items())
        split = inclusion.index[(inclusion["posterior"] > 0.5) != (inclusion["bic_weight"] > 0.5)]
        sides = f"{listing(split)} on the other" if len(split) else "every term on the same"
        return [
            f"More likely than not to matter: {named or 'none of the terms in question'}.",
            f"The most probable model is {self._model_names()[0]}, at "
            f"{percent(self._arrays['top_scores'][0, 0])}.",
            f"BIC weights put {sides} side of 1/2. On any set of models they differ from the "
            f"evidence's weights by at most {float(self._arrays['total_variation']):.2f}.",
        ]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``inclusion``, ``top_models``, ``coefficients`` and ``confusion``."""
        by_bic = Accuracy("approximate", "BIC")
        top = self.top_models.assign(terms=self._model_names()).head(_SHOWN).set_index("terms")
        inclusion = formatted(
            Table(
                "Inclusion probabilities",
                self.inclusion,
                dict(zip(_INCLUSION, [CLOSED_FORM, LAPLACE, by_bic], strict=True)),
                "The probability that each term is in the model: before the data, by Laplace's "
                "evidence, and by BIC weights.",
            ),
            probabilities(*_INCLUSION),
        )
        models = formatted(
            Table(
                "Most probable models",
                top,
                dict(zip(_SCORES, [LAPLACE, by_bic, CLOSED_FORM, LAPLACE, by_bic], strict=True)),
                "Probabilities are among all the models, not only those shown.",
            ),
            probabilities("probability", "bic_weight", "prior"),
        )
        tables = super().tables()
        caption = f"{tables['coefficients'].caption} An excluded term counts as zero."
        tables["coefficients"] = replace(tables["coefficients"], caption=caption)
        return {"inclusion": inclusion, "top_models": models} | tables

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return super().to_dict() | plain(
            {
                "model_prior": str(self._settings.model_prior),
                "n_models": int(self._arrays["n_models"]),
                "inclusion": self.inclusion.to_dict("index"),
                "top_models": self.top_models.to_dict("records"),
                "total_variation": self._arrays["total_variation"],
            }
        )

"""Reading sums of coefficients, effects and means, and inequalities among them."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._data.formula.contrasts import locate
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._fitting.contrasts import parts_of, position_of, read_contrasts, words
from bayesreg._questions.grids import Grids
from bayesreg._questions.questions import Question, ask_effects, ask_means
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables

MOST_LETTERS = 10_000
_SIGNS = {"≥": ">=", "≤": "<=", "−": "-"}
_EXAMPLE = 'Write inequalities, such as "a > b > 0" or "a > 0 & b < 1".'


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The quantities that text may name: those that are ``given``, or else any of a model's."""

    variables: Variables
    given: Targets | None = None
    cautions: list[Caution] = field(default_factory=list)
    meanings: dict[str, str] = field(default_factory=dict)

    @property
    def _known(self) -> tuple[str, ...]:
        return self.given.names if self.given else self.variables.design.encoder.whole.names

    def pieces(self, text: object) -> list[tuple[str, bool]]:
        """Split text into names and signs."""
        if not isinstance(text, str) or len(text) > MOST_LETTERS:
            raise BayesregError(
                f"Expected text of at most {MOST_LETTERS:,} letters; got {text!r:.80}."
            )
        found = words(text, self._known)
        return [(word if is_name else _SIGNS.get(word, word), is_name) for word, is_name in found]

    def read(self, sums: Sequence[str]) -> tuple[Targets, Floats, Floats]:
        """Return the quantities that some sums name, their weights in each, and the constants."""
        pieces = [self.pieces(text) for text in sums]
        names = list(dict.fromkeys(word for own in pieces for word, is_name in own if is_name))
        if not names:
            raise BayesregError(f"{sums[0]!r} names no coefficient, effect or mean.")
        parts = [self._quantity(name) for name in names]
        plain = ["".join(word for word, _ in own) for own in pieces]
        weights, constants, _ = read_contrasts(plain, names)
        return Targets.joined(parts, self.variables.design.encoder), weights, constants

    def _quantity(self, word: str) -> Targets:
        if self.given is not None:
            return _one(self.given, self._place(word, self.given.names))
        wrapped = re.fullmatch(r"(effect|mean)\((.*)\)", word, re.DOTALL)
        with suppress(BayesregError):
            return self._coefficient(word, position_of(word, self._known))
        question, place = self._asked(wrapped[2].strip() if wrapped else word)
        if question is None or (wrapped and question.kind != f"{wrapped[1]}s"):
            raise BayesregError(
                f"There is no coefficient, effect or mean {word!r}. "
                f"{suggestion(word, self._known)} A slope is written as effect(x), a level's "
                "effect as f[b - a], and a mean as f[a]."
            )
        self.meanings[word] = "marginal mean" if question.focus else "average effect"
        self.cautions.extend(question.cautions)
        return _one(question.targets, place)

    def _coefficient(self, word: str, j: int) -> Targets:
        whole = self.variables.design.encoder.whole
        codes = {part[0] for part in whole.recipes[j]}
        read = set(self.variables.read_by(codes))
        sharing = sum(bool(read & set(self.variables.read_by(term))) for term in whole.terms)
        if len(codes) == 1 and sharing > 1:
            self.cautions.append(
                Caution(
                    f"{word} is a coefficient, and other terms use its variable too, so it is not "
                    "the variable's whole effect. For that, write effect(x) for a slope and f[b - "
                    "a] for a level.",
                    "partial-effect",
                )
            )
        self.meanings[word] = "coefficient"
        return Targets((word,), np.eye(1, Grids(self.variables).width, j))

    def _asked(self, name: str) -> tuple[Question | None, int]:
        """Return the question that has an effect or a mean, and its place in that."""
        variables, at, varied = self.variables, dict[str, object](), []
        for code, level in sorted(parts_of(name)):
            try:
                (variable,), level = variables.named(code, "name"), level[1:-1]
            except BayesregError:
                return None, 0
            levels = variables.levels.get(variable)
            if not level or (levels and locate([level], levels)[0] < 0 and "-" in level):
                varied.append((variable, level))
            else:  # names spell every number as a float
                at[variable] = float(level) if re.fullmatch(r"-?\d+\.0", level) else level
        if not varied:
            question = ask_means(variables, list(at), None, at)
            if len(meant := question.targets.names) > 1:  # a nested level needs its parents
                raise BayesregError(f"{name} could mean {listing(meant)}. Write one of those.")
            return question, 0
        (variable, level), *others = varied
        if others or (variable in variables.levels and not level):
            return None, 0
        question = ask_effects(variables, variable, list(at), at)
        wanted = f"{variable}[{level}]" if level else variable
        return question, self._place(wanted, list(question.settings.iloc[:, 0]))

    @staticmethod
    def _place(word: str, names: Sequence[str]) -> int:
        with suppress(BayesregError):
            return position_of(word, names)
        tight = [name.replace(" ", "") for name in names]
        if tight.count(word.replace(" ", "")) == 1:
            return tight.index(word.replace(" ", ""))
        raise BayesregError(f"There is no quantity {word!r} here. {suggestion(word, names)}")


def _one(targets: Targets, place: int) -> Targets:
    return targets.combined(
        [targets.names[place]], np.eye(1, len(targets.names), place), np.zeros(1)
    )


def inequalities(text: str, vocabulary: Vocabulary) -> tuple[list[str], list[str], Bools]:
    """Return each inequality, a sum that it says is above zero, and whether zero breaks it."""
    clauses: list[list[str]] = [[""]]
    for word, is_name in vocabulary.pieces(text):
        own = clauses[-1]
        if is_name or word[0] not in "&<>=|!":
            own[-1] += word
        elif word == "&":
            if own != [""] or len(clauses) == 1:  # && is one sign
                clauses.append([""])
        elif word[0] in "<>":
            own += [word, ""]
        elif word == "=" and len(own) > 1 and not own[-1] and len(own[-2]) == 1:
            own[-2] += word
        elif word == "=":
            raise BayesregError(
                f"Cannot test an equality. {_EXAMPLE} For the probability that a term is absent, "
                'use average; for a range around zero, write "-0.1 < a < 0.1".'
            )
        else:
            raise BayesregError(f"Cannot read {word!r} in {text!r}. {_EXAMPLE}")
    names, sums, strict = [], [], []
    for own in map(_unbracketed, clauses):
        if len(own) < 3 or not all(side.strip() for side in own):
            raise BayesregError(f"Cannot read {text!r} as a hypothesis. {_EXAMPLE}")
        for (left, right), sign in zip(itertools.pairwise(own[::2]), own[1::2], strict=True):
            names.append(f"{left.strip()} {sign} {right.strip()}")
            larger, smaller = (left, right) if sign[0] == ">" else (right, left)
            sums.append(f"{larger.strip()} - ({smaller.strip()})")
            strict.append(len(sign) == 1)
    return names, sums, np.array(strict)


def _unbracketed(clause: list[str]) -> list[str]:
    """Take off the brackets of ``(a > b)``."""
    first, last = clause[0].strip(), clause[-1].strip()
    opens = first.startswith("(") and first.count("(") > first.count(")")
    if len(clause) > 1 and opens and last.endswith(")"):
        return [first[1:], *clause[1:-1], last[:-1]]
    return clause

"""What a posterior adds to that of the coefficients, if its model has terms."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.components import Components
from bayesreg._core.errors import BayesregError
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import Shape
from bayesreg._models.solvers.effects import Combinations
from bayesreg._models.terms.covariance import Covariance

_MOST_DRAWN = 2 * 10**8  # effects
_BLOCK = 8_000_000  # numbers in the covariance roots of one batch of draws


class WithTerms(Components):
    """The posteriors of m models that have the same terms."""

    interpolates = True

    @property
    @abstractmethod
    def covariance(self) -> Covariance:
        """The terms."""

    @abstractmethod
    def expect(self, wanted: Combinations) -> tuple[Floats, Floats]:
        """Return what `project` would for quantities that have group effects or noise."""

    @abstractmethod
    def draw_model(self, model: int, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Return joint draws of one model's unknowns, with the coefficients as they are held."""

    @abstractmethod
    def order_of(self, name: str) -> float:
        """Return the order of a parameter's first missing moment."""

    @abstractmethod
    def orders(self, size: Callable[[Self], Floats]) -> Floats | float:
        """Do the same for r quantities, given what gives their (r, m, q) squared scales."""

    def light(self, rows: int) -> Self:
        """Return nearly the same posteriors on fewer components, if `expect` would be slow."""
        return self

    def draw_all(
        self, parts: Sequence[tuple[Any, Floats]], count: int, rng: np.random.Generator
    ) -> dict[str, Floats]:
        """Return joint draws from weighted ``parts``, by name. What a drawn model lacks is zero."""
        models = [(part, i) for part, p in parts for i in range(len(p))]
        picks = rng.choice(len(models), count, p=np.concatenate([p for _, p in parts]))
        drawn: dict[str, Floats] = {}
        for pick in np.unique(picks):
            part, model = models[pick]
            if count * sum(t.count * t.width for t in part.covariance.effects) > _MOST_DRAWN:
                raise BayesregError(
                    f"Draws times group effects is limited to {_MOST_DRAWN:,}. Ask for fewer draws."
                )
            rows = np.flatnonzero(picks == pick)
            for some in np.array_split(rows, 1 + len(rows) * len(self.origin) ** 2 // _BLOCK):
                for name, values in part.draw_model(model, len(some), rng).items():
                    drawn.setdefault(name, np.zeros((count, *values.shape[1:])))[some] = values
        drawn["coefficients"][:, 0] -= drawn["coefficients"] @ self.origin
        return drawn


def or_zero(shape: Shape, mass: float) -> Mixture:
    """Return one quantity that has a shape with the probability ``mass``, and is otherwise zero."""
    if mass in (0, 1):
        return Mixture.of(shape, np.ones((1, 1)), np.zeros(1), np.full(1, mass))
    return Mixture.of(shape, np.array([[mass, max(1 - mass, 0)]]), np.zeros(1), np.eye(1, 2))

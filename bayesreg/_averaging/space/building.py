"""From the user's constraints to a space of models."""

from bayesreg._averaging.space.constraints import build_space  # noqa: F401

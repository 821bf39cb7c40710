"""How a public class offers its workings to the other packages, and not to users."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class Facade[T]:
    """A public face over one private object, whose members have ordinary names and may change."""

    _inner: T


def inner[T](facade: Facade[T]) -> T:
    """Return the private object behind a public one."""
    return facade._inner  # noqa: SLF001

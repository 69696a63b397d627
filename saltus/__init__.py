"""Find where a PDE's coefficient jumps, and to what, with honest intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saltus.equations.errors import InputError as InputError
    from saltus.inference.kernel import BirthDeath as BirthDeath
    from saltus.result import SaltusWarning as SaltusWarning
    from saltus.result import load as load

# Each name is imported on first use, so that `saltus --help` does not wait for JAX.
_HOMES = {
    "BirthDeath": "inference.kernel",
    "InputError": "equations.errors",
    "SaltusWarning": "result",
    "load": "result",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'saltus' has no attribute {name!r}")
    return getattr(import_module(f"saltus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

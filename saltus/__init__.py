"""Find where a PDE's coefficient jumps, and to what, with honest intervals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saltus.discovery.find import discover as discover
    from saltus.discovery.result import Discovery as Discovery
    from saltus.discovery.solve import Solution as Solution
    from saltus.discovery.solve import solve as solve
    from saltus.equations.errors import InputError as InputError
    from saltus.inference.gp_posterior import Kernel as Kernel
    from saltus.inference.kernel import BirthDeath as BirthDeath
    from saltus.jumps.find import find_jumps as find_jumps
    from saltus.jumps.result import JumpFit as JumpFit
    from saltus.many import Fits as Fits
    from saltus.many import fit_many as fit_many
    from saltus.reading import read as read
    from saltus.regimes.find import find_regimes as find_regimes
    from saltus.regimes.result import RegimeFit as RegimeFit
    from saltus.result import SaltusWarning as SaltusWarning
    from saltus.result import load as load
    from saltus.survey.survey import Survey as Survey

# Each name is imported on first use, so that `saltus --help` does not wait for JAX.
_HOMES = {
    "BirthDeath": "inference.kernel",
    "Discovery": "discovery.result",
    "Fits": "many",
    "InputError": "equations.errors",
    "JumpFit": "jumps.result",
    "Kernel": "inference.gp_posterior",
    "RegimeFit": "regimes.result",
    "SaltusWarning": "result",
    "Solution": "discovery.solve",
    "Survey": "survey.survey",
    "discover": "discovery.find",
    "find_jumps": "jumps.find",
    "find_regimes": "regimes.find",
    "fit_many": "many",
    "load": "result",
    "read": "reading",
    "solve": "discovery.solve",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'saltus' has no attribute {name!r}")
    return getattr(import_module(f"saltus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""The distributions that priors and equations may name, and the text of a prior."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum, unique

from core.wording import suggest


@unique
class Code(IntEnum):
    """A distribution's number in compiled code."""

    NORMAL = 0
    STUDENT_T = 1
    LAPLACE = 2
    UNIFORM = 3
    LOGNORMAL = 4
    HALF_NORMAL = 5
    EXPONENTIAL = 6
    GAMMA = 7
    INV_GAMMA = 8
    BETA = 9
    POISSON = 10
    BINOMIAL = 11
    NEG_BINOMIAL = 12


@dataclass(frozen=True)
class Signature:
    """A distribution's arguments, those of them that must be positive, and its support."""

    arguments: tuple[str, ...]
    positive: tuple[str, ...]
    support: tuple[float, float] = (-math.inf, math.inf)
    discrete: bool = False


_POSITIVE = (0.0, math.inf)
DISTRIBUTIONS = {
    "normal": Signature(("mean", "sd"), ("sd",)),
    "student_t": Signature(("df", "loc", "scale"), ("df", "scale")),
    "laplace": Signature(("loc", "scale"), ("scale",)),
    "uniform": Signature(("low", "high"), ()),
    "lognormal": Signature(("mu", "sd"), ("sd",), _POSITIVE),
    "half_normal": Signature(("sd",), ("sd",), _POSITIVE),
    "exponential": Signature(("rate",), ("rate",), _POSITIVE),
    "gamma": Signature(("shape", "rate"), ("shape", "rate"), _POSITIVE),
    "inv_gamma": Signature(("shape", "scale"), ("shape", "scale"), _POSITIVE),
    "beta": Signature(("a", "b"), ("a", "b"), (0.0, 1.0)),
    "poisson": Signature(("rate",), ("rate",), _POSITIVE, discrete=True),
    "binomial": Signature(("n", "p"), ("n",), _POSITIVE, discrete=True),
    "neg_binomial": Signature(
        ("mean", "dispersion"), ("mean", "dispersion"), _POSITIVE, discrete=True
    ),
}
# All that a user may write. `cauchy` is `student_t` with one degree of freedom.
SPELLINGS = DISTRIBUTIONS | {"cauchy": Signature(("loc", "scale"), ("scale",))}
# Plain integers, since a kernel that is handed a member would be compiled again for its type.
CODES = {name: Code[name.upper()].value for name in DISTRIBUTIONS}


@dataclass(frozen=True)
class Prior:
    """A continuous distribution with numbers for its arguments."""

    name: str
    arguments: tuple[float, ...]

    @property
    def support(self) -> tuple[float, float]:
        if self.name == "uniform":
            return self.arguments[0], self.arguments[1]
        return DISTRIBUTIONS[self.name].support

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{value:.12g}' for value in self.arguments)})"


def parse_prior(text: str) -> Prior:
    """Read text such as `inv_gamma(2.5, 0.025)`; raise ValueError with the cause and remedy."""
    call = re.fullmatch(r"\s*([A-Za-z_]+)\s*\((.*)\)\s*", text)
    if not call:
        raise ValueError("a prior is a distribution with its arguments, such as 'normal(0, 1)'")
    name = call[1]
    if name not in SPELLINGS:
        raise ValueError(f"{name!r} is not a distribution. {suggest(name, SPELLINGS)}")
    signature = SPELLINGS[name]
    if signature.discrete:
        raise ValueError(f"{name} is discrete and parameters are not; use a continuous prior")
    usage = f"write {name}({', '.join(signature.arguments)}) with a finite number for each"
    try:
        values = dict(zip(signature.arguments, map(float, call[2].split(",")), strict=True))
    except ValueError:
        raise ValueError(usage) from None
    if not all(map(math.isfinite, values.values())):
        raise ValueError(usage)
    for argument in signature.positive:
        if values[argument] <= 0:
            raise ValueError(f"the {argument} of {name} must be positive")
    if name == "uniform" and values["low"] >= values["high"]:
        raise ValueError("the low end of uniform must be below its high end")
    if name == "cauchy":
        return Prior("student_t", (1.0, *values.values()))
    return Prior(name, tuple(values.values()))

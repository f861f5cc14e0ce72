"""Markov chain Monte Carlo."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from core.data.records import Data
from core.errors import SpecError
from core.schema.base import NOT_BOOLEAN
from core.schema.methods.base import MethodSpec, Natural, Positive
from core.schema.theta import Parameters
from core.wording import listed

# A job with no `draws` gives up at this many draws, or values, over all chains.
MOST_DRAWS = 2_000_000
MOST_VALUES = 100_000_000
DEFAULT_SECONDS = 3600.0
DEFAULT_ESS = 1000.0
_FOR_PRIORS = ("auto", "metropolis", "nuts")


class McmcSpec(MethodSpec):
    """Draw from the posterior distribution of the parameters."""

    estimates: ClassVar[bool] = True

    type: Literal["mcmc"]
    sampler: Literal["auto", "metropolis", "gibbs", "nuts", "pmmh", "pgas", "smc"] = "auto"
    chains: Annotated[int, Field(ge=1, le=256), NOT_BOOLEAN] = 4
    warmup: Annotated[int, Field(ge=0, le=10**9), NOT_BOOLEAN] | None = None
    """The iterations in which each chain tunes itself. The default depends on the model."""
    draws: Natural | None = None
    """Kept in each chain. Without it the job runs until `target_ess` and R-hat < 1.01."""
    thin: Annotated[int, Field(ge=1, le=10**6), NOT_BOOLEAN] = 1
    """The iterations for each draw that is kept."""
    particles: Annotated[int, Field(ge=2, le=10**6), NOT_BOOLEAN] | None = None
    """For `pmmh`, which otherwise tunes their number, for `pgas`, and for the filter of `smc`."""
    target_acceptance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """By default 0.3 for `metropolis`, 0.15 for `pmmh` and 0.8 for `nuts`."""
    target_ess: Positive | None = None
    """The effective sample size wanted of every summary, over all chains; 1000 by default."""
    max_seconds: Positive | None = None
    """The computing time of all chains together; an hour by default, unless `draws` is given."""
    proposal: Literal["adaptive", "mixed", "plain"] | None = None
    """Of Metropolis steps. `adaptive` is a random walk that learns the posterior's covariance, and
    the default of `metropolis`. `mixed` adds independent proposals from a fit to the posterior.
    `plain` adds N(0, σ² I) to the parameters as they are, and tunes only σ."""
    step_size: Positive | None = None
    """The σ of a `plain` proposal, which is then not tuned."""
    prior_only: bool = False
    """Leave out the likelihood: draw from the priors, and show the data that they predict."""

    @model_validator(mode="after")
    def _only_its_options(self) -> Self:
        if self.proposal is not None and self.sampler in ("nuts", "gibbs", "pgas", "smc"):
            raise ValueError(f"{self.sampler} has no proposal; leave it out, or use 'metropolis'")
        if self.particles is not None and self.sampler in ("metropolis", "nuts", "gibbs"):
            raise ValueError(f"{self.sampler} has no particles; leave them out, or use 'pmmh'")
        if self.step_size is not None and self.proposal != "plain":
            raise ValueError("step_size belongs to the proposal 'plain'; choose that, or omit it")
        if self.prior_only and (self.particles or self.sampler not in _FOR_PRIORS):
            raise ValueError(
                "prior_only has no likelihood to weigh; leave out `particles`, and use the sampler "
                "'auto', 'metropolis' or 'nuts'"
            )
        return self

    @property
    def seconds(self) -> float:
        """The computing time that the job may use."""
        return self.max_seconds or (DEFAULT_SECONDS if self.draws is None else float("inf"))

    def stored_draws(self, parameters: int = 1) -> int:
        most = min(MOST_DRAWS, MOST_VALUES // max(parameters, 1))
        return self.chains * (self.draws or max(most // self.chains, 1))

    def check(self, data: Data, parameters: Parameters) -> None:
        if not parameters.free.any():
            raise SpecError(
                "model.parameters",
                "Every parameter is fixed, so there is nothing to draw.",
                "Free a parameter, or use an analysis such as 'simulate'.",
            )
        if self.sampler == "smc":
            _require_priors(parameters)


def _require_priors(parameters: Parameters) -> None:
    open_ = parameters.independent & ~parameters.stated
    if names := [parameters.names[i] for i in np.flatnonzero(open_)]:
        raise SpecError(
            f"model.parameters.{names[0]}",
            f"'smc' needs your own prior for {listed(names)}: the defaults are scaled to the data, "
            "and so give no evidence.",
            "Give each a prior or two bounds, or fix it; or use the sampler 'auto'.",
        )

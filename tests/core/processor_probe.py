"""Numbers from the hot code of each form, and the instructions that it was compiled to."""

import json

import numpy as np
from llvmlite import binding

from core.families.polynomial import filters
from core.forms.nonlinear import weights
from core.local import Local
from core.methods.mcmc import jumps, nuts
from core.numerics import random, signals
from core.numerics.codegen import native
from tests.equations import models
from tests.mcmc import posteriors
from tests.plants import BJ, BJ_TRUTH, box_jenkins, fit, values

KERNELS = [
    *(random.fill_normal, random.fill_uniform, weights.normalise, weights.moments),
    *(signals.lagged_gram, filters.multiply, jumps.weigh, nuts._leapfrog, nuts._turned),
]


def numbers():
    local, rng = Local(), np.random.default_rng(0)
    linear, growth = box_jenkins(rng, 500), models.growth_record(rng, 20)
    found = {"polynomial": values(fit(local, linear, BJ), *BJ_TRUTH).tolist()}
    found["metropolis"] = values(fit(local, linear, BJ, type="mcmc", draws=2000), "b1").tolist()
    em = fit(local, linear, {"type": "state_space", "order": 3}, type="em")
    found["em"] = [em.log_likelihood]
    for smoother in ("exact", "linear"):
        run = models.run(local, growth, models.growth(), "smooth", particles=200, smoother=smoother)
        found[smoother] = [run.log_likelihood, *run.states["x"].mean, *run.score.values()]
    chain = posteriors.sample(local, growth, posteriors.volatility(), draws=2000)
    found["nuts"] = values(chain, "sigma").tolist()
    return found


def main():
    """The cache must be empty, since code that is loaded cannot be shown."""
    compiled, compile_code = [], native._code
    native._code = lambda loops, digest: compiled.append(loops) or compile_code(loops, digest)
    found = numbers()
    code = {kernel.__name__: kernel.inspect_asm(kernel.signatures[0]) for kernel in KERNELS}
    for i, loops in enumerate(one for one in compiled if any(slot.lanes for slot in one.slots)):
        code[f"model {i}"] = native._machine(2).emit_assembly(
            binding.parse_assembly(loops.module())
        )
    print(json.dumps({"numbers": found, "code": code}))


if __name__ == "__main__":
    main()

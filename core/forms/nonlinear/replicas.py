"""The likelihood of each row from a particle filter, and new data by simulation.

One particle is exact where no state is random. A hidden Markov chain has its own exact filter.
"""

import numpy as np

from core.arrays import Matrix, Vector
from core.forms.nonlinear import forward
from core.forms.nonlinear.filter import GAIN
from core.forms.nonlinear.form import Nonlinear
from core.forms.replicas import Replicas
from core.language.chain import chain_of
from core.numerics.random import key_from

# A filter takes so many particle-steps, of about so many nanoseconds, within these numbers of
# particles.
_STEPS, _NANOSECONDS, _PARTICLES = 1_000_000, 5.0, (500, 10_000)


class ParticleReplicas(Replicas):
    def __init__(self, form: Nonlinear) -> None:
        self._form, self.data, self._count = form, form.data, 1
        self._sums = chain_of(form.model) is not None
        if not self._sums and (form.model.has_process_noise or form.model.has_random_start):
            self._count = int(np.clip(_STEPS // form.work, *_PARTICLES))
        self.work = 3e5 + _NANOSECONDS * form.work * (self._count + 100)

    def log_likelihoods(self, theta: Vector, rng: np.random.Generator) -> Vector:
        if self._sums:
            gains = forward.filtered(self._form, theta)[0]
            return np.where(np.isfinite(gains), gains, -np.inf)
        run = self._form.filter(theta, key_from(rng), self._count)
        gains = run.trace[:, GAIN]
        if run.failed is not None:
            gains[run.failed :] = -np.inf
        return np.add.reduceat(gains, self._form.timeline.measured)

    def outputs(self, theta: Vector, rng: np.random.Generator) -> Matrix:
        return self._form.drawn_outputs(theta, key_from(rng) // 2)

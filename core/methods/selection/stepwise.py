"""The search for one output's polynomial model: seeds from a scan of all delays, and then one
change at a time for as long as the score falls. The work is linear in the number of inputs."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

from core.methods.selection import delays, moves, signs
from core.methods.selection.output import Output, Start, Trial
from core.methods.selection.plan import Plan
from core.methods.selection.polynomials import (
    Channel,
    Polynomials,
    monic,
    resized,
    time_constant,
)
from core.methods.selection.space import Space
from core.reports.gains import is_step_test
from core.reports.residuals import Residuals

# A change must lower the score by this much, so that rounding cannot go round in circles.
_GAIN = 0.01
_MOST_ROUNDS = 12
# Fits for the noise and for each input. A search that needs more is chasing a model that none fits.
_MOST_FITS = 120
# A ladder of orders ends so many rungs above its best: a pair of poles may help only together.
_BEYOND = 2
# The other form of model, with shared poles or with each input's own, is improved too if its best
# is within this much of the best of all, or this share of the rows.
_NEAR, _NEAR_SHARE = 30.0, 0.02
# The residual tests on so many rows would show any plant that a ladder could find.
_LONG = 50_000
# A delay is first moved by this share of the slowest time constant.
_DELAY_STEP = 0.05


class Stepwise:
    """`trials` holds every structure that has been fitted, at its best."""

    def __init__(self, output: Output) -> None:
        self.output, self._space = output, Space(output.data, output.named)
        self.trials: dict[Hashable, Trial] = {}
        self._tried: set[tuple[Hashable, Start]] = set()
        self._steady_seeds: list[Trial] = []
        # Trials whose feedthrough may be a controller, and by input the sign that one cannot have.
        self._doubted: list[Trial] = []
        self._plant_signs = np.zeros(len(output.data.inputs))

    @property
    def ranked(self) -> list[Trial]:
        return sorted(self.trials.values(), key=lambda trial: trial.score)

    @property
    def _has_budget(self) -> bool:
        return len(self._tried) < _MOST_FITS * (1 + len(self.output.data.inputs))

    def run(self, hints: Iterable[Polynomials] = ()) -> Plan[None]:
        for seed in (*hints, *self._seeds()):
            if (trial := (yield from self._fit(seed))) and seed.steady:
                self._steady_seeds.append(trial)
        if self.trials:
            yield from self._improve(self.ranked[0], rounds=1)
        if is_long := bool(self.trials) and self.output.data.rows > _LONG:
            yield from self._improve(self.ranked[0], _MOST_ROUNDS)
        if not (is_long and self._leaves_no_pattern(self.ranked[0])):
            yield from self._other_forms()
        if self.trials and not self.ranked[0].model.steady:
            yield from self._from_rest()
        if self._doubted and self.trials:
            yield from self._readmit()

    def _leaves_no_pattern(self, trial: Trial) -> bool:
        errors = self.output.innovations(trial)[:, None]
        return Residuals(self.output.data, errors, 0).tests().passed

    def _other_forms(self) -> Plan[None]:
        """Climb a ladder of orders in each form of model, and improve the best of each."""
        lags = [signs.first_lags(self.output.data, self._space)]
        if self.trials:
            lags.append([channel.nk for channel in self.ranked[0].model.channels])
        for shared in self._space.forms:
            for nk in dict.fromkeys(map(tuple, lags)):
                yield from self._ladder(nk, shared)
        improved = set()
        near = max(_NEAR, _NEAR_SHARE * self.output.data.observations)
        for trial in self.ranked:
            form = len(trial.model.a) > 0
            if form not in improved and trial.score < self.ranked[0].score + near:
                improved.add(form)
                yield from self._improve(trial, _MOST_ROUNDS)

    def _from_rest(self) -> Plan[None]:
        """A free start can stand in for the response to an early step. The plant beside it then
        means nothing, and is no place to start a steady model from: those get a search of their
        own."""
        if (seeds := self._steady_seeds) and is_step_test(self.output.data):
            self._tried = set()
            yield from self._improve(min(seeds, key=lambda trial: trial.score), _MOST_ROUNDS)

    def _readmit(self) -> Plan[None]:
        """A controller works against the plant. Feedthrough that works with the best model's
        response is none, though noise in a measured input makes the errors foretell it."""
        best = self.ranked[0]
        self._plant_signs = signs.response_signs(best.model, self.output.data.rows)
        doubted = sorted(self._doubted, key=lambda trial: trial.score)
        if (trial := next(filter(self._is_causal, doubted), None)) and trial.score < best.score:
            self.trials[trial.model.structure] = trial
            self._tried = {tried for tried in self._tried if tried[0] in self.trials}
            yield from self._improve(trial, _MOST_ROUNDS)

    def _fit(self, model: Polynomials, start: Start = "warm") -> Plan[Trial | None]:
        """Return the structure's best trial, fitting it unless that has been done in this way."""
        key = model.structure
        if (key, start) not in self._tried and self._has_budget and self._space.allows(model):
            self._tried.add((key, start))
            best = self._space.describe(self.ranked[0].model) if self.trials else None
            trial = yield from self.output.fit(model, start, best=best)
            old = self.trials.get(key)
            if trial and (old is None or trial.score < old.score) and self._is_sound(trial):
                if self._is_causal(trial):
                    self.trials[key] = trial
                else:
                    self._doubted.append(trial)
        return self.trials.get(key)

    def _is_sound(self, trial: Trial) -> bool:
        """Only where the noise model is open could a drift go there instead."""
        output = self.output
        return output.named is not None or not signs.hides_drift(
            trial.model, output.inputs, output.variance(trial)
        )

    def _is_causal(self, trial: Trial) -> bool:
        """Under feedback, what links an input to the output of its own row is the controller."""
        direct = [
            i
            for i, one in enumerate(trial.model.channels)
            if len(one.b) and self._space.doubts(i, one) and not one.b[0] * self._plant_signs[i] > 0
        ]
        output = self.output
        return not direct or not signs.is_controller(output.data, output.innovations(trial), direct)

    def _seeds(self) -> Iterable[Polynomials]:
        output, none = self.output, Polynomials(tuple(Channel() for _ in self.output.data.inputs))
        drifting = replace(none, integrated=True, c=np.array([-0.5]))
        for noise, whitening in ((none, delays.WHITE), (drifting, delays.DRIFTING)):
            yield self._space.conformed(noise)
            if none.channels:
                found = delays.scan_jointly(output.inputs, output.bridged, whitening)
                for steady in (True, False):
                    yield self._space.conformed(replace(noise, channels=found, steady=steady))

    def _ladder(self, nk: tuple[int, ...], shared: bool) -> Plan[None]:
        """Try all free orders at 1, 2, ..., each from the family's own starts."""
        scores = list[float]()
        for rung in self._space.rungs(nk, shared):
            trial = yield from self._fit(rung, "cold")
            scores.append(trial.score if trial else np.inf)
            if len(scores) - 1 - np.argmin(scores) >= _BEYOND:
                break

    def _best_of(
        self, best: Trial, models: Iterable[Polynomials], start: Start = "warm"
    ) -> Plan[Trial]:
        for model in models:
            trial = yield from self._fit(model, start)
            if trial is not None and trial.score < best.score - _GAIN:
                best = trial
        return best

    def _improve(self, best: Trial, rounds: int) -> Plan[None]:
        for _ in range(rounds):
            first = best
            best = yield from self._improve_noise(best)
            for i in range(len(best.model.channels)):
                best = yield from self._improve_channel(best, i)
            model = best.model
            best = yield from self._best_of(best, [replace(model, steady=not model.steady)])
            if len(model.a) or not any(len(channel.f) for channel in model.channels):
                best = yield from self._best_of(best, moves.of_shared_poles(best.model))
            if best is first:
                best = yield from self._look_further(best)
            if best is first:
                break

    def _improve_noise(self, best: Trial) -> Plan[Trial]:
        first = None
        while best is not first:
            first = best
            more = not signs.is_white(self.output.innovations(best))
            best = yield from self._best_of(best, moves.of_noise(best.model, more))
        return best

    def _improve_channel(self, best: Trial, i: int) -> Plan[Trial]:
        shifts = self._space.is_free("nk", i)
        best = yield from self._rescanned(best, i)
        if not len(best.model.channels[i].b):
            return best
        best = yield from self._tuned_delay(best, i)
        channel = best.model.channels[i]
        lags = [] if len(best.model.a) else [moves.with_another_lag(channel, shifts)]
        lags += [moves.without_fastest_lag(channel, shifts)] if len(channel.f) else []
        for model in [best.model.with_channel(i, other) for other in lags]:
            if (trial := (yield from self._fit(model))) is not None:
                trial = yield from self._tuned_delay(trial, i)
                best = trial if trial.score < best.score - _GAIN else best
        model, channel = best.model, best.model.channels[i]
        others = [*moves.of_numerator(channel), *moves.with_feedthrough(channel), Channel()]
        others += [] if len(model.a) else moves.of_ratio(channel)
        return (yield from self._best_of(best, (model.with_channel(i, one) for one in others)))

    def _rescanned(self, best: Trial, i: int) -> Plan[Trial]:
        """Scan one input again, in what the rest of the model leaves, whitened by its noise."""
        model, output, left = best.model, self.output, []
        for u, y in zip(output.inputs, output.bridged, strict=True):
            others = np.delete(model.responses(u), i, axis=0).sum(axis=0)
            left.append(lfilter(monic(model.whole_a), [1.0], y - y[0]) - others)
        channel = delays.scan([u[:, i] for u in output.inputs], left, model.whitening).channel
        old = model.channels[i]
        if len(model.a):
            channel = Channel(resized(old.b, max(len(old.b), 1)), old.f, channel.nk)
        found = [channel, replace(old, nk=channel.nk)] if len(old.b) else [channel]
        found += [] if len(old.b) else moves.with_feedthrough(old)
        models = (self._space.conformed(model.with_channel(i, one)) for one in found)
        return (yield from self._best_of(best, models))

    def _tuned_delay(self, best: Trial, i: int) -> Plan[Trial]:
        """A compass search in the delay, with all else fitted again at each."""
        channel = best.model.channels[i]
        slowest = time_constant(channel.f if len(channel.f) else best.model.a)
        step = max(int(_DELAY_STEP * min(slowest, self.output.data.rows / 10)), 1)
        while step and self._space.is_free("nk", i):
            first, channel = best, best.model.channels[i]
            for nk in (max(channel.nk - step, min(channel.nk, 1)), channel.nk + step):
                moved = first.model.with_channel(i, replace(channel, nk=nk))
                if (best := (yield from self._best_of(best, [moved]))) is not first:
                    break
            step = step // 2 if best is first else step + (step + 1) // 2
        return best

    def _look_further(self, best: Trial) -> Plan[Trial]:
        """What no small change reaches: a season, a slight drift behind coloured noise, white noise
        behind shared poles, a slow mode that has passed for noise, and modes that the family's own
        starts find."""
        model = best.model
        season = model.season or signs.season(self.output.innovations(best), model, self._space)
        if season:
            best = yield from self._best_of(best, moves.of_season(model, season))
        if best.model.is_coloured and not best.model.integrated:
            best = yield from self._best_of(best, [moves.with_slight_drift(best.model)])
        if len(best.model.a):
            plant = Polynomials(moves.with_own_poles(best.model).channels, steady=best.model.steady)
            best = yield from self._best_of(best, [self._space.conformed(plant)])
        if best.model.is_coloured or best.model.integrated:
            slower = moves.with_slow_modes(best.model, self.output.data.rows)
            best = yield from self._best_of(best, map(self._space.conformed, slower))
        larger = [
            model.with_channel(i, other)
            for i, channel in enumerate(model.channels)
            if len(channel.b) and not len(model.a)
            for other in moves.of_ratio(channel)
        ]
        best = yield from self._best_of(best, larger, "cold")
        return (yield from self._best_of(best, [best.model], "thorough"))

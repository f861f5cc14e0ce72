"""One owner's long step does not hold up another's jobs."""

from app.store.runs import Claim, Unserved
from tests.service.deployment import KEYS, Deployment
from tests.service.harness import Caller, alive, until
from tests.service.jobs import chain, job, plant, stable
from worker.relief import Wait


def test_small_jobs_end_while_other_owners_steps_never_do(stack, tmp_path):
    def stall(caller):
        stalled = caller.submit(job(caller.upload(plant()), labels={"sabotage": "stall"}))
        until(lambda: caller.job(stalled)["status"] == "running")
        return stalled

    keys = ",".join(f"{owner}:{key}" for owner, key in (KEYS | {"carol": "c" * 16}).items())
    with Deployment(tmp_path, stack, (1,), True, spare_slot=True, api_keys=keys) as service:
        bob, carol = service.bob, Caller(service.url, "c" * 16)
        dataset = bob.upload(plant())
        specs = job(dataset), chain(dataset, chains=2, sampler="metropolis")
        usual = [stable(bob.run(spec)) for spec in specs]

        alices = stall(service)
        (slot,) = service.busy_slots()
        her_next = service.submit(job(service.upload(plant())))
        assert [stable(bob.run(spec)) for spec in specs] == usual
        assert service.job(her_next)["status"] == "queued"

        carols = stall(carol)
        (spare,) = service.spares()
        assert stable(bob.run(specs[0])) == usual[0]
        assert alive(slot) and not alive(spare)
        assert service.job(alices)["status"] == carol.job(carols)["status"] == "running"
        # Carol's run now waits for a usual slot, where it cannot lose its step again.
        assert service.busy_slots() == [slot]

        (worker,) = service.workers
        family = worker.children(recursive=True)
        worker.kill()
        until(lambda: not any(map(alive, family)))


def calls(sightings):
    """Return the times, of sweeps a quarter of a second apart, at which the spare is called."""
    wait = Wait(slice_seconds=1.0)
    return [
        k / 4
        for k, (first, attempt) in enumerate(sightings)
        if wait.overdue(first, {Claim("long", 0, attempt, "worker", 1)}, False, k / 4)
    ]


def test_the_spare_is_not_called_while_the_slots_take_turns():
    assert calls([(Unserved("chain", 0, False), k // 4) for k in range(20)]) == []
    assert calls([(Unserved(f"small {k}", 0, True), k) for k in range(20)]) == []


def test_the_spare_is_called_at_once_for_urgent_work_and_after_a_slice_for_other():
    assert calls([(Unserved("small", 0, True), 0)] * 2) == [0.25]
    assert calls([(Unserved("chain", 0, False), 0)] * 6) == [1.25]

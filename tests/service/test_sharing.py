from tests.service.harness import body, until
from tests.service.jobs import endless, job, plant


def test_chains_spread_over_workers_and_make_way_for_short_jobs(deployed):
    dataset = deployed.upload(plant())
    chains = deployed.submit(endless(dataset, chains=4))
    until(
        lambda: {slot.ppid() for slot in deployed.busy_slots()} == {w.pid for w in deployed.workers}
    )
    for caller in (deployed, deployed.bob):
        assert caller.run(job(caller.upload(plant())))["converged"]
    until(lambda: deployed.job(chains)["progress"]["draws"])
    assert deployed.cancel(chains)["status"] == "cancelled"


def test_an_owners_one_job_overtakes_anothers_many(deployed):
    crowd = endless(deployed.upload(plant())) | {"labels": {"test": "crowd"}}
    many = [deployed.submit(crowd) for _ in range(40)]
    assert deployed.bob.run(job(deployed.bob.upload(plant())))["converged"]
    waiting = body(deployed.http.get("/v1/jobs?label=test=crowd"), 200)["items"]
    assert [item["finished_at"] for item in waiting] == [None] * 40
    for one in many:
        deployed.cancel(one)

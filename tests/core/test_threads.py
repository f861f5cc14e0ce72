import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from tests.plants import box_jenkins, fit


def test_a_job_gives_the_same_numbers_on_any_number_of_threads_and_leaves_the_setting(local):
    columns, found = box_jenkins(np.random.default_rng(0), 50_000), []
    for threads in (1, 4):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            result = fit(local, columns, {"type": "state_space", "order": 3})
            assert threadpool_info() == before
        found.append(result.model_dump(exclude={"timing"}))
    assert found[0] == found[1]

"""What every backend must do. A subclass gives the fixture `place`, which has:

`spec(task_id, claims)` for a job that builds ORDERS, which waits at a gate; `backend(spec, host)`, a new one each time,
as a new try has; `wait_for_run(n)`; `runs()`, how often the model has begun; and `open()`, which opens the gate.
"""

import time

import pytest

from cosmos_k8s.execution.failure import Failure, KilledError
from cosmos_k8s.execution.host import Host
from cosmos_k8s.protocol.claims import claim

ORDERS = "model.shop.orders"
CLAIM = claim("orders", "shop.analytics.orders", "here")


class Impatient(Host):
    def __init__(self, seconds):
        self.deadline = time.monotonic() + seconds

    def check(self):
        if time.monotonic() > self.deadline:
            raise KilledError


def reserve(place, task_id, claims=(CLAIM,), host=None):
    spec = place.spec(task_id, claims)
    return spec, place.backend(spec, host or Host()).reserve(spec)


class BackendContract:
    def test_a_job_that_is_reserved_and_never_started_runs_nothing(self, place):
        place.open()
        spec, job = reserve(place, "orders")
        own = job.stop()
        assert not (own.report and own.report.results)
        try:
            found = place.backend(spec, Host()).find(spec, job.handle)
            assert found.follow().failure
        except Failure as failure:
            assert failure.retry
        job.release(green=False)
        assert place.runs() == 0

    def test_a_later_try_finds_a_running_job_and_gets_its_results(self, place):
        spec, job = reserve(place, "orders")
        job.start()
        place.wait_for_run(1)
        found = place.backend(spec, Host()).find(spec, job.handle)
        place.open()
        end = found.follow()
        assert (end.failure, end.report.results[ORDERS].good, place.runs()) == (None, True, 1)
        found.release(green=True)

    def test_a_job_keeps_its_claims_until_it_is_stopped_which_takes_seconds(self, place):
        _, first = reserve(place, "first")
        first.start()
        place.wait_for_run(1)
        for overlapping in (CLAIM, claim("ORDERS"), "*"):
            with pytest.raises(KilledError):
                reserve(place, "second", [overlapping], Impatient(place.patience))
        _, elsewhere = reserve(place, "elsewhere", [claim("orders", "shop.pr_42.orders", "here")], Impatient(60))
        elsewhere.stop()
        elsewhere.release(green=False)

        began = time.monotonic()
        end = first.stop()
        assert time.monotonic() - began < 25
        assert end.report.end.stopped and not any(result.good for result in end.report.results.values())
        first.release(green=False)

        place.open()
        _, second = reserve(place, "second", host=Impatient(120))
        second.start()
        assert (second.follow().failure, place.runs()) == (None, 2)
        second.release(green=True)

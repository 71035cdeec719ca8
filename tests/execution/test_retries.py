"""Whatever dies and whenever, no appending node runs twice and no node is green without its result."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from cosmos_k8s.execution import retry
from cosmos_k8s.execution.backend import Container, Handle, JobEnd
from cosmos_k8s.execution.failure import Failure, KilledError, Kind, RootImageError
from cosmos_k8s.execution.results import Report
from cosmos_k8s.execution.run import run
from cosmos_k8s.execution.spec import PodSettings, TaskInstance, TaskSpec, WarmSettings
from cosmos_k8s.execution.verdict import Verdict
from cosmos_k8s.profiles.profile import Profile
from cosmos_k8s.protocol.records import End
from cosmos_k8s.protocol.requests import BuildNodes
from tests.execution.memory import PARSED, Death, MemoryBackend, MemoryHost, World

NODES = ["model.p.appends", "model.p.table", "model.p.appends_too"]
SPEC = TaskSpec(
    task=TaskInstance(dag_id="shop", run_id="one", task_id="all"),
    subject="all",
    request=BuildNodes(nodes=NODES),
    where=PodSettings(manifest={}, warm=WarmSettings(wanted=True, identity=(), claims=())),
    profile=Profile({}, None, "prod"),
    claims=("*",),
    unsafe=frozenset(NODES[::2]),
)
RAISED = {
    "outage": lambda: Failure(Kind.CLUSTER, "The API server is away.", retry=True),
    "sigterm": KilledError,
    "timeout": KeyboardInterrupt,
}
FAULTS = st.dictionaries(st.integers(0, 34), st.sampled_from([*RAISED, "death", "job killed", "job lost"]), max_size=3)


class Tries(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.any_job_harmed = World(), False

    def attempt(self, faults):
        calls = iter(range(10_000))

        def fault():
            number = next(calls)
            if any(at <= number and kind == "death" for at, kind in faults.items()):
                raise Death
            if faults.get(number) in RAISED:
                self.any_job_harmed = True  # the task stops it
                raise RAISED[faults[number]]()
            if number in faults:
                self.a_job_is_killed(faults[number] == "job lost")

        self.world.fault, host = fault, MemoryHost(self.world)
        with suppress(Death, KeyboardInterrupt):
            return run(SPEC, MemoryBackend(self.world, host), host)

    @rule(faults=FAULTS)
    def a_try(self, faults):
        if outcome := self.attempt(faults):
            good = {uid for uid, verdict in outcome.verdicts.items() if verdict is Verdict.GOOD}
            assert good <= self.reported()
            assert outcome.failure or good == set(NODES)

    @rule(steps=st.integers(1, 12))
    def jobs_run_on_alone(self, steps):
        for job in self.world.jobs.values():
            job.advance(steps)

    @rule(with_journal=st.booleans())
    def a_job_is_killed(self, with_journal):
        self.any_job_harmed = True
        for job in self.world.jobs.values():
            job.kill(with_journal=with_journal)

    @invariant()
    def nothing_appends_twice_and_one_job_runs(self):
        assert all(self.world.commits[uid] <= 1 for uid in SPEC.unsafe)
        assert sum(job.running for job in self.world.jobs.values()) <= 1

    def reported(self):
        rows = (getattr(record, "row", None) for job in self.world.jobs.values() for record in job.journal)
        return {row["unique_id"] for row in rows if row}

    def teardown(self):
        """An undisturbed try is green, unless a job was harmed where it may have committed."""
        outcome = self.attempt({})
        if outcome.failure:
            assert self.any_job_harmed and Verdict.IN_DOUBT in outcome.verdicts.values()
            assert (outcome.failure.retry, "may already have written" in outcome.failure.message) == (False, True)
        else:
            assert self.reported() == set(NODES)
            assert outcome.report.target == PARSED.target  # which an asset's address is made from
        self.nothing_appends_twice_and_one_job_runs()


TestTries = Tries.TestCase
TestTries.settings = settings(derandomize=True, database=None, deadline=None, max_examples=300, stateful_step_count=8)


@pytest.mark.parametrize(
    ("now", "is_cleared"),
    [
        ({"try_number": 2, "max_tries": 2, "retries": 2, "clear_number": 0}, False),
        ({"try_number": 2, "max_tries": 2, "retries": 2, "clear_number": 1}, False),  # another task was
        ({"try_number": 4, "max_tries": 2, "retries": 2, "clear_number": 0}, False),  # an orphan of the last try
        ({"try_number": 2, "max_tries": 3, "retries": 2, "clear_number": 1}, True),
        ({"try_number": 2, "max_tries": 2, "retries": 1, "clear_number": 1}, True),  # after retries were lowered
    ],
)
def test_a_cleared_task_keeps_only_its_windows(now, is_cleared):
    saved = retry.RetryState(max_tries=2, job=Handle("pod"), windows={"model.p.events": "2024-01-01T00:00:00+00:00"})
    state = retry.resume(saved, **now)
    assert (state.job is None, state.windows) == (is_cleared, saved.windows)


def test_a_window_is_saved_before_the_job_starts_and_only_ever_widens():
    early, late = "2024-01-01T00:00:00+00:00", "2024-01-05T00:00:00+00:00"
    spec = replace(SPEC, request=BuildNodes(nodes=NODES, windows={NODES[1]: early}))
    state = retry.starting(retry.RetryState(), retry.decide(retry.RetryState(), spec).spec, Handle("pod"))
    state = retry.ended(state, spec, JobEnd(Report(windows={NODES[1]: late}), KilledError())).state
    later = replace(SPEC, request=BuildNodes(nodes=NODES, windows={NODES[1]: late}))
    assert retry.decide(state, later).spec.request.windows == {NODES[1]: early}


OUT_OF_MEMORY = Failure(Kind.OUT_OF_MEMORY, "Out of memory.", retry=True)
LIMITED = {"limits": {"memory": "1Gi"}}


@pytest.mark.parametrize(
    ("failure", "container", "at_once", "next_pod"),
    [
        (OUT_OF_MEMORY, Container(resources=LIMITED, more_memory="2Gi"), False, ("2Gi", None, True)),
        (OUT_OF_MEMORY, Container(shared=True), True, (None, None, False)),
        (RootImageError(Kind.POD, "Root.", retry=True), None, True, (None, retry.FALLBACK_USER, True)),
    ],
)
def test_the_next_job_runs_in_what_can_cure_the_failure(failure, container, at_once, next_pod):
    ending = retry.ended(retry.RetryState(job=Handle("pod")), SPEC, JobEnd(Report(), failure, container=container))
    where = retry.decide(ending.state, SPEC).spec.where
    assert (ending.at_once, (where.memory, where.user, where.warm.wanted)) == (at_once, next_pod)


@pytest.mark.parametrize(
    ("end", "is_unconfirmed"),
    [
        (None, True),
        (End(exit_code=2, stopped=True, queries_ended=False), True),
        (End(exit_code=2, stopped=True), False),
    ],
)
def test_a_retry_is_told_to_look_for_queries_that_were_not_cancelled(end, is_unconfirmed):
    before = retry.RetryState(job=Handle("pod"))
    state = retry.ended(before, SPEC, JobEnd(Report(started=True, end=end), KilledError())).state
    since = retry.decide(state, SPEC).spec.request.invocation.unconfirmed_since
    assert since == (before.began if is_unconfirmed else None)

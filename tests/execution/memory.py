"""A backend and a host in memory, which can fail at every step. Jobs advance only when they are told to."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from cosmos_k8s.backends.waiting import wait_while
from cosmos_k8s.execution.backend import Exports, Handle, JobEnd
from cosmos_k8s.execution.failure import Failure, Kind, LostError
from cosmos_k8s.execution.host import Host
from cosmos_k8s.execution.results import read_report
from cosmos_k8s.execution.retry import RetryState
from cosmos_k8s.protocol import records
from cosmos_k8s.protocol.claims import overlap

PARSED = records.Parsed(target={"type": "duckdb"}, fingerprint="", dbt_version="", invocation_id="", started_at=None)


class Death(BaseException):
    """The task's process is gone, and with it all that it would still have done."""


@dataclass
class World:
    """What outlives a task. `fault` is called before and after each call of the backend or the host, and may raise."""

    jobs: dict = field(default_factory=dict)
    began: Counter = field(default_factory=Counter)
    commits: Counter = field(default_factory=Counter)
    saved: bytes | None = None
    held: bool = False  # no job gets past the start of a node
    fault: object = lambda: None

    def step(self, action):
        self.fault()
        result = action()
        self.fault()
        return result


class MemoryJob:
    def __init__(self, world, spec):
        self.world, self.spec, self.handle = world, spec, Handle(f"job{len(world.jobs)}")
        self.journal, self.running, self.gone = [], False, False
        self._steps = self._run()

    def _run(self):
        yield self.journal.append(records.Started())
        self.journal.append(PARSED)
        for uid in (uid for uid in self.spec.request.nodes if uid not in self.spec.request.done):
            self.world.began[uid] += 1
            while self.world.held:
                yield
            if uid in self.spec.unsafe:
                yield self.journal.append(records.Writing(uid))
            yield self.world.commits.update([uid])
            yield self.journal.append(records.Result(row={"unique_id": uid, "status": "success"}))
        self.journal.append(records.End(exit_code=0))
        self.running = False

    def advance(self, steps=1):
        for _ in range(steps):
            if self.running:
                next(self._steps, None)

    def kill(self, *, with_journal=False):
        self.running, self.gone = False, self.gone or with_journal

    def start(self):
        self.world.step(lambda: setattr(self, "running", not self.gone))

    def follow(self):
        while self.running:
            self.world.step(self.advance)
        return self._end()

    def stop(self):
        def cancel():
            if self.running and self.journal:
                self.journal.append(records.End(exit_code=2, stopped=True))
            self.running = False

        self.world.step(cancel)
        return self._end()

    def release(self, *, green):
        self.world.step(lambda: self.kill(with_journal=True))
        return Exports()

    def _end(self):
        report = None if self.gone else read_report(b"".join(map(records.encode, self.journal)))
        cut = Failure(Kind.STOPPED, "It was cut short.", retry=True)
        return JobEnd(report, None if report and report.undisturbed else cut)


class MemoryBackend:
    def __init__(self, world, host):
        self.world, self.host = world, host

    def reserve(self, spec):
        jobs = self.world.jobs

        def writer():
            return any(job.running and overlap(spec.claims, job.spec.claims) for job in jobs.values()) and "Waiting."

        for earlier in [job for job in jobs.values() if job.running and job.spec.task.task_id == spec.task.task_id]:
            earlier.stop()
        wait_while(writer, self.host.check, 0.01)
        job = MemoryJob(self.world, spec)
        return self.world.step(lambda: jobs.setdefault(job.handle.pod, job))

    def find(self, spec, handle):
        job = self.world.step(lambda: self.world.jobs[handle.pod])
        if job.gone:
            raise LostError(Kind.RESULT_LOST, "It is gone.", retry=True)
        return job


class MemoryHost(Host):
    def __init__(self, world):
        self.world = world

    def load(self):
        return msgspec.json.decode(self.world.saved, type=RetryState) if self.world.saved else RetryState()

    def save(self, state):
        self.world.step(lambda: setattr(self.world, "saved", msgspec.json.encode(state)))

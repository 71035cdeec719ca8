"""State is right under any order and overlap of runs.

Tasks are greenlets that pause at each call to the store and each step of a job, and hypothesis says which goes on, dies
or finds the store down. The state's own code and prepare's selection are real. Airflow, dbt and the tables are models.
"""

import json
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

import pytest
from greenlet import getcurrent, greenlet
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from cosmos_k8s.execution.failure import Failure, Kind
from cosmos_k8s.protocol.requests import Invocation, Prepare
from cosmos_k8s.runtime.dbt.manifest_file import Node
from cosmos_k8s.runtime.dbt.selection import Project, resolve
from cosmos_k8s.state.history import History
from cosmos_k8s.state.paths import STARTED, StorePaths
from cosmos_k8s.state.up_to_date import RunState, Write, digest

SOURCE, A, B, C = "source.p.raw.s", "model.p.a", "model.p.b", "model.p.c"
PARENTS = {SOURCE: [], A: [SOURCE], B: [A], C: [B]}
MODELS = [A, B, C]
NODES = {
    uid: Node({"unique_id": uid, "name": uid, "resource_type": "model", "depends_on": {"nodes": PARENTS[uid]}})
    for uid in MODELS
}
TASKS = ["prepare", *MODELS]
SELECTORS = ["state:modified+", "source_status:fresher+"]
ENDED = ("success", "skipped", "failed")
index = st.integers(0, 2)
# Where a run is held. None is its end.
points = st.sampled_from([None, "compared", *(f"{when} {uid}" for uid in MODELS for when in ("before", "in", "after"))])


def pause(point=None):
    if getcurrent().parent:
        getcurrent().parent.switch(point)


def below(nodes):
    return {uid for place, uid in enumerate(PARENTS) if not set(nodes).isdisjoint(list(PARENTS)[:place])}


class MemoryStore:
    url = "memory://"

    def __init__(self):
        self.files, self.fault, self.writers = {}, None, set()

    def read(self, names, seconds=0):
        return [pause() or self.files.get(name) for name in names]

    def names(self, folder):
        pause()
        inside = (name.removeprefix(f"{folder}/") for name in self.files if name.startswith(f"{folder}/"))
        return sorted({name.partition("/")[0] for name in inside})

    def write(self, contents):
        for name, content in contents.items():
            self.writers.add(getcurrent())
            pause()
            self.writers.discard(getcurrent())
            fault, self.fault = self.fault, None
            if fault != "lost":
                self.files[name] = content
            if fault:
                raise Failure(Kind.STORE, "down", retry=True)


@dataclass
class Run:
    id: str
    select: str | None = None
    trial: bool = False
    deferred: bool = False
    fails: str | None = None
    clear_number: int = 0
    prepared: SimpleNamespace | None = None
    states: dict = field(default_factory=dict)


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store, self.now, self.ids = MemoryStore(), 1.7e9, count()
        self.history = History(self.store, StorePaths("shop"))
        self.image, self.rows = dict.fromkeys(MODELS, 0), 0
        self.tables, self.locks = {}, {}  # each table is (its id, code, trial vars, what it read)
        self.runs, self.tasks, self.orphans = [], {}, []

    def clock(self):
        self.now += 1
        return self.now

    def previous(self):
        def is_active(write):
            pause()
            return (write.run_id, write.task_id) in self.tasks

        return self.history.previous(STARTED, PARENTS, is_active, self.clock())

    # dbt

    def resolve(self, previous, image, rows, run):
        files = previous.files

        def select(include, exclude, warns):
            if include[0] in MODELS:
                return set(include)
            code = json.loads(files["manifest.json"])
            chosen = {uid for uid in MODELS if code[uid] != image[uid]}
            if rows > json.loads(files["sources.json"])["results"][0]["rows"]:
                chosen.add(SOURCE)
            return chosen | below(chosen)

        request = Prepare(
            invocation=Invocation(state=files),
            nodes=MODELS,
            parents=PARENTS,
            listed=MODELS,
            select=[run.select] if run.select else [],
            comparison=previous.comparison(SELECTORS, forced=bool(run.select or run.trial)),
        )
        return resolve(request, Project(NODES, {}, set(MODELS), select, below, [], lambda uid: False, list))[0]

    def job(self, uid, code, trial):
        while uid in self.locks:
            pause()
        self.locks[uid] = getcurrent()
        [parent] = PARENTS[uid]
        read = self.rows if parent == SOURCE else self.tables.get(parent, [None])[0]
        pause(f"in {uid}")
        self.tables[uid] = (next(self.ids), code, trial, read)
        del self.locks[uid]

    def is_right(self, uid, image):
        [parent] = PARENTS[uid]
        read = self.rows if parent == SOURCE else self.tables.get(parent, [None])[0]
        return self.tables.get(uid, ())[1:] == (image[uid], False, read)

    # The tasks

    def prepare(self, run):
        image, clear_number, invocation_id = self.image, run.clear_number, str(next(self.ids))
        previous = self.previous()
        pause()
        rows = self.rows
        resolved = self.resolve(previous, image, rows, run)
        pause("compared")
        previous = self.previous() if run.deferred else previous  # a task that resumes starts from the top
        manifest = json.dumps(image).encode()
        state = RunState(
            invocation_id=invocation_id,
            dbt_version="",
            manifest_sha256=digest(manifest),
            state_select=SELECTORS,
            address={},
            relations={},
            up_to_date=previous.left_alone(resolved, MODELS, PARENTS),
            freshness=[{"unique_id": SOURCE, "rows": rows}],
            seen_writes=previous.seen_writes,
            writes_since=previous.writes_since,
        )
        self.history.begin(run.id, manifest, state, compare_next=not run.trial)
        selected = MODELS if resolved.selected is None else resolved.selected
        run.prepared = SimpleNamespace(id=invocation_id, image=image, clear_number=clear_number, selected=selected)

    def build(self, run, uid):
        prepared, fails = run.prepared, run.fails == uid
        if not prepared:
            return "failed"
        if uid not in prepared.selected:
            return "skipped"
        pinned = prepared.clear_number == run.clear_number
        code = (prepared.image if pinned else self.image)[uid]
        write = Write(id=str(next(self.ids)), nodes=[uid], run_id=run.id, task_id=uid, started_at=self.clock())
        self.history.record(write)
        pause(f"before {uid}")
        self.job(uid, "half written" if fails else code, run.trial)
        if getcurrent() not in self.orphans:
            pause(f"after {uid}")
            own = prepared.id if pinned and not run.trial else None
            self.history.record(replace(write, ended_at=self.clock(), good=[] if fails else [uid], invocation_id=own))
        return "failed" if fails else "success"

    def perform(self, run, task):
        try:
            state = self.prepare(run) if task == "prepare" else self.build(run, task)
        except Failure:
            state = "failed"
        if getcurrent() not in self.orphans:
            run.states[task] = state or "success"
            del self.tasks[run.id, task]

    # Airflow

    def schedule(self, run):
        for place, task in enumerate(TASKS):
            waits_for = TASKS[max(place - 1, 0) : place]
            if task not in run.states and all(run.states.get(each) in ENDED for each in waits_for):
                if any(run.states[each] == "failed" for each in waits_for):
                    run.states[task] = "failed"
                    continue
                run.states[task] = "running"
                run.prepared = None if task == "prepare" else run.prepared
                self.tasks[run.id, task] = greenlet(lambda task=task: self.perform(run, task))

    def kill(self, run, task, state):
        if process := self.tasks.pop((run.id, task), None):
            self.store.writers.discard(process)
            if process in self.locks.values():
                self.orphans.append(process)  # its pod goes on
        run.states.pop(task, None)
        if state:
            run.states[task] = state

    def step(self, run):
        self.schedule(run)
        assert not any(process.dead for process in self.tasks.values())  # it raised, and would never end
        return [process.switch() for (run_id, _), process in list(self.tasks.items()) if run_id == run.id]

    def pick(self, number):
        return self.runs[-1 - number % len(self.runs)]

    @initialize(built=st.booleans())
    def first_run(self, built):
        self.trigger(until=None if built else "compared")

    @rule(
        until=points,
        deploy=st.sampled_from([None, *MODELS]),
        deferred=st.booleans(),
        fails=st.sampled_from([None] * 6 + MODELS),
    )
    def trigger(self, until=None, deploy=None, **settings):
        if deploy:
            self.deploy_or_roll_back(deploy)
        self.runs.append(Run(str(next(self.ids)), **settings))
        self.go_on(0, until)

    @rule(until=points, select=st.sampled_from([None, *MODELS]), trial=st.booleans())
    def trigger_by_hand(self, until, select, trial):
        """A trial stands for vars from the form, and for a backfill."""
        self.trigger(until, select=select, trial=trial)

    @rule(number=index, steps=st.integers(1, 12))
    def take_steps(self, number, steps):
        for _ in range(steps):
            self.step(self.pick(number))
            self.only_right_tables_are_up_to_date()

    @rule(number=index, until=points)
    def go_on(self, number, until=None):
        """Others go on only as far as they must, to give up a relation."""
        run = self.pick(number)
        while any(run.states.get(task) not in ENDED for task in TASKS):
            reached = self.step(run)
            if until and until in reached:
                break
            for uid, holder in list(self.locks.items()):
                if self.tasks.get((run.id, uid), holder) is not holder:
                    holder.switch()
        self.only_right_tables_are_up_to_date()

    @precondition(lambda self: self.locks)
    @rule(number=index)
    def a_job_writes(self, number):
        list(self.locks.values())[number % len(self.locks)].switch()

    @precondition(lambda self: self.tasks)
    @rule(number=index, state=st.sampled_from([None, "failed", "success"]))
    def a_task_dies(self, number, state):
        """It is then retried, or fails, or is marked as a success by hand."""
        run_id, task = list(self.tasks)[number % len(self.tasks)]
        self.kill(next(run for run in self.runs if run.id == run_id), task, state)

    @rule(number=index, tasks=st.just(TASKS) | st.lists(st.sampled_from(TASKS), min_size=1, max_size=3))
    def clear(self, number, tasks):
        run = self.pick(number)
        run.clear_number += 1
        for task in tasks:
            self.kill(run, task, None)

    @rule(uid=st.sampled_from(MODELS))
    def deploy_or_roll_back(self, uid):
        self.image = self.image | {uid: 1 - self.image[uid]}

    @rule()
    def load_the_source(self):
        self.rows += 1

    @rule(fault=st.sampled_from(["lost", "stored, but with no answer"]))
    def the_next_store_write_fails(self, fault):
        self.store.fault = fault

    @precondition(lambda self: not self.store.writers)  # a store write has a time limit
    @rule(hours=st.sampled_from([1, 3, 20]))
    def wait_for_the_next_run(self, hours):
        self.now += hours * 3600
        self.trigger()

    @invariant()
    def only_right_tables_are_up_to_date(self):
        """Whether the next run has the image of today, or the one that the state was left by."""
        run = Run("probe")
        previous = self.previous()
        stored = previous.files.get("manifest.json")
        for image in (self.image, json.loads(stored)) if stored else ():
            resolved = self.resolve(previous, image, self.rows, run)
            assert [uid for uid in MODELS if uid not in resolved.selected and not self.is_right(uid, image)] == []

    def teardown(self):
        """Once all is quiet, one run puts everything right, and those after it build nothing."""
        for number in range(len(self.runs)):
            self.go_on(number)
        self.store.fault = None
        self.trigger()
        assert all(self.is_right(uid, self.image) for uid in MODELS)
        for hours in (0, 3):
            self.wait_for_the_next_run(hours)
            assert [self.runs[-1].states[uid] for uid in MODELS] == ["skipped"] * 3


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    stateful_step_count=30,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def world():
    """For orders that a search seldom finds."""
    world = AnyOrder()
    world.first_run(built=True)
    yield world
    world.teardown()


def test_a_backfill_that_is_held_for_hours_still_counts(world):
    world.trigger_by_hand(f"before {A}", select=None, trial=True)
    for _ in range(2):
        world.wait_for_the_next_run(3)
    world.go_on(2)


def test_a_child_that_was_built_before_its_parent_is_built_again(world):
    world.trigger(deploy=A)
    world.deploy_or_roll_back(A)
    world.clear(0, ["prepare"])
    world.go_on(0)
    for uid in (B, A, C):  # as when the parent is marked as a success, and its job ends later
        world.kill(world.pick(0), uid, None)
        world.go_on(0)


def test_a_deferred_prepare_keeps_nothing_of_a_state_that_its_job_never_saw(world):
    world.trigger("compared", deferred=True)
    world.trigger(deploy=A)
    world.go_on(1)


def test_a_node_that_leaves_the_dag_leaves_its_state(world):
    previous = world.previous()
    resolved = world.resolve(previous, world.image, world.rows, Run("next"))
    assert previous.left_alone(resolved, [B, C], PARENTS) == [B, C]


def test_a_retry_that_succeeds_needs_no_rebuild(world):
    world.trigger(deploy=B, fails=B)
    run = world.pick(0)
    run.fails = None
    del run.states[B], run.states[C]
    world.go_on(0)
    assert world.previous().up_to_date == set(MODELS)

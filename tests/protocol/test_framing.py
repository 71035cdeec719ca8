"""However a collector's log arrives, the reader gives the exact results or none, and never a wrong verdict."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosmos_k8s.execution.results import read_report
from cosmos_k8s.execution.verdict import judge
from cosmos_k8s.protocol import framing
from cosmos_k8s.protocol.requests import BuildNodes

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
END = {"is": "end", "error": None, "stopped": False, "exit_code": 0, "usage": {}}


def result(number, status="success", message="OK"):
    return {"is": "result", "row": {"unique_id": f"model.p.m{number}", "status": status, "message": message}}


def journal_of(records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def decode(lines):
    decoder = framing.Decoder()
    return next((found for line in lines if (found := decoder.feed(line)) is not None), None)


@st.composite
def journals(draw):
    """Statuses, and the journal that holds them. Its random text takes up to five lines."""
    statuses = draw(st.lists(st.sampled_from(["success", "success", "error", "skipped"]), min_size=1, max_size=4))
    noise = random.Random(draw(st.integers(0, 99))).randbytes(draw(st.integers(0, 40_000))).hex()
    results = [result(number, status, draw(st.text())) for number, status in enumerate(statuses)]
    return statuses, journal_of([{"is": "started", "noise": noise}, *results, END])


@seeded
@given(journals(), st.randoms(use_true_random=False), st.lists(st.binary()))
def test_repeated_shuffled_and_interleaved_lines_give_the_exact_journal(made, choose, strays):
    lines = framing.encode([made[1]])
    half_read = [line[: choose.randrange(len(line))] for line in lines]
    mixed = [*lines, *choose.choices(lines, k=3), *half_read, *strays]
    choose.shuffle(mixed)
    assert decode(mixed) == made[1]


@seeded
@given(journals(), st.data())
def test_a_log_that_is_cut_or_altered_gives_nothing_else(made, data):
    log = b"\n".join(framing.encode([made[1]]))
    at = data.draw(st.integers(0, len(log) - 1))
    assert decode(log[:at].split(b"\n")) is None
    altered = log[:at] + data.draw(st.binary(max_size=2)) + log[at + 1 :]
    assert decode(altered.split(b"\n")) in (None, made[1])


@seeded
@given(journals(), st.data())
def test_a_journal_cut_by_a_kill_has_no_end_and_a_whole_one_is_green_only_if_every_node_is(made, data):
    statuses, journal = made
    job = BuildNodes(nodes=[f"model.p.m{number}" for number in range(len(statuses))])
    whole = read_report(journal)
    assert [each.status for each in whole.results.values()] == statuses
    assert (judge(job, whole) is None) == (set(statuses) == {"success"})

    cut = read_report(journal[: -data.draw(st.integers(1, len(journal)))])
    assert not cut.end
    assert all(whole.results[uid] == each for uid, each in cut.results.items())


def test_a_message_that_looks_like_a_record_stays_a_message():
    forged = "\n" + json.dumps(result(1)) + "\n"
    report = read_report(journal_of([result(0, "error", forged), END]))
    assert {uid: each.status for uid, each in report.results.items()} == {"model.p.m0": "error"}


@pytest.mark.parametrize(
    "line", [b"[]", b"{}", b'{"is": "result"}', b'{"is": "news"}', b"\xff", b'{"is": "result", "row": 1}']
)
def test_a_record_that_the_runner_cannot_have_written_is_an_error(line):
    with pytest.raises(ValueError, match="a record is"):
        read_report(line + b"\n")


def test_results_past_either_limit_are_refused_by_name():
    with pytest.raises(framing.OversizeError, match="7 MiB compressed"):
        framing.encode([random.Random(0).randbytes(framing.MAX_COMPRESSED_BYTES + 1)])
    with pytest.raises(framing.OversizeError, match="256 MiB"):
        decode(framing.encode([bytes(2**20)] * 257))
    with pytest.raises(framing.OversizeError):
        decode([b"cosmos-k8s " + b"0" * 32 + b" 0/999999 AAAA."])

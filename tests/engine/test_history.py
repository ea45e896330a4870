import pytest

from nb_durable.errors import DurableError
from nb_durable.runs import history
from nb_durable.runs.records import Record

CREATED, ATTEMPT = {"type": "created", "at": 0}, {"type": "attempt", "at": 1}


def fold(run, chain, side_log=()):
    numbered = [Record.decode({"seq": seq, **stored}) for seq, stored in enumerate(chain)]
    return history.fold(run, numbered, map(Record.decode, side_log))


def ended(status):
    return {"type": "ended", "at": 9, "status": status}


def settled(code="c", step="a"):
    facts = {"outcome": "completed", "blob": "b", "started": 1, "finished": 2, "size": 10}
    return {"type": "settled", "at": 2, "step": step, "code": code, **facts}


@pytest.mark.parametrize(
    "records",
    [
        [ATTEMPT],
        [CREATED, CREATED],
        [CREATED, settled()],
        [CREATED, ATTEMPT, ended("failed"), settled()],
        [CREATED, ATTEMPT, ended("completed"), ATTEMPT],
        [CREATED, ATTEMPT, {"type": "receipt", "at": 2, "step": "a", "write": "k", "blob": "b"}],
        [CREATED, ATTEMPT, {"type": "delivered", "at": 2, "step": "a", "answer": 2}],
        [CREATED, ATTEMPT, {"type": "unheard-of"}],
        [CREATED, ATTEMPT, ended("vanished")],
    ],
)
def test_an_impossible_sequence_is_refused_at_its_last_record(records):
    fold("run", records[:-1])
    with pytest.raises(DurableError, match=f"NBD-0023.*record {len(records) - 1} "):
        fold("run", records)


def test_events_take_their_place_between_records():
    began = {"type": "began", "at": 1, "step": "a", "reason": "", "auto": False, "text": ""}
    assert fold("run", [CREATED, ATTEMPT, settled()], [{**began, "seq": 2}]).steps["a"].status == "completed"
    assert fold("run", [CREATED, ATTEMPT, settled()], [{**began, "seq": 3}]).steps["a"].status == "running"
    assert fold("run", [CREATED, ATTEMPT, ATTEMPT], [{**began, "seq": 2}]).steps["a"].status == "stopped"


def test_a_step_keeps_every_result_in_the_order_of_their_last_use():
    def kept(records, events=()):
        return [result.seq for result in fold("run", [CREATED, *records], events).steps["a"].results]

    thrice = [ATTEMPT, settled()] * 3
    assert kept(thrice) == [2, 4, 6]
    assert kept(thrice, [{"type": "replayed", "seq": 7, "step": "a", "answer": 2}]) == [4, 6, 2]

"""One `max_bytes` for the whole state dir."""

import os

import pytest
from support.commands import command, result
from support.lab import LOAD
from support.pruning_sweeps import StateDir
from support.sweeps import store_in

from nb_durable.joining.pruning import make_room
from nb_durable.runs.archive import SHARED_CALLS
from nb_durable.runs.records import Status

MB = 10**6
STEP = "%%step train\nwitness.ran('train')\nweights = __import__('random').Random(rate).randbytes(10**6)"


def prune(folder, max_bytes):
    store = store_in(folder, max_bytes=max_bytes)
    return [ref.id for ref in make_room(store, store._settings)]


def test_what_saves_least_time_for_its_size_goes_first_and_then_the_oldest_finished_runs(tmp_path):
    state = StateDir(store := store_in(tmp_path))
    finished = []
    for _ in range(2):
        state.settle(attempt := state.begin("nightly"), os.urandom(MB))
        attempt.end(Status.COMPLETED)
        finished.append(attempt.run.id)
    sweep = state.begin("sweep")
    slow, quick, last = (state.settle(sweep, os.urandom(MB), seconds=seconds) for seconds in (60, 1, 0.1))
    sweep.end(Status.STOPPED)

    def left():
        return {seq for run, seq in state.check(store) if run == sweep.run.id}

    assert (prune(tmp_path, 6 * MB), left()) == ([], {slow, quick, last})
    assert (prune(tmp_path, 4.5 * MB), left()) == ([], {slow, last})
    assert (prune(tmp_path, 2.5 * MB), left()) == (finished[:1], {last})
    assert (prune(tmp_path, 1), left()) == (finished[1:], {last})


def test_a_finished_run_that_is_kept_for_its_receipts_loses_its_calls(tmp_path):
    state = StateDir(store := store_in(tmp_path))
    state.send(attempt := state.begin("nightly"))
    for log in attempt.run.step("send").log, SHARED_CALLS:
        attempt.journal.log(log, os.urandom(MB))
    attempt.end(Status.COMPLETED)
    assert prune(tmp_path, MB / 2) == [] and store.runs()[0].size() < MB / 2
    state.check(store)


def test_a_recent_failure_is_never_pruned_for_size(tmp_path):
    state = StateDir(store := store_in(tmp_path))
    failed = state.begin("nightly")
    state.in_use = {(failed.run.id, state.settle(failed, os.urandom(MB))) for _ in range(2)}
    failed.end(Status.FAILED)
    state.begin("nightly").end(Status.COMPLETED)
    prune(tmp_path, 1)
    assert state.check(store) == state.in_use


def test_a_sweep_in_one_kernel_stays_within_the_limit(lab):
    with lab.kernel(NB_DURABLE_MAX_BYTES="3.5MB") as kernel:
        kernel.execute(LOAD)
        for rate in range(8):
            assert not kernel.run_all([f"rate = {rate}", STEP])[-1].error
            assert lab.runs()[0].size() <= 3.5 * MB
        assert "3 kept executions" in kernel.execute("%durable history train").said
        assert "'train' 3.0 MB in 3 executions" in kernel.execute("%durable runs").said
        assert "Earlier executions take 2.0 MB" in kernel.execute("%durable show").said
    with lab.kernel(NB_DURABLE_MAX_BYTES="0.5MB") as kernel:
        greeting, *_ = kernel.run_all([LOAD, "rate = 7", STEP])
    assert "over its limit of 500 kB" in greeting.said and lab.counts()["train"] == 8


@pytest.mark.slow
def test_gc_frees_the_superseded_results_of_a_joinable_run(lab):
    for rate in range(3):
        lab.run(f"rate = {rate}\n---\n{STEP}")
    assert "over its limit" in command(lab, "runs", NB_DURABLE_MAX_BYTES="1.5MB").out
    assert result(lab, "gc", NB_DURABLE_MAX_BYTES="1.5MB")["bytes"] > 2 * MB
    lab.run(f"rate = 2\n---\n{STEP}")
    assert lab.counts()["train"] == 3

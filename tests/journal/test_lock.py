import contextlib
import json
import os
import signal
import threading

from support.journals import FIRST, process, refused

from nb_durable.journal.lock import Owner


def test_a_second_owner_is_told_which_process_has_the_run(journal, store):
    with refused("0017", journal.ref.path) as caught:
        store.runs()[0].own(wait=0)
    assert f"process {os.getpid()}" in str(caught.value)
    assert store.runs()[0].owner() == store.runs()[0].local_owner() == os.getpid()
    journal.close()
    assert store.runs()[0].owner() is None


def test_a_new_kernel_waits_for_the_old_one_to_leave(journal, store):
    threading.Timer(0.1, journal.close).start()
    store.runs()[0].own(wait=60).close()


def test_twenty_racing_processes_give_one_run_and_one_owner(settings, store, workspace):
    code = f"""
        workspace = Path({str(workspace)!r})
        print()
        input()
        try:
            with store.exclusive(workspace):
                refs = store.runs(workspace)
                journal = None if refs else store.create(workspace, "a.ipynb", {{}}, {{"type": "created"}})
            journal = journal or refs[0].own(wait=0)
            journal.append({{"type": "won"}})
            print("owner")
        except Refusal as error:
            print(error.problem.code)
    """
    for wins in (1, 2):  # for a run that none has made, then for a killed owner's
        with contextlib.ExitStack() as stack:
            rivals = [stack.enter_context(process(settings, code)) for _ in range(20)]
            for rival in rivals:
                rival.stdout.readline()
            for rival in rivals:
                print(file=rival.stdin, flush=True)
            assert sorted(rival.stdout.readline().strip() for rival in rivals) == ["NBD-0017"] * 19 + ["owner"]
        (ref,) = store.runs()
        assert ref.read().records == [FIRST] + [{"type": "won"}] * wins


def test_a_live_process_with_the_dead_owners_pid_owns_nothing(journal, store):
    claim = (journal.ref.path / "lock").read_bytes()
    journal.close()
    (journal.ref.path / "lock").write_bytes(claim)
    assert json.loads(claim)["pid"] == os.getpid() and store.runs()[0].owner() is None
    store.runs()[0].own(wait=0).close()


def test_a_pid_from_another_time_or_machine_is_not_one_to_signal():
    me = Owner.me()
    assert me.is_alive_here()
    assert not me._replace(started=me.started - 60).is_alive_here() and not me._replace(machine="other").is_alive_here()


def test_a_forked_worker_neither_writes_nor_keeps_a_dead_kernels_lock(journal, store, settings):
    journal.close()
    code = """
        journal = store.runs()[0].own()
        if os.fork() == 0:
            try:
                journal.append({"type": "from the worker"})
            except Refusal as error:
                journal.close()
                print(error.problem.code, os.getpid())
    """
    with process(settings, code) as kernel:
        code, worker = kernel.stdout.readline().split()
        try:
            assert code == "NBD-0026" and store.runs()[0].owner() == kernel.pid
            kernel.kill()
            kernel.wait()
            with store.runs()[0].own(wait=0) as taken:
                assert taken.records == [FIRST]
        finally:
            os.kill(int(worker), signal.SIGKILL)


def test_an_owner_whose_lock_file_was_replaced_writes_no_more(journal, store):
    (journal.ref.path / "lock").unlink()
    with store.runs()[0].own(wait=0) as rival, refused("0026", rival.ref.path):
        journal.append(FIRST)

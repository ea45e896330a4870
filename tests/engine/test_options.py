import time

import pytest

SLOW_BODIES = {
    "a sleep": "time.sleep(60)",
    "a shell command": "!sleep 60",
    "awaits": "for _ in range(600): await asyncio.sleep(0.1)",
    "a sleep after an await": "await asyncio.sleep(0)\ntime.sleep(60)",
    "a subprocess": "subprocess.run(['sleep', '60'])",
    "a loop that catches errors": "while True:\n    try:\n        time.sleep(1)\n    except Exception:\n        pass",
    "a map": "durable.map(time.sleep, [2, 2], executor=ThreadPoolExecutor(1))",
}
ASK = "@durable.step\ndef ask():\n    witness.ran('ask')\n    return witness.count('ask')"
GOOD = "def good(n):\n    witness.ran('good')\n    return n > 1"
CHECKED = "%%step checked --check good(n) --check 'n < 9'\nn = ask()"


@pytest.mark.parametrize("body", SLOW_BODIES.values(), ids=SLOW_BODIES)
def test_a_timeout_ends(lab, kernel, body):
    kernel.execute("import asyncio, subprocess, time\nfrom concurrent.futures import ThreadPoolExecutor")
    shown = kernel.execute(f"%%step slow --timeout 0.2s\n{body}\nwitness.ran('after')")
    assert shown.error == 'TimeoutError: step "slow" timed out after 200 ms'
    assert shown.traceback.count("timed out") == 1, shown.traceback
    assert not lab.counts()


def test_an_allowed_timeout_is_retried_and_settles_with_what_it_had_done(lab, kernel):
    kernel.execute("import time")
    allowed = "%%step allowed --timeout 0.1s --retries 1 --allow-fail\nwitness.ran('try')\nhalf = 1\ntime.sleep(60)"
    for _ in range(2):
        assert not kernel.execute(allowed).error
    assert lab.counts() == {"try": 2}
    assert kernel.execute("print(half)").stdout == "1\n"


def test_the_timeout_of_a_step_that_ended_in_time_spares_the_next_cell(kernel):
    assert kernel.execute("%%step quick --timeout 0.2s\n1\n").summary().endswith("1")
    assert kernel.execute("import time; time.sleep(0.3); print('slept')").stdout == "slept\n"


def test_a_retry_starts_from_the_state_that_the_step_began_with(lab, kernel):
    setup = "import random\nrandom.seed(0)\nrows, total = [], 0"
    retried = """%%step retried --retries 2
rows.append(random.random()); total += 1
witness.ran("try")
assert witness.count("try") > 1
print(rows, total)"""
    assert kernel.run_all([setup, retried])[-1].stdout == "[0.8444218515250481] 1\n"
    assert lab.counts() == {"try": 2}


def test_a_step_fails_when_its_retries_are_used_up(lab, kernel):
    assert kernel.execute("%%step hopeless --retries 1\nwitness.ran('hopeless')\n1 / 0").error.startswith("Zero")
    assert lab.counts() == {"hopeless": 2}


def test_a_step_that_has_written_is_not_retried(lab, kernel):
    marked = "%%step marked --retries 2 --allow-fail\nwitness.ran('marked')\nopen('log', 'a').write('x')\n1 / 0"
    assert "NBD-0014" in kernel.execute(marked).error
    assert lab.counts() == {"marked": 1}


# ipykernel acts on an interrupt only when its event loop next wakes, so the awaits are short.
@pytest.mark.parametrize("body", ["time.sleep(60)", "for _ in range(600): await asyncio.sleep(0.1)"])
def test_an_interrupt_is_neither_retried_nor_allowed(lab, kernel, body):
    source = "%%step stopped --retries 3 --allow-fail\nimport asyncio, time\nwitness.ran('stopped')\n"
    for tries in (1, 2):
        request = kernel.send(f"{source}print('in', flush=True)\n{body}")
        kernel.collect(request, until="in")
        time.sleep(0.1)
        kernel.manager.interrupt_kernel()
        assert kernel.collect(request).error.startswith(("KeyboardInterrupt", "CancelledError"))
        assert lab.counts() == {"stopped": tries}


def test_a_step_is_skipped_until_its_condition_holds(kernel):
    optional = "%%step optional --when wanted\nprint('ran')"
    kernel.execute("wanted = False")
    assert "skipped" in kernel.execute(optional).said
    kernel.execute("wanted = True")
    assert kernel.execute(optional).stdout == "ran\n"


def test_a_mistyped_condition_is_an_error(kernel):
    assert kernel.execute("%%step typo --when wantd\nprint('ran')").summary().startswith("NameError")


def test_a_failed_check_discards_the_steps_calls_and_a_passed_one_is_not_made_again(lab, kernel):
    assert "failed its check: good(n)" in kernel.run_all([ASK, GOOD, CHECKED])[-1].error
    for _ in range(2):
        assert not kernel.execute(CHECKED).error
    assert lab.counts() == {"ask": 2, "good": 2}


def test_an_edited_check_is_made_on_the_settled_result(lab, kernel):
    kernel.run_all([ASK, GOOD, CHECKED])
    assert not kernel.execute(CHECKED).error
    stricter = CHECKED.replace("n < 9", "n > 2")
    assert "failed its check: n > 2" in kernel.execute(stricter).error
    assert not kernel.execute(stricter).error
    assert lab.counts()["ask"] == 3


def test_a_check_that_could_not_be_made_discards_nothing(lab, kernel):
    assert not kernel.run_all([ASK, "%%step checked\nn = ask()"])[-1].error
    assert kernel.execute("%%step checked --check 'm > 2'\nn = ask(); pass").error.startswith("NameError")
    assert kernel.execute("%%step checked\nprint(ask())").stdout == "1\n"
    assert lab.counts() == {"ask": 1}


def test_allow_fail_covers_a_failed_check(kernel):
    lenient = "%%step lenient --allow-fail --check 'k > {}'\nwitness.ran('lenient')\nk = 1"
    for limit in (0, 5, 5):
        assert not kernel.execute(lenient.format(limit)).error


def test_a_steps_calls_expire_with_its_ttl(kernel):
    assert kernel.run_all([ASK, "%%step aged --ttl 1h\nprint(ask())"])[-1].stdout == "1\n"
    assert kernel.execute("%%step aged --ttl 1h\nprint(ask(), end='')").stdout == "1"
    assert kernel.execute("%%step aged --ttl 0.001s\nprint(ask(), end='')").stdout == "2"

import time

from support.lab import LOAD


def test_a_timeout_ends_a_sleep_a_command_an_await_and_a_busy_loop(lab):
    bodies = (
        "time.sleep(60)",
        "!sleep 60",
        "for _ in range(600): await asyncio.sleep(0.1)",
        "await asyncio.sleep(0)\ntime.sleep(60)",
        "subprocess.run(['sleep', '60'])",
        "while True:\n    try:\n        time.sleep(1)\n    except Exception:\n        pass",
        "durable.map(time.sleep, [2, 2], executor=ThreadPoolExecutor(1))",
    )
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, "import asyncio, subprocess, time\nfrom concurrent.futures import ThreadPoolExecutor"])
        for number, body in enumerate(bodies):
            shown = kernel.execute(f"%%step s{number} --timeout 0.2s\n{body}\nwitness.ran('after')")
            assert shown.error == f'TimeoutError: step "s{number}" timed out after 200 ms', body
            assert shown.traceback.count("timed out") == 1, shown.traceback
        assert not lab.counts()
        allowed = "%%step allowed --timeout 0.1s --retries 1 --allow-fail\nwitness.ran('try')\nhalf = 1\ntime.sleep(60)"
        for _ in range(2):
            assert not kernel.execute(allowed).error
        assert lab.counts() == {"try": 2}
        assert kernel.execute("%%step quick --timeout 0.2s\n1\n").summary().endswith("1")
        assert kernel.execute("time.sleep(0.3); print(half)").stdout == "1\n"


def test_a_retry_starts_from_the_state_that_the_step_began_with(lab):
    setup = "import random\nrandom.seed(0)\nrows, total = [], 0"
    retried = """%%step retried --retries 2
rows.append(random.random()); total += 1
witness.ran("try")
assert witness.count("try") > 1
print(rows, total)"""
    marked = "%%step marked --retries 2 --allow-fail\nwitness.ran('marked')\nopen('log', 'a').write('x')\n1 / 0"
    with lab.kernel() as kernel:
        assert kernel.run_all([LOAD, setup, retried])[-1].stdout == "[0.8444218515250481] 1\n"
        assert kernel.execute("%%step hopeless --retries 1\nwitness.ran('hopeless')\n1 / 0").error.startswith("Zero")
        assert "NBD-0014" in kernel.execute(marked).error
        for body in ("time.sleep(60)", "await asyncio.sleep(60)"):
            source = "%%step stopped --retries 3 --allow-fail\nimport asyncio, time\nwitness.ran('stopped')\n"
            request = kernel.send(f"{source}print('in', flush=True)\n{body}")
            kernel.collect(request, until="in")
            time.sleep(0.1)
            kernel.manager.interrupt_kernel()
            assert kernel.collect(request).error.startswith(("KeyboardInterrupt", "CancelledError"))
    assert lab.counts() == {"try": 2, "hopeless": 2, "marked": 1, "stopped": 2}


def test_conditions_checks_and_ages(lab):
    setup = "@durable.step\ndef ask():\n    witness.ran('ask')\n    return witness.count('ask')\n"
    setup += "def good(n):\n    witness.ran('good')\n    return n > 1\nwanted = False"
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, setup])
        optional = "%%step optional --when wanted\nprint('ran')"
        assert "skipped" in kernel.execute(optional).said
        kernel.execute("wanted = True")
        assert kernel.execute(optional).stdout == "ran\n"
        assert kernel.execute("%%step typo --when wantd\nprint('ran')").summary().startswith("NameError")

        checked = "%%step checked --check good(n) --check 'n < 9'\nn = ask()"
        assert "failed its check: good(n)" in kernel.execute(checked).error
        for _ in range(2):
            assert not kernel.execute(checked).error
        assert lab.counts() == {"ask": 2, "good": 2}
        stricter = checked.replace("n < 9", "n > 2")
        assert "failed its check: n > 2" in kernel.execute(stricter).error
        assert not kernel.execute(stricter).error
        assert kernel.execute("%%step checked --check 'm > 2'\nn = ask(); pass").error.startswith("NameError")
        assert lab.counts()["ask"] == 3  # a check that could not be made discards nothing
        lenient = "%%step lenient --allow-fail --check 'k > {}'\nwitness.ran('lenient')\nk = 1"
        for limit in (0, 5, 5):
            assert not kernel.execute(lenient.format(limit)).error

        assert kernel.execute("%%step aged --ttl 1h\nprint(ask())").stdout == "4\n"
        assert kernel.execute("%%step aged --ttl 1h\nprint(ask(), end='')").stdout == "4"
        assert kernel.execute("%%step aged --ttl 0.001s\nprint(ask(), end='')").stdout == "5"

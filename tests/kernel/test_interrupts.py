"""After an interrupt nothing is settled, even where the code swallowed it, until the user starts another cell."""

from support.lab import LOAD, split

SWALLOWING = """
def fit():
    try:
        witness.interrupt()
        return "whole"
    except KeyboardInterrupt:
        return "half"
"""


def queue(kernel, cells):
    """As Run All does in JupyterLab: every request is sent before the first has ended."""
    requests = [kernel.send(cell, str(index)) for index, cell in enumerate(cells)]
    return [kernel.collect(request) for request in requests]


def test_a_step_that_was_queued_behind_a_swallowed_interrupt_is_not_settled(lab):
    text = SWALLOWING + "fit();\n---\n%%step next\nwitness.ran('next'); x = 1"
    with lab.kernel() as kernel:
        assert "after an interrupt" in queue(kernel, [LOAD, *split(text)])[-1].said
    assert "ran again: it was interrupted" in lab.run(text)[-1].said
    assert lab.counts() == {"next": 2}


def test_a_cell_that_the_user_starts_after_the_interrupt_is_settled(lab):
    text = SWALLOWING + "fit();\n---\n%%step next\nwitness.ran('next'); x = 1"
    lab.run(text)
    assert "replayed" in lab.run(text)[-1].said


def test_keep_accepts_a_step_that_was_stopped_early_on_purpose(lab):
    text = SWALLOWING + "---\n%%step train\nwitness.ran('train'); model = fit()\n---\nprint(model)"
    lab.save(cells := [LOAD, *split(text)])
    with lab.kernel() as kernel:
        assert "`%durable keep train`" in kernel.run_all(cells)[-2].said
        assert "it was interrupted" in kernel.execute("%durable keep train", "keep").said
    for _ in range(2):
        assert lab.run(text)[-1].stdout == "half\n"
    assert lab.counts() == {"train": 1}


def test_an_interrupt_is_seen_through_a_handler_that_a_trainer_installs(lab):
    text = """
import signal
def fit():
    stopped = []
    before = signal.signal(signal.SIGINT, handler := lambda *_: stopped.append(1))
    assert signal.getsignal(signal.SIGINT) is handler and before is signal.default_int_handler
    witness.interrupt()
    signal.signal(signal.SIGINT, before)
    return "half" if stopped else "whole"
---
%%step train
model = fit()
---
print(model)
"""
    assert [lab.run(text)[-1].stdout for _ in range(2)] == ["half\n", "whole\n"]


def test_writes_and_spend_after_an_interrupt_are_kept_and_deferred_writes_wait(lab):
    text = f"""{SWALLOWING}
@durable.write
def send(name):
    witness.ran(name)
---
%%step train
fit()
send("now"), send.defer("later"), durable.spend(tokens=5);
"""
    lab.run(text)
    assert lab.counts() == {"now": 1} and lab.plan().spend == {"tokens": 5}
    lab.run(text)
    assert lab.counts() == {"now": 1, "later": 1}


def test_a_loop_makes_no_checkpoint_after_its_time_limit_was_swallowed(lab):
    text = """
import time
def fit(seen, n):
    try:
        time.sleep(60 * (n == 1 and not witness.count("#restarted")))
        seen.append(n)
    except KeyboardInterrupt:
        pass
---
%%step train --timeout 1.5
seen = []
for n in durable.loop(range(3), every=1):
    fit(seen, n)
print(seen)
"""
    assert lab.run(text)[-1].error.startswith("TimeoutError")
    assert lab.run(text)[-1].stdout == "[0, 1, 2]\n"


def test_a_write_that_swallowed_an_interrupt_and_returned_nothing_is_unconfirmed(lab):
    text = f"{SWALLOWING}@durable.write\ndef upload():\n    witness.ran(fit())\n---\n%%step publish\nupload()"
    lab.run(text)
    assert "NBD-0015" in lab.run(text)[-1].error

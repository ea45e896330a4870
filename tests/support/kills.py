"""SIGKILLs a recording kernel at random moments."""

import random
import threading

from support.lab import DIED, LOAD

STEPS = 30
# Small values, values that span chunks, and changes in place.
CELLS = [
    LOAD + "\nimport hashlib, random\ntrail = []",
    *(
        f"%%step s{n}\nwitness.ran('s{n}')\nv{n % 4} = random.Random({n}).randbytes({(n % 5) ** 4 * 9000 + 10})\n"
        f"trail.append(hashlib.sha1(v{n % 4}).hexdigest())\nprint(len(trail))"
        for n in range(STEPS)
    ),
    "print(hashlib.sha1(repr(trail).encode() + v0 + v1 + v2 + v3).hexdigest())",
]


def kill_repeatedly(lab, kills, seed):
    """Resume after each kill, and start afresh at the end of the notebook. Returns how many steps were acknowledged."""
    chance = random.Random(seed)
    lab.save(CELLS)
    with lab.kernel(NB_DURABLE_JOURNAL="off") as plain:
        expected = [cell.stdout for cell in plain.run_all(CELLS)]
    settled, acknowledged = {}, 0
    while True:
        with lab.kernel() as kernel:
            shown = kernel.run_all(CELLS[: len(settled) + 1] if settled else CELLS[:1])
            timer = threading.Timer(chance.uniform(0, 0.08), kernel.manager.provisioner.process.kill)
            if kills:
                timer.start()
            shown += kernel.run_all(CELLS, len(shown))
            timer.cancel()
            died = shown[-1].error == DIED
            assert died or not shown[-1].error, shown[-1].error
            whole = shown[:-1] if died else shown
            assert [cell.stdout for cell in whole] == expected[: len(whole)]
            counts = lab.counts()
            assert all(counts[name] == count for name, count in settled.items()), "a settled step executed again"
            acknowledged += max(min(len(whole) - 1, STEPS) - len(settled), 0)
            settled |= {f"s{n}": counts[f"s{n}"] for n in range(min(len(whole) - 1, STEPS))}
            if not kills:
                return acknowledged
            kills -= died
        if not died:
            settled = {}
            with lab.kernel() as kernel:
                assert not kernel.run_all([LOAD, "%durable new"])[-1].error

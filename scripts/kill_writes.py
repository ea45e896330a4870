"""File 200 tickets with a server on loopback while the kernel is killed at random moments: kill_writes.py [KILLS]"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.lab import Lab
from support.ticket_desk import campaign

wanted = int(sys.argv[1]) if len(sys.argv) > 1 else 200
for lookup, left in ((True, wanted), (False, wanted // 5)):
    while left > 0:
        with tempfile.TemporaryDirectory() as root:
            lab = Lab(Path(root).resolve())
            tickets, receipts, kills, given_up = campaign(lab, count=200, kills=left, lookup=lookup, seed=left)
        assert set(tickets.values()) == {1}, tickets.most_common(3)
        assert receipts == [f"T{number}" for number in range(200) if number not in given_up]
        left -= kills
        print(
            f"lookup={lookup}: {kills} kills, {len(tickets)} tickets filed once, {len(given_up)} unconfirmed",
            flush=True,
        )

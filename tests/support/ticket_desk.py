"""A notebook that files tickets with a real server on loopback, and is killed at random moments."""

import random
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.lab import DIED, LOAD, split

NOTEBOOK = """
from http.client import HTTPConnection
def request(method, path, body=None):
    connection = HTTPConnection("127.0.0.1", {port})
    connection.request(method, path, body)
    return connection.getresponse().read().decode()
def find(key, number):
    return request("GET", "/" + key) or None
@durable.write(lookup={lookup})
def file_ticket(number):
    return request("POST", "/" + durable.write_key(), str(number))
---
%%step file
receipts = []
for number in range({count}):
    if number not in {given_up}:
        receipts.append(file_ticket(number))
print(*receipts)
"""


class Desk(ThreadingHTTPServer):
    """It takes every ticket, whatever its key, so only the notebook can keep one from being filed twice."""

    daemon_threads = False  # so that closing waits for a request that a dead kernel left behind

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tickets, self.receipts = Counter(), {}
        self.on_ticket = lambda: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        pass  # the kernel died before it read the answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if body := self.rfile.read(int(self.headers["Content-Length"])):
            self.server.tickets[int(body)] += 1
            self.server.receipts[self.path] = b"T" + body
            self.server.on_ticket()
            self._answer(b"T" + body)

    def do_GET(self):
        self._answer(self.server.receipts.get(self.path, b""))

    def _answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *words):
        pass


def campaign(lab, *, count, kills, lookup, seed):
    """Returns how often each ticket was filed, the receipts, the kills that landed, and the tickets given up.

    Each kill comes a random few milliseconds after a new ticket, or at a random moment of the resume. Without a
    lookup, a ticket that cannot be confirmed is left out from then on, as a user who will not risk a repeat would.
    """
    chance, given_up, landed = random.Random(seed), [], 0
    with Desk() as desk:
        while True:
            facts = {"port": desk.server_port, "lookup": "find" if lookup else None, "given_up": given_up}
            cells = [LOAD, *split(NOTEBOOK.format(count=count, **facts))]
            lab.save(cells)
            with lab.kernel() as kernel:
                kernel.run_all(cells[:2])
                timer = threading.Timer(chance.expovariate(1 / 0.003), kernel.manager.signal_kernel, [9])
                armed, desk.on_ticket = threading.Lock(), lambda: None
                if landed < kills and chance.random() < 0.4:
                    timer.interval = chance.uniform(0, 0.03)
                    timer.start()
                elif landed < kills:
                    desk.on_ticket = lambda armed=armed, timer=timer: armed.acquire(False) and timer.start()
                shown = kernel.run_all(cells, 2)[-1]
                timer.cancel()
                if timer.is_alive():
                    timer.join()
            if shown.error == DIED:
                landed += 1
            elif "NBD-0015" in shown.error and not lookup:
                tried = len(lab.plan().rows[0].writes)
                given_up.append(tried - 1)
            else:
                assert not shown.error, shown.traceback
                desk.shutdown()
                return desk.tickets, shown.stdout.split(), landed, given_up

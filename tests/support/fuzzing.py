"""Mutation fuzzing of everything that is parsed before it is authenticated."""

import json
import random
from collections import Counter

from support import sweeps
from support.disks import contents

from nb_durable.errors import DurableError

FRAGMENTS = [
    *(b"\n", b"\r\n", b"\0", b"\xff\xfe", b"\xef\xbb\xbf", b'"', b"\\", b"\\ud800", b"\\u0000", b"{}", b"[]", b"null"),
    *(b"NaN", b"-1", b"1e999", b"9" * 5000, b"[" * 5000, b'{"v":3}', b',"mac":"', b"\xff\xff\xff\xff"),
]
VALUES = [None, True, -1, 3, 10**30, 1.5, float("nan"), "", "\0", "\ud800", "/", "../..", [], [[]], {}, {"v": {}}]


def mutated_json(rng, value):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.2:
        return rng.choice(VALUES)
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[place]
    else:
        value[place] = mutated_json(rng, value[place])
    return value


def mutated(rng, data, corpus):
    start = rng.randint(0, len(data))
    stop = start + rng.choice([0, 1, 4, rng.randint(0, len(data))])
    lines = data.split(b"\n")
    line, other = rng.randrange(len(lines)), rng.choice(corpus)
    match rng.randrange(5):
        case 0:
            return data[:start] + rng.choice(FRAGMENTS) + data[stop:]
        case 1:
            return data[:start] + rng.randbytes(rng.randrange(4)) + data[stop:]
        case 2:
            return data[:start] + other[rng.randint(0, len(other)) :]
        case 3:
            lines[line] = rng.choice(other.split(b"\n"))
        case 4:
            try:
                lines[line] = json.dumps(mutated_json(rng, json.loads(lines[line])), separators=(",", ":")).encode()
            except (ValueError, RecursionError):
                del lines[line]
    return b"\n".join(lines)


def fuzz(seed, going_on):
    """Counts the outcomes. Each is an NBD error or the truth; anything else raises."""
    rng, outcomes = random.Random(seed), Counter()
    with sweeps.miniature(), sweeps.scratch() as folder:
        store = sweeps.store_in(folder)
        script = sweeps.Script(store, seed).run()
        files = {path: data for path, data in contents(script.journal.ref.path).items() if data is not None}
        corpus = list(files.values())
        weights = [{".ndjson": 12, ".json": 4, ".log": 4, ".pack": 0.3}.get(path.suffix, 1) for path in files]
        while going_on(outcomes.total()):
            victims = rng.choices(list(files), weights, k=rng.choice([1, 1, 1, 2, 3]))
            for path in victims:
                path.write_bytes(mutated(rng, path.read_bytes(), corpus))
            (ref,) = store.runs()
            assert ref.owner() is None
            try:
                with ref.read() as reader:
                    script.check_state(reader, script.durable)
                outcomes["accepted, and true"] += 1
            except DurableError as error:
                outcomes[error.problem.code] += 1
            for path in victims:
                path.write_bytes(files[path])
    return outcomes

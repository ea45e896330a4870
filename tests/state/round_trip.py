"""Run by test_values.py, first as `record` and then, under another hash seed, as `replay`."""

import pickle
import sys
import tomllib
import traceback
from pathlib import Path

from support.bare import Disk, Session, code_of

VALUES = tomllib.loads(Path(__file__).with_name("values.toml").read_text())


def token(session):
    session.scope.executing(None)
    return session.scope.read(code_of("v")).token("var:v")


def look(session, entry):
    session.scope.executing(None)
    return repr(eval(f"({entry['show']})", {**session.names, "v": session.names["holder"]}))


def visit(entry, disk, *, make_plainly):
    facts = {}
    with Session(disk) as session:
        session.plain(entry["make"]) if make_plainly else session.step("make", entry["make"])
        facts["made"] = token(session)
        session.plain("holder = list(v) if isinstance(v, list) else v")
        session.step("read", "v")
        facts["touched"] = session.changed if "read" in session.executed else []
        if "change" in entry:
            session.step("change", entry["change"])
        facts["changed"] = token(session)
        facts["shown"] = look(session, entry)
        facts["executed"] = {name: session.why.get(name) for name in session.executed}
        facts["live"] = {name: live or session.obstacle[name] for name, live in session.live.items()}
    return facts


def main(mode, folder, *names):
    results, file = {}, Path(folder, "disks")
    disks = pickle.loads(file.read_bytes()) if mode == "replay" else {name: Disk() for name in VALUES}
    for name in names or VALUES:
        try:
            results[name] = [visit(VALUES[name], disks[name], make_plainly=False)]
            if mode == "replay":
                results[name].append(visit(VALUES[name], disks[name], make_plainly=True))
        except Exception:
            results[name] = traceback.format_exc()
    file.write_bytes(pickle.dumps(disks))
    Path(folder, mode).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])

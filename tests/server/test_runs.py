"""Runs through a real Jupyter Server."""

import json

import jsonschema
import nbformat
import pytest
from support.commands import HOLD, save, statuses, until

pytestmark = pytest.mark.slow  # a real server starts each kernel from nothing

CRASHING = """
%%step load
witness.ran("load")
data = open("data.txt").read()
---
%%step train
witness.crash()
print(data, rate)
"""


def checked(api, reply, status, schema):
    """Its body, which must be what the OpenAPI document says."""
    assert reply.status_code == status, reply.text
    components = api.get("/openapi.json").json()["components"]
    jsonschema.validate(reply.json(), {"$ref": f"#/components/schemas/{schema}", "components": components})
    return reply.json()


def settled(api, run):
    return until(lambda: (now := api.get(f"/runs/{run}").json())["finishedAt"] and now)


def events(api, after=None):
    """Each with its id. The first has only an id."""
    with api.stream("GET", "/events", headers={"Last-Event-ID": after} if after else {}) as reply:
        assert reply.headers["Content-Type"] == "text/event-stream"
        fields = {}
        for line in reply.iter_lines():
            if line:
                fields.update([line.partition(": ")[::2]])
            elif "id" in fields:
                yield fields["id"], json.loads(fields.get("data", "null"))
                fields = {}


def test_a_run_crashes_shows_its_plan_and_resumes(lab, serve):
    save(lab, CRASHING)
    (lab.work / "data.txt").write_text("old")
    request = {"notebook": "notebook.ipynb", "input": {"rate": 0.5}, "key": "--new", "timeout": 600}
    with serve() as api:
        run = checked(api, api.post("/runs", json=request), 202, "RunDocument")["id"]
        assert statuses(settled(api, run)) == {"load": "completed", "train": "stopped"}
        assert [(each["id"], each["status"]) for each in api.get("/runs").json()] == [(run, "stopped")]
        plan = checked(api, api.get(f"/runs/{run[:8]}/plan"), 200, "PlanDocument")
        assert [step["mark"] for step in plan["steps"]] == ["✓", "▶"]

        lab.restarted()
        (lab.work / "data.txt").write_text("new")
        assert checked(api, api.post(f"/runs/{run}/resume"), 409, "Error")["code"] == "NBD-0011"
        (lab.work / "data.txt").write_text("old")
        reply = api.post(f"/runs/{run}/resume", json={"output": "out.ipynb"})
        assert checked(api, reply, 202, "RunDocument")["status"] in ("pending", "running")
        done = settled(api, run)
        assert (done["status"], done["steps"][1]["output"]) == ("completed", "old 0.5\n")
        until(lambda: (lab.work / "out.ipynb").exists() and nbformat.read(lab.work / "out.ipynb", 4).cells[3].outputs)

        assert checked(api, api.post(f"/runs/{run}/resume"), 409, "Error")["code"] == "NBD-0016"
        assert checked(api, api.post("/runs", json=request), 200, "RunDocument")["id"] == run
        assert lab.counts() == {"load": 1}


def test_on_a_unix_socket_a_run_outlives_its_server_and_a_cut_stream_resumes_with_no_gap(lab, serve):
    save(lab, f"%%step a\npass\n---\n%%step b\n{HOLD}")
    save(lab, "%%step c\npass", lab.work / "other.ipynb")
    with serve(unix=True) as api:
        start = position = next(events(api))[0]
        run = api.post("/runs", json={"notebook": "notebook.ipynb"}).json()["id"]
        other = api.post("/runs", json={"notebook": "/other.ipynb"}).json()["id"]
        pieces = []
        while len(pieces) < 5:
            position, event = next(each for each in events(api, position) if each[1])
            pieces.append(event)
        until(lambda: lab.counts()["holding"])
    (lab.root / "server.sock").unlink()
    with serve(unix=True) as api:
        assert api.get(f"/runs/{run}").json()["status"] == "running"
        assert api.post(f"/runs/{run}/resume").json()["code"] == "NBD-0017"
        assert checked(api, api.post(f"/runs/{run}/stop"), 200, "RunDocument")["status"] == "stopped"
        settled(api, other)
        rest, whole = (filter(None, (event for _, event in events(api, after))) for after in (position, start))
        pieces += [next(rest) for _ in range(7)]
        uncut = [next(whole) for _ in pieces]
    assert sorted(pieces, key=str) == sorted(uncut, key=str)
    changes = (event for event in pieces if event["run"] == run and "status" in event)
    story = [f"{event.get('step', 'run')} {event['status']}" for event in changes]
    assert ", ".join(story) == "run pending, run running, a running, a completed, b running, b stopped, run stopped"

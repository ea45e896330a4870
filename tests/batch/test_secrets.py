import json

import pytest
from support.commands import command, refusal, result, save
from support.decoding import decode

from nb_durable.joining import choice as joining

pytestmark = pytest.mark.slow  # each command starts Python and a kernel from nothing

TOKEN = "first-7f3a9c1e5b2d4f60"
LEAKS = {
    "https://hooks.chat.example/services/T1/B2/{}": "Zk81mQw0",
    "postgres://app:{}@db/main": "p%40ss%2Fw0rd",
    "UID=sa;PWD={};Encrypt=yes": "letmein",
    "https://blob.example/f?sv=1&sig={}": "aB3%2Bxy",
}
ADDRESSES = " ".join(address.format(secret) for address, secret in LEAKS.items())


def leaked(text):
    return [secret for secret in LEAKS.values() if secret in text]


def test_the_secret_parts_of_addresses_in_an_error_reach_no_report_and_no_readable_file(lab):
    (lab.work / "addresses").write_text(ADDRESSES)
    fail = "raise OSError(open('addresses').read())"
    save(lab, f"%%step allowed --allow-fail\n{fail}\n---\n{fail}")
    done = command(lab, "run", lab.notebook, "--stream", "--summary", "s.md", "-o", "o.ipynb", code=1)
    files = [lab.work / "s.md", lab.work / "o.ipynb", lab.runs()[0].path / "journal.ndjson"]
    assert not leaked(done.out + done.err + "".join(path.read_text() for path in files))
    run = json.loads(done.out.splitlines()[-1])
    assert "postgres://app:[redacted]@db/main" in run["steps"][0]["error"]
    assert "OSError" not in files[-1].read_text()


def test_an_error_that_an_earlier_release_stored_in_the_clear_is_shown_redacted(lab):
    save(lab, "witness.fail()")
    run = result(lab, "run", lab.notebook, code=1)["id"]
    error = {"code": None, "title": "A cell failed", "message": f"OSError: {ADDRESSES}"}
    with joining.own(lab.runs()[0]).reader as journal:
        journal.append({"type": "ended", "at": 1.0, "status": "failed", "error": error})
    message = result(lab, "show", run)["error"]["message"]
    assert message.startswith("OSError: https://hooks") and not leaked(message)


def test_a_secret_that_a_cell_loads_is_redacted_in_the_output_notebook(lab):
    (lab.work / "token").write_text(TOKEN)
    save(lab, "os.environ['API_TOKEN'] = open('token').read()\nprint(os.environ['API_TOKEN'])")
    done = command(lab, "run", lab.notebook, "-o", "o.ipynb", "--show-output", "--stream")
    assert "[redacted]" in (written := (lab.work / "o.ipynb").read_text())
    assert TOKEN not in written + done.out + done.err


def test_a_word_given_as_a_secret_parameter_is_hidden_there_and_nowhere_else(lab):
    save(lab, "%%step report\nprint(token, f'tests_pass={tests_pass}')")
    run = result(lab, "run", lab.notebook, "-p", "token", "ethereum", "-p", "tests_pass", 120)
    assert run["args"] == {"token": "[redacted]", "tests_pass": 120}
    assert run["steps"][0]["output"] == "ethereum tests_pass=120\n"


def test_a_secret_parameter_is_left_out_of_the_values_made_from_it(lab):
    save(lab, "%%step connect\nheaders = {'Authorization': 'Bearer ' + api_key}")
    assert result(lab, "run", lab.notebook, "-p", "api_key", TOKEN)["steps"][0]["status"] == "completed"
    assert TOKEN.encode() not in b"".join(decode(lab.runs()[0].path).plaintexts)


def test_stored_source_is_not_resumed_with_another_secret_in_it(lab):
    save(lab, f"witness.fail()\nwitness.ran('{TOKEN}')")
    run = result(lab, "run", lab.notebook, code=1, TOKEN_ADDRESS=TOKEN)["id"]
    lab.restarted()
    other = TOKEN[::-1]
    assert refusal(lab, "resume", run, TOKEN_ADDRESS=other).startswith("NBD-0013 the notebook's code held")
    command(lab, "resume", run, "--notebook", lab.notebook, TOKEN_ADDRESS=other)
    assert lab.counts() == {TOKEN: 1}


def test_a_notebook_in_format_3_runs(lab):
    cell = {"cell_type": "code", "input": ["import witness\n", "witness.ran('cell')"], "outputs": [], "metadata": {}}
    lab.notebook.write_text(json.dumps({"nbformat": 3, "nbformat_minor": 0, "worksheets": [{"cells": [cell]}]}))
    command(lab, "run", lab.notebook, "-o", "o.ipynb")
    assert lab.counts() == {"cell": 1}

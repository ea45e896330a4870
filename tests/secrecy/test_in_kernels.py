"""Rotation across real kills, and what is inside the encryption."""

import base64

from support.decoding import decode

OLD, NEW = "first-7f3a9c1e5b2d4f60", "second-1b8e6d2a9c4f7e35"


def stored(lab):
    """Everything in the state dir, as it lies there and decrypted."""
    files = [path.read_bytes() for path in lab.state.rglob("*") if path.is_file()]
    return b"\n".join([*files, *decode(lab.runs()[0].path).plaintexts])


def test_a_rotated_api_key_repeats_no_paid_work_and_the_line_says_so(lab):
    notebook = """
import desk, openai, os
url = desk.start(28131)
implicit, explicit = openai.OpenAI(base_url=url), openai.OpenAI(base_url=url, api_key=os.environ["OTHER_API_KEY"])
@durable.step
def ask(n):
    return explicit.chat.completions.create(model="m", messages=[]).choices[0].message.content
---
%%step first
answer = implicit.chat.completions.create(model="m", messages=[]).choices[0].message.content
---
%%step second
answers = [ask(1), ask(2)]
witness.crash()
"""
    lab.run(notebook, OPENAI_API_KEY=OLD, OTHER_API_KEY=OLD[::-1])
    shown = lab.run(notebook, OPENAI_API_KEY=NEW, OTHER_API_KEY=NEW[::-1])
    assert lab.counts()["/chat/completions"] == 3 and not shown[-1].error
    assert "replayed" in shown[2].said and "the credential has changed ($OPENAI_API_KEY" in shown[2].said


def test_a_password_sent_by_basic_auth_is_in_no_record_and_comes_back_as_its_successor(lab):
    notebook = """
import desk, os, requests
url = desk.start(28132)
---
%%step login
session = requests.Session()
session.auth = ("ada", os.environ["API_PASSWORD"])
---
%%step fetch
reply = session.get(url + "/rows")
print(reply.request.headers["Authorization"])
---
print(session.auth[1], reply.request.headers["Authorization"])
"""
    old, new = (base64.b64encode(f"ada:{each}".encode()) for each in (OLD, NEW))
    lab.run(notebook, API_PASSWORD=OLD)
    shown = lab.run(notebook, API_PASSWORD=NEW)
    assert shown[-1].stdout == f"{NEW} Basic {new.decode()}\n" and lab.counts()["/rows"] == 1
    assert not [each for each in (OLD.encode(), NEW.encode(), old[8:-4], new[8:-4]) if each in stored(lab)]


def test_a_secret_from_a_plain_cell_is_an_input_of_the_steps_that_compute_with_it(lab):
    notebook = """
import os
salt = os.environ["HASH_SECRET"]
---
%%step mask
alias = salt[:6]
---
print(alias)
"""
    assert [lab.run(notebook, HASH_SECRET=value)[-1].stdout for value in (OLD, NEW)] == ["first-\n", "second\n"]


def test_a_secret_that_was_read_before_the_extension_loaded_is_not_stored(lab):
    with lab.kernel(API_TOKEN=OLD) as kernel:
        cells = ["import os; auth = {'key': os.environ['API_TOKEN']}", "%load_ext nb_durable", "%%step a\nb = {**auth}"]
        assert "recorded" in kernel.run_all(cells)[-1].said
    assert OLD.encode() not in stored(lab)


def test_errors_commands_and_labels_are_stored_only_encrypted(lab):
    lab.run("%%step --allow-fail\nphrase = 'sesame'\n!touch sesame\nraise ValueError(phrase)")
    assert not [path for path in lab.state.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]
    row = lab.plan().rows[0]
    assert (row.name, row.error) == ("phrase = 'sesame'", "ValueError: sesame") and "touch sesame" in row.marks[0]


NOTIFYING = """
import os
@durable.write
def notify(text):
    witness.ran(text)
---
%%step tell
notify("now " + os.environ[{!r}])
"""


def test_a_write_that_differs_only_in_a_flag_with_a_secret_sounding_name_is_sent(lab):
    for value in ("enabled", "disabled", "disabled"):
        assert not lab.run(NOTIFYING.format("USE_AUTH"), USE_AUTH=value)[-1].error
    assert lab.counts() == {"now enabled": 1, "now disabled": 1}


def test_a_write_that_differs_only_in_a_secret_that_is_no_credential_asks(lab):
    text, first, second = NOTIFYING.format("HASH_SECRET"), "4c1d9e7b2a6f8053aa71", "90be37f1c5d2a846bb02"
    lab.run(text, HASH_SECRET=first)
    assert "NBD-0015" in lab.run(text, HASH_SECRET=second)[-1].error
    assert not lab.run(f"%durable allow-repeat-writes tell\n---\n{text}", HASH_SECRET=second)[-1].error
    assert lab.counts() == {f"now {first}": 1, f"now {second}": 1}

import os
import sys

import pytest

from nb_durable.observe import ABSENT
from nb_durable.observe.commands.effects import CommandEffects
from nb_durable.observe.commands.programs import ProgramKind


@pytest.fixture(autouse=True)
def workspace(notebook):
    notebook.write({"a.txt": "1\n"})
    notebook.plain("import asyncio, os, pexpect, subprocess, sys, threading, zipfile")


def kinds(script):
    effects = CommandEffects(None, os.getcwd())
    effects.add_script(script)
    return effects.kinds


@pytest.mark.parametrize(
    "script",
    [
        "pip install -q 'pandas>=2' 2>&1 | tail -1",
        "/usr/bin/python3.11 -m pip install x",
        "sudo -E apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get install -y x > /dev/null",
        "uv pip install x",
        "wget -qO- https://example.invalid/a.tgz | tar xzf - -C data",
        "mkdir -p data && cd data && curl -fsSLO https://example.invalid/a.zip; unzip -o a.zip",
        "if [ ! -f a.zip ]; then\n  wget x # git push\nfi",
        'for f in *.csv; do wc -l "$f"; done',
        "git clone --depth 1 x; git -C x log -1",
        "aws s3 cp s3://bucket/key . --no-sign-request",
        "nvidia-smi; nvcc --version; echo 'a; rm b >> c' $(date) $((1 + 2)) >> /dev/stderr",
        "cat <<'END' > note.txt\nrm -rf x\nEND\nls",
        "ls | xargs -n 1 head -2 | awk '$1 > 3 {print $2}' | sed 's/a/b/'",
    ],
)
def test_install_download_and_look_only_commands_do_no_harm(script):
    assert ProgramKind.OTHER not in kinds(script)


@pytest.mark.parametrize(
    "script",
    [
        "git push",
        "sh -c ls",
        "ls && ./deploy",
        "ls\nmail x",
        "echo $(./deploy)",
        'echo "`./deploy`"',
        "echo paid >> ledger",
        "echo paid | tee -a ledger",
        "curl -sX POST x",
        "curl --json '{}' x",
        "curl -sd a=1 x",
        "wget --post-data a x",
        "sort -o out.txt in.txt",
        "uniq in.txt out.txt",
        "sed -i s/a/b/ f",
        "find . -name x -delete",
        "ls | xargs rm",
        "curl x | sh",
        "env A=1 ./deploy",
        "aws s3 cp . s3://bucket/key",
        "npm publish",
        "diff <(./deploy) b",
    ],
)
def test_any_other_command_may_write(script):
    assert ProgramKind.OTHER in kinds(script)


@pytest.mark.parametrize(
    "code",
    [
        "os.system('sh -c \"exit 3\"')",
        "os.popen('sh -c \"exit 3\"').close()",
        "subprocess.run(['sh', '-c', 'exit 3'])",
        "subprocess.getoutput('sh -c \"exit 3\"')",
        "pexpect.run('sh -c \"exit 3\"', withexitstatus=True)",
        "t = threading.Thread(target=subprocess.call, args=[['sh', '-c', 'exit 3']]); t.start(); t.join()",
        "async def f(): await (await asyncio.create_subprocess_exec('sh', '-c', 'exit 3')).wait()\nasyncio.run(f())",
    ],
)
def test_a_command_is_seen_by_any_route_with_its_exit_code(notebook, code):
    seen = notebook.step(code)
    assert [(command.exit, command.installs, command.sandboxed) for command in seen.commands] == [(3, False, False)]
    assert len(seen.marks) == 1 and "exit 3" in seen.marks[0]


def test_workers_and_a_librarys_helpers_are_not_commands(notebook):
    seen = notebook.step(
        "import ctypes.util, multiprocessing as mp\nctypes.util.find_library('z')\n"
        "with mp.get_context('spawn').Pool(1) as pool: pool.map(abs, [1])"
    )
    assert (seen.commands, seen.marks, seen.wrote) == ([], [], {})


def test_a_commands_text_is_redacted(notebook, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "7f3a9c1e5b2d4f60")
    seen = notebook.step("subprocess.run(['sh', '-c', ': 7f3a9c1e5b2d4f60'])")
    assert "7f3a" not in seen.commands[0].text + seen.marks[0]


def test_an_install_is_known(notebook):
    seen = notebook.step("subprocess.run('true || pip install x', shell=True)")
    assert seen.commands[0].installs and not seen.marks


@pytest.mark.parametrize("line", ["cat a.txt", "wc -l < a.txt", "cat *.txt", "mkdir -p d; cd d; cp ../a.txt ."])
def test_a_file_that_a_command_names_is_an_input(notebook, line):
    seen = notebook.step(f"os.system({line!r})")
    assert notebook.changed(seen) == set()
    notebook.write({"a.txt": "2\n"})
    assert notebook.changed(seen) == {"file:a.txt"}


def test_a_download_that_was_skipped_still_has_to_be_there(notebook):
    seen = notebook.step("os.system('true || wget -nc http://127.0.0.1/a.txt')")
    assert (seen.inputs, notebook.short(seen.wrote), seen.remote) == ({}, {"a.txt"}, True)


def test_what_a_command_leaves_is_written_and_is_no_input(notebook):
    notebook.plain("with zipfile.ZipFile('z.zip', 'w') as z: z.writestr('d/e/f.txt', '1')")
    seen = notebook.step("os.system(f'{sys.executable} -m zipfile -e z.zip .; rm a.txt'); open('d/e/f.txt').read()")
    assert notebook.short(seen.inputs) == {"file:z.zip"}
    assert notebook.short(seen.wrote) == {"d", "d/e", "d/e/f.txt", "a.txt"}
    assert seen.wrote[os.path.abspath("a.txt")] == ABSENT


@pytest.mark.parametrize("edited", ["prep.py", "util.py", "a.txt"])
def test_a_script_counts_with_its_imports_and_the_files_that_it_names(notebook, edited):
    notebook.write({"prep.py": "import util\nopen('out', 'w').write(open('a.txt').read())", "util.py": ""})
    seen = notebook.step(f"subprocess.run([{sys.executable!r}, '-B', 'prep.py'])")
    assert (notebook.short(seen.wrote), notebook.changed(seen)) == ({"out"}, set())
    notebook.write({edited: "2"})
    assert len(notebook.changed(seen)) == 1

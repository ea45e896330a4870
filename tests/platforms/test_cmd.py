"""Command lines of Windows. Splitting them needs no Windows."""

import pytest

from nb_durable.observe.commands import cmd
from nb_durable.observe.commands.shell import SimpleCommand


@pytest.mark.parametrize(
    ("line", "commands"),
    [
        (r"python scripts\train.py --out C:\runs\new", [["python", r"scripts\train.py", "--out", r"C:\runs\new"]]),
        (r'"C:\Program Files\a.exe" "my data\" x', [[r"C:\Program Files\a.exe", "my data\\", "x"]]),
        (r'python -c "print(\"a & b\")"', [["python", "-c", 'print("a & b")']]),
        (
            r"cd /d D:\work && type it's;#.csv | find /i a",
            [["cd", "-d", r"D:\work"], ["cat", "it's;#.csv"], ["grep", "-i", "a"]],
        ),
        ("@echo a ^& b\nREM del all\n:: nor this\ncall next.bat", [["echo", "a", "&", "b"], ["next.bat"]]),
    ],
)
def test_a_line_is_split_as_cmd_splits_it(line, commands):
    assert [command.words for command in cmd.split(line)] == commands


def test_redirections_name_files():
    assert cmd.split(r"sort <in\a.txt >>log.txt 2>nul") == [
        SimpleCommand(["sort"], [r"in\a.txt"], ["nul"], ["log.txt"])
    ]


def test_with_no_shell_only_quotes_matter():
    assert cmd.arguments(r'tool.exe a&b "c d\e.txt"') == ["tool.exe", "a&b", r"c d\e.txt"]

# SPDX-License-Identifier: MIT
"""Bash's completion offers what each command's --help names, and what the command accepts."""

import re
import subprocess

import pytest
from conftest import ROOT

# Outside readline there is no compopt, so this one reports that files were asked for.
SCRIPT = """
source "$0"
compopt() { echo FILES; }
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_cumoor "$1" "${COMP_WORDS[-1]#=}"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def offers(cumoor, *words):
    command = ["bash", "-c", SCRIPT, ROOT / "tools/packaging/cumoor.bash", cumoor.path, *words]
    result = subprocess.run(command, capture_output=True, text=True)
    assert not result.stderr
    return set(result.stdout.split())


def commands(cumoor, *words):
    """Each command at or below `words`, with its help and the commands directly below it."""
    text = cumoor.run(*words, "--help").stdout
    below = re.findall(r"^  (\w+)  ", text, re.M) if "COMMAND --help" in text else []
    yield words, text, below
    for name in below:
        yield from commands(cumoor, *words, name)


def test_it_agrees_with_every_commands_help(cumoor):
    seen = set()
    for words, text, below in commands(cumoor):
        seen.add(words)
        if below:
            assert offers(cumoor, *words, "") == set(below)
            continue
        options = offers(cumoor, *words, "-")
        described = text.partition("\nExample")[0]
        assert options == {"--help", *re.findall(r"(?<![\w-])--?[a-z][a-z-]*", described)}, words
        for option in options - {"--help"}:
            # An option that takes a value swallows the first of these.
            refusal = cumoor.run(*words, option, "--one", "--two", status=2).stderr
            assert f"no option {option}\n" not in refusal
            takes_value = not re.search('(no option |unexpected argument ")--one', refusal)
            assert takes_value != ("--help" in offers(cumoor, *words, option, "-")), (words, option)
    assert {("load",), ("bench", "pool"), ("budget", "set")} <= seen


@pytest.mark.parametrize(
    "line, expected",
    [
        ("re", "replay report resume"),
        ("--v", "--version"),
        ("nonsense ", ""),
        ("load --verify ", "FILES"),
        ("load m --ver", "--verify"),
        ("load --device ", ""),
        ("load -- --ver", "FILES"),
        ("report t -o ", "FILES"),
        ("info ", ""),
        ("suspend --t", "--timeout"),
        ("resume --wait --j", "--job"),
        ("run --visible ", "first only"),
        ("run --visible =", "first only"),
        ("run --visible = o", "only"),
        ("run --visible = only --sum", "--summary"),
        ("run --pinned-limit 1G printen", "printenv"),
        ("run -- printen", "printenv"),
        ("run ./", "FILES"),
        ("run ls --sum", "FILES"),
    ],
)
def test_values_files_and_programs(cumoor, line, expected):
    assert offers(cumoor, *line.split(" ")) == set(expected.split())

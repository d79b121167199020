#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""manpages.py HEADER VERSION FOLDER: write the library's man pages from its header's comments.

Each titled section of the header becomes a page that is named after its first call, and its other
calls become links to that page. The header's opening comment becomes libcumoor(3).
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

COLUMNS = 71
COMMENT = re.compile(r"^/\*.*?\*/\n", re.M | re.S)
CALL = re.compile(r"^(?!typedef)\w[\w ]*[ *](cumoor_\w+)\([^;]*;", re.M)
TYPE = re.compile(
    r"^((?:struct|enum) \w+) \{|^typedef .*?\(\*(\w+)\)|^typedef .*?(\w+);|^#define (\w+)", re.M
)
MARKED = re.compile(r"@(\w+)|\b(cumoor_\w+)\(\)|`([^`]+)`|(-E[A-Z]+\b|\bCUMOOR_[A-Z0-9_]+)")


@dataclass
class Item:
    """A comment and the declarations below it. Either may be empty."""

    text: str
    code: str


@dataclass
class Section:
    title: str
    items: list[Item] = field(default_factory=list)

    @property
    def calls(self) -> list[str]:
        return [call for item in self.items for call in CALL.findall(item.code)]


def uncomment(comment: str) -> str:
    return re.sub(r"^ \*( |$)", "", comment.strip()[2:-2], flags=re.M).strip()


def parse(header: str) -> list[Section]:
    """A title is a comment that stands alone, and whose first paragraph is no sentence."""
    header = re.sub(r"#ifdef __cplusplus\n(.*\n)*?#endif\n", "", header)
    header = re.sub(r"#(ifndef|endif|include) .*\n|#define CUMOOR_H\n|/\* SPDX.*\n", "", header)
    opening, *comments = map(uncomment, COMMENT.findall(header))
    _, first, *codes = COMMENT.split(header)
    sections = [Section("", [Item(opening, first.strip())])]
    for text, code in zip(comments, codes):  # noqa: B905 - RHEL 9 has Python 3.9
        title, _, rest = text.partition("\n\n")
        if code.startswith("\n") and "\n" not in title and not title.endswith("."):
            sections.append(Section(title))
            text = rest
        # A comment is about the declarations up to the next blank line.
        for paragraph in re.split(r"(?<![^\n])\n(?!\s)", code):
            if text or paragraph.strip():
                sections[-1].items.append(Item(text, paragraph.strip()))
            text = ""
    return sections


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("'", r"\(aq")
    return re.sub(r"^\.", r"\\&.", text, flags=re.M)


def mark(match: re.Match[str]) -> str:
    argument, call, command, constant = match.groups()
    if argument:
        return rf"\%\fI{argument}\fP"
    literal = (call or command or constant).replace("-", r"\-")
    return rf"\%\fB{literal}\fP" + ("()" if call else "")


def prose(text: str) -> list[str]:
    lines = []
    for paragraph in text.split("\n\n") if text else []:
        lines += [".PP", MARKED.sub(mark, escape(re.sub(r"\n +", "\n", paragraph)))]
    return lines


def fold(declaration: re.Match[str]) -> str:
    """Break a call's parameters for a terminal, which is narrower than the header."""
    first, *parameters = re.split(r"(?<=,) ", " ".join(declaration[0].split()))
    lines = [first]
    for parameter in parameters:
        if len(lines[-1]) + len(parameter) < COLUMNS:
            lines[-1] += " " + parameter
        else:
            lines.append(" " * 8 + parameter)
    return "\n".join(lines)


def listing(code: str) -> list[str]:
    if not code:
        return []
    text = escape(CALL.sub(fold, code).expandtabs()).replace("-", r"\-")
    return [".PP", ".EX", re.sub(r"\b(cumoor_\w+)(?=\()", r"\\fB\1\\fP", text), ".EE"]


def describe(item: Item) -> list[str]:
    names = [f"{call}()" for call in CALL.findall(item.code)]
    names = names or ["".join(groups) for groups in TYPE.findall(item.code)]
    heading = [f'.SS "{", ".join(names)}"'] if names else []
    return heading + listing(item.code) + prose(item.text)


def page(name: str, version: str, parts: dict[str, list[str]]) -> str:
    day = time.strftime("%Y-%m-%d", time.gmtime(int(os.getenv("SOURCE_DATE_EPOCH", time.time()))))
    lines = [f'.TH {name} 3 {day} "cumoor {version}" "cumoor library"', ".nr HY 0", ".nh", ".ad l"]
    for title, part in parts.items():
        lines += [f'.SH "{title}"', *part]
    return re.sub(r"^(\.S[HS] .*\n)\.PP\n", r"\1", "\n".join(lines) + "\n", flags=re.M)


def synopsis(code: str) -> list[str]:
    return [
        *listing(f"#include <cumoor.h>\n\n{code}".strip()),
        *prose("Compile and link with the flags from `pkg-config --cflags --libs cumoor`."),
    ]


def section_page(section: Section, version: str) -> str:
    declarations = [call[0] for item in section.items for call in CALL.finditer(item.code)]
    parts = {
        "NAME": [", ".join(section.calls) + rf" \- {section.title}"],
        "SYNOPSIS": synopsis("\n".join(declarations)),
        "DESCRIPTION": [line for item in section.items for line in describe(item)],
        "SEE ALSO": [".BR libcumoor (3),", "for the rules that every call follows."],
    }
    return page(section.calls[0], version, parts)


def overview(opening: Section, sections: list[Section], version: str) -> str:
    """The opening comment is "cumoor: SUMMARY. ...", and then a table of rules."""
    first, *items = opening.items
    summary, _, table = first.text.partition("\n\n")
    rules = []
    for rule in filter(None, re.split(r"^(?=\S)", table, flags=re.M)):
        name, text = rule.strip().split(None, 1)
        rules += [".TP", f".B {name}", *prose(text)[1:]]
    index = []
    for section in sections:
        index += [".TP", section.title, ",\n".join(f".BR {call} (3)" for call in section.calls)]
    parts = {
        "NAME": [r"libcumoor \- " + escape(summary.removeprefix("cumoor: ").split(". ")[0])],
        "SYNOPSIS": synopsis(first.code),
        "DESCRIPTION": rules + [line for item in items for line in describe(item)],
        "CALLS": index,
        "SEE ALSO": [".BR cumoor (1)"],
    }
    return page("libcumoor", version, parts)


def main(header: Path, version: str, folder: Path) -> None:
    opening, *sections = parse(header.read_text())
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for section in sections:
        if not section.calls:
            sys.exit(f'{header}: "{section.title}" has no call to name its man page after')
        first, *others = section.calls
        (folder / f"{first}.3").write_text(section_page(section, version))
        for call in others:
            (folder / f"{call}.3").write_text(f".so man3/{first}.3\n")
    (folder / "libcumoor.3").write_text(overview(opening, sections, version))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))

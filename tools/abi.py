#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Check that a build keeps the recorded ABI, or record what it adds. Needs libabigail.

abidiff compares the library's calls and the types that they reach. A list of layouts covers the
rest: every struct, enumerator and constant of cumoor.h and of the kernel module's headers.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "Documentation/ABI"
HEADERS = [ROOT / "lib/include/cumoor.h", *sorted((ROOT / "kmod/uapi").glob("*.h"))]
PORTABLE = ["--no-architecture", "--no-corpus-path", "--no-show-locs"]

Layouts = dict[str, str]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def probe_source(headers: list[Path]) -> str:
    """A program that prints each constant."""
    text = "".join(header.read_text() for header in headers)
    lines = [f'#include "{header}"' for header in headers] + ["#include <stdio.h>", "int main() {"]
    for name, value in re.findall(r"^#define (CUMOOR_\w+)[ \t]+(\S)", text, re.M):
        form, cast = ("%s", "") if value == '"' else ("%#llx", "(unsigned long long)")
        lines.append(f'printf("{name} {form}\\n", {cast}{name});')
    return "\n".join([*lines, "}"])


def types_in(corpus: ElementTree.Element) -> Iterator[tuple[str, str]]:
    for enumerator in corpus.iter("enumerator"):
        if enumerator.attrib["name"].startswith("CUMOOR_"):
            yield enumerator.attrib["name"], enumerator.attrib["value"]
    for struct in corpus.iter("class-decl"):
        name = struct.attrib["name"]
        if not name.startswith("cumoor_") or "size-in-bits" not in struct.attrib:
            continue
        members = {
            member[0].attrib["name"]: int(member.attrib["layout-offset-in-bits"]) // 8
            for member in struct.iter("data-member")
        }
        if "struct_size" not in members:
            yield f"sizeof({name})", str(int(struct.attrib["size-in-bits"]) // 8)
        # Spare room is there to be taken.
        yield from ((f"{name}.{key}", str(at)) for key, at in members.items() if key != "spare")


def layouts_of(headers: list[Path]) -> Layouts:
    with tempfile.TemporaryDirectory() as folder:
        source, probe = Path(folder, "probe.c"), Path(folder, "probe")
        source.write_text(probe_source(headers))
        output("cc", "-g", "-fno-eliminate-unused-debug-types", "-rdynamic", source, "-o", probe)
        corpus = ElementTree.fromstring(output("abidw", "--load-all-types", probe))
        return dict(types_in(corpus)) | parse(output(probe))


def parse(text: str) -> Layouts:
    return {name: value for name, value in (line.split(" ", 1) for line in text.splitlines())}


def layout_breaks(headers: list[Path]) -> list[str]:
    found = layouts_of(headers)
    return [
        f"{name} was {value}, and is {found.get(name, 'gone')}"
        for name, value in parse((RECORD / "layouts").read_text()).items()
        if found.get(name) != value
    ]


def describe(library: Path, path: Path) -> None:
    private = ["--drop-private-types", "--headers-dir", str(HEADERS[0].parent)]
    terse = ["--no-comp-dir-path", "--no-elf-needed", "--drop-undefined-syms", "--short-locs"]
    text = output("abidw", *PORTABLE, *private, *terse, "--exported-interfaces-only", library)
    if "<function-decl" not in text:
        sys.exit(f"{library} has no debug information")
    path.write_text(text)


def call_breaks(library: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        now, rules = Path(folder, "now.abi"), Path(folder, "rules")
        describe(library, now)
        growable = re.findall(r"struct (\w+) {\s*size_t struct_size;", HEADERS[0].read_text())
        rule = "[suppress_type]\nname = {}\nhas_data_member_inserted_at = end\n"
        rules.write_text("".join(rule.format(name) for name in growable))
        command = ["abidiff", *PORTABLE, "--no-added-syms", "--suppressions", str(rules)]
        files = [str(RECORD / "libcumoor.abi"), str(now)]
        result = subprocess.run([*command, *files], capture_output=True, text=True, check=False)
    return [result.stdout + result.stderr] if result.returncode else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("build", type=Path)
    args = parser.parse_args()
    library = args.build / "lib/libcumoor.so.0"
    if not library.exists():
        parser.error(f"there is no {library}")
    if args.action == "check" or (RECORD / "layouts").exists():
        breaks = layout_breaks(HEADERS) + call_breaks(library)
        if breaks:
            sys.exit("\n".join(["This breaks the recorded ABI:", *breaks]))
    if args.action == "record":
        describe(library, RECORD / "libcumoor.abi")
        lines = (f"{name} {value}\n" for name, value in sorted(layouts_of(HEADERS).items()))
        (RECORD / "layouts").write_text("".join(lines))


if __name__ == "__main__":
    main()

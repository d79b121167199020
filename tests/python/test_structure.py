# SPDX-License-Identifier: MIT
"""What must stay as it is: the ABI, and the shape of the code."""

import collections
import importlib.util
import re
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT

LIB = ROOT / "lib"


@pytest.fixture(scope="module")
def abi():
    if not shutil.which("abidiff") or not shutil.which("cc"):
        pytest.skip("this machine lacks libabigail or a compiler")
    spec = importlib.util.spec_from_file_location("abi", ROOT / "tools/abi.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_build_keeps_the_recorded_abi(abi):
    assert not abi.layout_breaks(abi.HEADERS) + abi.call_breaks(BUILD / "lib/libcumoor.so.0")


def test_all_of_it_is_recorded(abi):
    hint = "run tools/abi.py record build"
    assert abi.layouts_of(abi.HEADERS) == abi.parse((abi.RECORD / "layouts").read_text()), hint
    recorded = re.findall(r"elf-symbol name='(\w+)'", (abi.RECORD / "libcumoor.abi").read_text())
    assert set(recorded) == set(re.findall(r"(cumoor_\w+);", (LIB / "libcumoor.map").read_text()))


@pytest.mark.parametrize(
    "old, new, complaint",
    [
        (
            "	uint64_t run_ns;\n",
            "	uint64_t run_ns;\n	char inserted;\n",
            "cumoor_timing.stream",
        ),
        ("	int stream; /*", "	int stream, added; /*", None),
        ("	uint64_t ns;\n", "	uint64_t ns, more;\n", "sizeof(cumoor_traffic)"),
        ("CUMOOR_OVERWRITE = 6", "CUMOOR_OVERWRITE = 4", "CUMOOR_OVERWRITE was 6"),
        ("CUMOOR_RETAIN 0x1u", "CUMOOR_RETAIN 0x2u", "CUMOOR_RETAIN"),
        ("	__u32 sequence;\n", "	__u64 sequence;\n", "cumoor_stats_area.device_mask"),
        ("CUMOOR_IOC_TYPE 0xC7", "CUMOOR_IOC_TYPE 0xC8", "CUMOOR_IOC_PIN"),
    ],
)
def test_a_changed_layout_is_noticed_and_growth_is_not(abi, tmp_path, old, new, complaint):
    headers = [tmp_path / header.name for header in abi.HEADERS]
    for copy, header in zip(headers, abi.HEADERS, strict=True):
        copy.write_text(header.read_text().replace(old, new))
    assert any(new in header.read_text() for header in headers)
    breaks = "\n".join(abi.layout_breaks(headers))
    assert complaint in breaks if complaint else not breaks


def test_a_changed_call_is_noticed(abi, tmp_path):
    source = "int cumoor_alloc(int size) { return size; }"
    script = f"-Wl,--version-script={LIB}/libcumoor.map"
    command = ["cc", "-g", "-shared", script, "-xc", "-", "-o", tmp_path / "other.so"]
    subprocess.run(command, input=source, text=True, check=True)
    (report,) = abi.call_breaks(tmp_path / "other.so")
    assert "1 Changed" in report and "cumoor_free" in report


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_header_is_clean_in_cxx_and_leaves_the_programs_warnings_on(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    source = "#include <cumoor.h>\nint twice; int get(int twice) { return twice; }"
    flags = ["-Wall", "-Wextra", "-Wshadow", "-Wpedantic", "-fsyntax-only", f"-I{LIB}/include"]
    command = [compiler, *flags, "-xc++", "-"]
    said = subprocess.run(command, input=source, text=True, capture_output=True)
    assert re.findall(r"^(\S+?):.* (?:warning|error): ", said.stderr, re.M) == ["<stdin>"]


def includes(folder):
    for path in folder.rglob("*"):
        if path.suffix in (".c", ".h", ".cpp"):
            for name in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.M):
                yield path, name


def test_a_layer_includes_only_those_above_it():
    listed = re.search(r"layers = \[[^]]*", (LIB / "meson.build").read_text())[0]
    layers = re.findall(r"'(\w+)'", listed)
    folders = {path.name for path in LIB.iterdir() if path.is_dir()}
    assert folders == {*layers, "include", "preload", "python"}
    for depth, layer in enumerate(layers):
        for path, name in includes(LIB / layer):
            assert name.split("/")[0] not in [*layers[depth + 1 :], "python", ".."], path
            assert name != "cuda.h" or path.match("platform/cuda/*"), path


@pytest.mark.parametrize("folder", ["lib/python", "tools", "tests", "Documentation"])
def test_the_rest_sees_only_the_public_header(folder):
    assert not [
        (path, name)
        for path, name in includes(ROOT / folder)
        if (LIB / name).is_file() and not re.search("tests/(fuzz|cpu)/", str(path))
    ]


def test_the_preloaded_layer_sees_only_the_public_header():
    own = {name for _, name in includes(LIB / "preload") if (LIB / name).is_file()}
    assert own and all(name.startswith("preload/") for name in own)


def test_no_folder_has_more_than_15_sources():
    sources = [*LIB.rglob("*.c"), *LIB.rglob("*.cpp"), *(ROOT / "tools").rglob("*.c")]
    counts = collections.Counter(path.parent for path in sources)
    assert {folder: count for folder, count in counts.items() if count > 15} == {}


def calls_between(folder):
    """For each object file in the folder, the others whose symbols it uses."""
    owners, uses = {}, collections.defaultdict(set)
    listing = subprocess.check_output(["nm", "-APg", *folder.glob("*.o")], text=True)
    for path, symbol, kind in re.findall(r"([^/]+)\.o: (\S+) (\w)", listing):
        if kind == "U":
            uses[path].add(symbol)
        else:
            owners[symbol] = path
    return {path: {owners[each] for each in used if each in owners} for path, used in uses.items()}


def cycles_in(calls):
    def reached_from(start):
        reached, new = set(), {start}
        while new:
            new = {callee for caller in new for callee in calls.get(caller, ())} - reached
            reached |= new
        return reached

    reach = {name: reached_from(name) for name in calls}
    return {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in calls} - {frozenset()}


def test_cycles_are_found():
    calls = {"a": {"b"}, "b": {"c", "e"}, "c": {"a"}, "d": {"a"}}
    assert cycles_in(calls) == {frozenset("abc")}


@pytest.mark.parametrize("objects", ["lib/libobjects.a.p", "tools/cumoor.p"])
def test_no_more_than_three_objects_call_each_other_in_a_cycle(objects):
    if not shutil.which("nm") or not (BUILD / objects).is_dir():
        pytest.skip("it needs nm, and the build's object files")
    calls = calls_between(BUILD / objects)
    assert len(calls) > 20
    assert [cycle for cycle in cycles_in(calls) if len(cycle) > 3] == []

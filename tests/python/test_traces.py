# SPDX-License-Identifier: MIT
"""`cumoor replay` and `cumoor report`."""

import gzip
import random
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from conftest import ROOT

TRACE = "# a comment\na 1 1000\na 7 3000000 2 tag=kv\nu 1 2\nf 1 # why\na 1 0 colour=red\nf 7 1\n"


def replay(cumoor, content, *args, **env):
    Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
    return cumoor.json("replay", "t", *args, **env)


@pytest.mark.parametrize(
    "content",
    [
        TRACE,
        TRACE.replace("\n", "\r\n"),
        TRACE.replace("\n", "\r"),
        TRACE.replace(" ", " \t").replace("\n", "\n\n  "),
        "\ufeff" + TRACE.rstrip(),
        "#" + "long " * 9999 + "\n" + TRACE,
        gzip.compress(TRACE.encode()),
    ],
    ids=["plain", "crlf", "cr", "blanks", "bom", "long-comment", "gzip"],
)
def test_one_trace_however_it_is_saved(cumoor, content):
    result = replay(cumoor, content)
    assert (result["allocations"], result["peak_live_bytes"]) == (3, 3001000)
    assert result["peak_reserved_bytes"] >= 3001000 and result["seconds"] > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x 1", "no event"),
        ("a 2", "size is missing"),
        ("a 2 -5", "not a whole number"),
        ("a 2 1,000", "not a whole number"),
        ("a 2 99999999999999999999", "not a whole number"),
        ("a 2 18446744073709551615", "beyond any device"),
        ("a 1 5", "still live"),
        ("f 2", "freed while it is not live"),
        ("u 1", "stream is missing"),
        ("f 1 70000", "over 4095"),
        ("f 1 0 0", "too many"),
        ("f 1 time=nan", "seconds"),
        ("f\0", "NUL"),
        ("a 2 900000000000000", "out of memory"),
    ],
)
def test_a_bad_trace_names_its_line(cumoor, line, cause):
    Path("t").write_text(f"a 1 5\r\n\n{line}\n")
    message = cumoor.fails("replay", "t")
    assert "t: line 3: " in message and cause in message


def test_a_cut_gzip_trace_is_not_taken_for_a_whole_one(cumoor):
    packed = gzip.compress("".join(f"a {i} {i}\n" for i in range(9999)).encode())
    for size in (len(packed) // 2, len(packed) - 4):
        Path("t").write_bytes(packed[:size])
        assert "cut short" in cumoor.fails("replay", "t")


def serving_trace(seed):
    """Batches of random size, whose results outlive them."""
    rng, lines, kept, number = random.Random(seed), [], [], 0
    for _ in range(40):
        unit, live = rng.randrange(1 << 20, 200 << 20), []
        for _ in range(30):
            number += 1
            lines.append(f"a {number} {rng.choice([unit, unit, 4 * unit, unit >> 10])}")
            live.append(number)
            if len(live) > 6:
                lines.append(f"f {live.pop(rng.randrange(6))}")
        kept.append(live.pop())
        lines += [f"f {block}" for block in live + kept[:-8]]
        kept = kept[-8:]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(3))
def test_a_fragmenting_trace_fits_in_1_02_times_its_live_bytes(cumoor, seed):
    trace = serving_trace(seed)
    tight = replay(cumoor, trace, "--limit", "1.02x")
    assert tight["peak_reserved_bytes"] <= 1.02 * tight["peak_live_bytes"]
    assert tight["pages_moved"] > 0
    assert "out of memory" in cumoor.fails("replay", "--limit", "0.99x", "t")


def test_a_recorded_trace_replays(cumoor):
    cumoor.run("sample", "--size", "8M", "m")
    loaded = cumoor.json("load", "m", CUMOOR_TRACE="recorded")
    result = cumoor.json("replay", "recorded")
    assert (result["allocations"], result["peak_live_bytes"]) == (
        loaded["tensors"],
        loaded["bytes"],
    )
    page = report(cumoor, Path("recorded").read_text())
    assert "weights" in page.texts and "seconds" in page.texts


@pytest.mark.parametrize(
    "line", ["replay t", "replay --limit 1G t", "report t -o page", "info", "sample --size 1M m"]
)
def test_the_tool_leaves_the_trace_that_the_variable_names(cumoor, line):
    Path("t").write_text(TRACE)
    cumoor.run(*line.split(), CUMOOR_TRACE="t")
    assert Path("t").read_text() == TRACE


def test_the_program_under_run_records(cumoor):
    cumoor.run("sample", "--size", "1M", "m")
    cumoor.run("run", cumoor.path, "load", "m", CUMOOR_TRACE="t")
    assert cumoor.json("replay", "t")["allocations"]


def test_a_recording_that_ends_within_a_line_keeps_the_lines_before(cumoor):
    first = "# cumoor trace 1\na 1 1000 0 device=0 reserved=2097152 time=10.000100\n"
    last = "a 2 2000 0 device=0 reserved=2097152 time=10.000200"
    for length in range(1, len(last)):
        assert replay(cumoor, first + last[:length])["peak_live_bytes"] == 1000
    assert "line 3 is cut short" in cumoor.run("replay", "t").stderr
    assert replay(cumoor, first + last)["peak_live_bytes"] == 3000


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.attributes = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data.strip())


def report(cumoor, trace, *args):
    Path("t").write_text(trace)
    cumoor.run("report", "t", "-o", "page.html", *args)
    return Page(Path("page.html").read_text())


def test_a_report_lists_the_peak_by_tag(cumoor):
    trace = "a 1 1048576 tag=a\na 2 9 tag=gone\nf 2\na 3 1048576 tag=a\na 4 3145728 tag=b\nf 1\n"
    page = report(cumoor, trace + "a 5 9 tag=late\n")
    start = page.texts.index("Blocks", page.texts.index("Live at the peak, by tag")) + 1
    assert page.texts[start : start + 8] == [
        "b",
        "3.0 MiB",
        "60.0%",
        "1",
        "a",
        "2.0 MiB",
        "40.0%",
        "2",
    ]
    assert not {"gone", "late"} & set(page.texts)
    assert {("class", "layer0"), ("class", "reserved")} <= set(page.attributes)
    assert not {"src", "href"} & {name for name, _ in page.attributes}
    assert "8.0 MiB" in report(cumoor, trace, "--limit", "8M").texts


def rows_after(page, heading, columns, count):
    start = page.texts.index(heading) + 1
    return [page.texts[start + i * columns :][:columns] for i in range(count)]


def test_a_report_ranks_and_stacks_places(cumoor):
    lines = ["# cumoor trace 2", "a 99 4194304 tag=w place=a.py:1%20(f)"]
    for i in range(3):
        lines += [f"a {i} 2097152 place=leak", "a 50 10485760 place=work", "f 50"]
    page = report(cumoor, "\n".join(lines))
    assert rows_after(page, "At the end", 6, 3) == [
        ["work", "10.0 MiB", "10.0 MiB", "50.0%", "1", "0 bytes"],
        ["leak", "6.0 MiB", "6.0 MiB", "30.0%", "3", "6.0 MiB"],
        ["a.py:1 (f)", "4.0 MiB", "4.0 MiB", "20.0%", "1", "4.0 MiB"],
    ]
    assert rows_after(page, "Size of each", 17, 1)[0][7:] == [
        *("a.py:1 (f)", "w", "4.0 MiB", "20.0%", "1"),
        *("leak", "(no tag)", "2.0 MiB", "10.0%", "3"),
    ]
    areas = re.findall(r'<path class="layer\d" d="(.*?)"', Path("page.html").read_text())
    heights = [312 - min(map(float, re.findall(r"V([\d.]+)", area))) for area in areas]
    assert [round(20 * height / heights[0]) for height in heights] == [20, 10, 4]


def test_a_report_sums_the_places_that_it_does_not_list(cumoor):
    page = report(cumoor, "".join(f"a {i} 1024 place=p{i}\n" for i in range(9246)))
    assert rows_after(page, "(all others)", 4, 1) == [["9.0 MiB", "99.7%", "9216", "9.0 MiB"]]


def test_a_trace_of_format_1_is_stacked_by_tag(cumoor):
    line = "a {} 1048576 0 tag={} device=0 reserved=2097152 time=1.000000\n"
    page = report(cumoor, "# cumoor trace 1\n" + line.format(1, "kv") + line.format(2, "w"))
    names = [row[0] for row in rows_after(page, "At the end", 6, 2)]
    assert names == ["(no place) tagged kv", "(no place) tagged w"]
    assert ("class", "layer1") in page.attributes


@pytest.mark.parametrize("key", ["tag", "place"])
def test_tags_and_places_stay_text(cumoor, key):
    page = report(cumoor, f"a 1 5 {key}=<script>alert('&amp;')</script>%20%FF%1B%7F%C2%9B\n")
    assert "script" not in page.tags
    assert "<script>alert('&amp;')</script> \ufffd\u241b\ufffd\ufffd" in page.texts


def test_an_empty_trace_has_a_report_and_none_overwrites_its_trace(cumoor):
    assert "0 bytes" in report(cumoor, "").texts
    assert "overwrite" in cumoor.fails("report", "t", "-o", "./t")


LONG = (1 << 21) + 9  # pairs of events: more than are held at a time


@pytest.fixture(name="long_trace")
def fixture_long_trace():
    """One block lives from the first window to the peak, which is in the second."""
    start = b"a 1 1048576 tag=early reserved=2097152\n"
    end = b"a 2 3145728 7 tag=late reserved=6291456\nf 1\n"
    Path("long").write_bytes(start + b"a 2 0\nf 2\n" * LONG + end)
    yield "long"
    Path("long").unlink()


def test_a_trace_of_any_length_replays_and_has_a_report(cumoor, long_trace):
    result = cumoor.json("replay", "--limit", "1.5x", long_trace)
    assert (result["allocations"], result["peak_live_bytes"]) == (LONG + 2, 4 << 20)
    assert result["peak_reserved_bytes"] >= 4 << 20
    cumoor.run("report", long_trace, "-o", "page.html")
    texts = Page(Path("page.html").read_text()).texts
    start = texts.index("Allocated at") + 5
    late = [f"(no place; line {2 * LONG + 2} of the trace)", "late", "3.0 MiB", "75.0%", "1"]
    early = ["(no place; line 1 of the trace)", "early", "1.0 MiB", "25.0%", "1"]
    assert texts[start : start + 10] == late + early and "6.0 MiB" in texts


def test_only_a_short_trace_may_come_through_a_pipe(cumoor, long_trace):
    def piped(content):
        command = [cumoor.path, "replay", "/dev/stdin"]
        return subprocess.run(command, input=content, capture_output=True, check=False)

    assert b"Replayed 3 allocations" in piped(TRACE.encode()).stdout
    refused = piped(Path(long_trace).read_bytes())
    assert refused.returncode == 1 and b"must be a file" in refused.stderr


@pytest.mark.parametrize("name", ["bert-serve", "bert-streams", "gpt2-train", "llama-generate"])
def test_real_jobs_fit_in_two_percent_more_than_their_live_bytes(cumoor, name):
    trace = ROOT / f"tools/bench/traces/{name}.trace.gz"
    replayed = cumoor.run("replay", "--limit", "1.02x", trace, CUMOOR_PLATFORM="host")
    assert "peak reserved" in replayed.stdout

# SPDX-License-Identifier: MIT
"""The README and the tutorial work as they are shown, and the manual has no broken link."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT

MANUAL = ROOT / "Documentation"


@pytest.fixture
def shell(tmp_path):
    """The environment of a reader who has installed this build in ~/.local."""
    lib = tmp_path / ".local/lib"
    (lib / "pkgconfig").mkdir(parents=True)
    (lib / "libcumoor.so.0").symlink_to(BUILD / "lib/libcumoor.so.0")
    (lib / "pkgconfig/cumoor.pc").write_text(
        "Name: cumoor\nDescription: this build\nVersion: 0\n"
        f"Cflags: -I{ROOT}/lib/include\nLibs: -L{BUILD}/lib -lcumoor\n"
    )
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("CUMOOR_")},
        "CUMOOR_PLATFORM": "host",
        "HOME": str(tmp_path),
        "PATH": f"{BUILD}/tools:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(BUILD / "python"),
    }


def steady(output):
    """Without the figures that depend on the machine."""
    return re.sub(r"[\d.]+ (s|GB/s)\b|[\d.]+ \w+ pinned of [\d.]+ \w+|\+0x\w+", "...", output)


def follow(text, env):
    """Save each program under the name before it, then type each command and check its output."""
    home = Path(env["HOME"])
    for name, source in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.S):
        (home / name).write_text(source)
    session = "".join(re.findall(r"```console\n(.*?)```", text, re.S))
    commands = re.findall(r"^\$ (.*)", session, re.M)
    assert commands
    result = subprocess.run(
        ["bash", "-c", "exec 2>&1\n" + "\n".join(commands)],
        cwd=home,
        env=env,
        capture_output=True,
        text=True,
    )
    assert steady(result.stdout) == steady(re.sub(r"^\$ .*\n", "", session, flags=re.M))


def tutorial(start, end):
    text = (MANUAL / "tutorial.md").read_text()
    return text[text.index(start) : text.index(end)]


def need_a_compiler():
    if not shutil.which("cc") or not shutil.which("pkg-config"):
        pytest.skip("this machine lacks a compiler or pkg-config")


def test_the_readme(shell):
    need_a_compiler()
    follow((ROOT / "README.md").read_text(), shell)


def test_the_tutorial_for_c(shell):
    need_a_compiler()
    lib = f"{shell['HOME']}/.local/lib"
    shell.update(PKG_CONFIG_PATH=f"{lib}/pkgconfig", LD_LIBRARY_PATH=lib)
    follow(tutorial("## For a C programmer", "## For an admin"), shell)


def test_the_tutorial_for_python(shell):
    follow(tutorial("## For a Python user", "### 4. Use it from PyTorch"), shell)


def test_the_tutorial_for_pytorch(shell):
    if not importlib.util.find_spec("torch") or Path("/dev/nvidiactl").exists():
        pytest.skip("on the host platform this needs PyTorch, and a machine with no GPU")
    follow(tutorial("### 4. Use it from PyTorch", "## For a C programmer"), shell)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *MANUAL.glob("*.md"), *ROOT.glob("tools/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[\w-]+\]\(Documentation/(.*?)\)", prose(ROOT / "README.md"), re.M)
    assert sorted(listed) == sorted(page.name for page in MANUAL.glob("*.md"))

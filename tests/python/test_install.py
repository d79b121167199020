# SPDX-License-Identifier: MIT
"""Building without CUDA, installing without root, and programs built against the result."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import ROOT, Tool


def output(*command, **env):
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    if not shutil.which("pkg-config") or subprocess.call(["pkg-config", "--exists", "liburing"]):
        pytest.skip("this machine lacks the packages to build with")
    top = tmp_path_factory.mktemp("install")
    log = output(
        *("make", "-C", ROOT, "install", f"BUILD={top}/build", f"PREFIX={top}/prefix"),
        *(
            f"CUDA_HOME={top}/nothing",
            "MESON_FLAGS=-Dtests=disabled -Dbuildtype=debug -Dwerror=true",
        ),
    )
    assert "No CUDA headers: building the host platform alone" in log
    shutil.rmtree(top / "build")
    return (top / "prefix").rename(top / "moved")


def test_the_installed_tool_runs_and_says_that_it_lacks_cuda(prefix):
    tool = Tool(prefix / "bin/cumoor")
    assert tool.json("info", CUMOOR_PLATFORM="host")["platform"] == "host"
    assert "rebuild with CUDA_HOME" in tool.fails("info", CUMOOR_PLATFORM="cuda")


def declared(prefix):
    header = (prefix / "include/cumoor.h").read_text()
    return set(re.findall(r"^\w[\w ]+[ *](cumoor_\w+)\(", header, re.M))


def test_the_library_exports_exactly_its_header(prefix):
    symbols = output("nm", "-D", "--defined-only", prefix / "lib/libcumoor.so")
    assert set(re.findall(r" T (\w+)@@CUMOOR_", symbols)) == declared(prefix)
    assert not re.findall(r" [BDR] ", symbols)


@pytest.mark.parametrize("example", sorted((ROOT / "Documentation/examples").glob("*.c")))
@pytest.mark.parametrize("compiler", [["cc", "-std=c11"], ["c++", "-xc++"]])
def test_the_examples_build_with_pkg_config_and_run(prefix, cumoor, example, compiler):
    flags = output(
        *("pkg-config", "--define-prefix", "--cflags", "--libs", "cumoor"),
        PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig",
    )
    output(*compiler, "-Wall", "-Werror", example, "-o", "example", *flags.split())
    cumoor.run("sample", "--size", "2M", "m")
    assert output("./example", "m", LD_LIBRARY_PATH=f"{prefix}/lib", CUMOOR_PLATFORM="host")


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.mark.parametrize(
    "compiler, command",
    [
        ("c++", 'c++ -std=c++17 "$0.cpp"'),
        (
            "gfortran",
            'gfortran $(pkg-config --define-prefix --variable=fortran_source cumoor) "$0.f90"',
        ),
    ],
    ids=["cxx", "fortran"],
)
def test_cxx_and_fortran_build_with_pkg_config(prefix, tmp_path, monkeypatch, compiler, command):
    need(compiler)
    monkeypatch.chdir(tmp_path)
    script = f"{command} $(pkg-config --define-prefix --cflags --libs cumoor) && ./a.out"
    env = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    source = ROOT / "tests/consumer/round-trip"
    assert output("sh", "-c", script, source, CUMOOR_PLATFORM="host", **env) == "moored\n"


def test_programs_in_each_language_build_with_cmake(prefix, tmp_path):
    need("cmake")
    source, built = shutil.copytree(ROOT / "tests/consumer", tmp_path / "source"), tmp_path / "b"
    nvcc = shutil.which("nvcc")
    cuda = [f"-DCMAKE_CUDA_COMPILER={nvcc}", "-DCMAKE_CUDA_ARCHITECTURES=80"] if nvcc else []
    fortran = ["-DCMAKE_Fortran_COMPILER=gfortran"] if shutil.which("gfortran") else []
    output("cmake", "-S", source, "-B", built, f"-DCMAKE_PREFIX_PATH={prefix}", *cuda, *fortran)
    output("cmake", "--build", built)
    for language in ["c", "cxx", "fortran"] if fortran else ["c", "cxx"]:
        assert output(built / f"from-{language}", CUMOOR_PLATFORM="host") == "moored\n"
    need("nvcc")
    assert f"{prefix}/lib/libcumoor.so" in output("ldd", built / "from-cuda")


def test_cmake_takes_only_a_version_that_serves(prefix, tmp_path):
    need("cmake")
    ours = output(prefix / "bin/cumoor", "--version").split()[1]
    serves = ["", "0.0.1", f"{ours} EXACT", f"0...{ours}", "0...99"]
    does_not = [f"{ours}.1", "99", "0.0.1 EXACT", f"0...<{ours}", "0...0.0.1"]
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
    for wanted in serves + does_not:
        lines += [
            f'find_package(cumoor {wanted} QUIET PATHS "{prefix}" NO_DEFAULT_PATH)',
            'message(STATUS "found ${cumoor_FOUND}")',
        ]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    found = re.findall(r"found (\d)", output("cmake", "-S", tmp_path, "-B", tmp_path / "b"))
    assert found == ["1"] * len(serves) + ["0"] * len(does_not)


def test_every_call_has_a_man_page_that_describes_it(prefix):
    manual = prefix / "share/man"
    overview = (manual / "man3/libcumoor.3").read_text()
    assert {page.stem for page in manual.glob("man3/*")} == {"libcumoor", *declared(prefix)}
    for call in declared(prefix):
        page = (manual / f"man3/{call}.3").read_text()
        if page.startswith(".so "):
            page = (manual / page.split()[1]).read_text()
        assert re.search(rf"^\.SS .*\b{call}\(\)", page, re.M) and f".BR {call} (3)" in overview


def test_the_man_pages_lose_no_word_of_the_header(prefix):
    need("groff")
    pages = [page for page in prefix.glob("share/man/man3/*") if page.read_text()[:3] != ".so"]
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=1000n", *pages]
    rendered = subprocess.run(command, capture_output=True, text=True)
    assert not rendered.stderr
    text = " ".join(re.findall(r"\w+", rendered.stdout))
    header = (prefix / "include/cumoor.h").read_text()
    for line in header.splitlines()[3:]:
        if not re.match(r'#(if|endif|pragma|include|define CUMOOR_H$)|extern "C"', line):
            assert " ".join(re.findall(r"\w+", line)) in text


def test_completion_is_where_bash_looks_for_it(prefix):
    script = prefix / "share/bash-completion/completions/cumoor"
    assert "-F _cumoor" in output("bash", "-c", 'source "$0"; complete -p cumoor', script)


def test_the_manual_is_installed_with_its_pictures_and_examples(prefix):
    source, manual = ROOT / "Documentation", prefix / "share/doc/cumoor"
    patterns = "*.md", "pictures/*.svg", "examples/*", "ABI/*"
    for pattern in patterns:
        wanted = {path.name: path.read_bytes() for path in source.glob(pattern)}
        assert wanted and wanted == {path.name: path.read_bytes() for path in manual.glob(pattern)}
    assert os.access(manual / "examples/shard-mpirun", os.X_OK)
    assert not (manual / "meson.build").exists()


def test_the_packages_take_every_installed_file(prefix):
    packaging = ROOT / "tools/packaging"
    lists = "\n".join(path.read_text() for path in packaging.glob("debian/*.install"))
    debian = re.findall(r"^usr/(.*)", lists.replace("lib/*/", "lib/"), re.M)
    folders = {"data": "share", "man": "share/man"}
    listed = re.findall(r"^%{_(\w+)dir}(.*)", (packaging / "cumoor.spec.in").read_text(), re.M)
    rpm = [folders.get(folder, folder) + rest for folder, rest in listed]
    files = {path for path in prefix.rglob("*") if path.is_file()}
    for patterns in debian, rpm:
        named = [path for pattern in patterns for path in prefix.glob(pattern)]
        assert files <= {*named, *(below for path in named for below in path.rglob("*"))}


def test_dkms_has_the_librarys_version(cumoor):
    version = cumoor.run("--version").stdout.split()[1]
    assert f'PACKAGE_VERSION="{version}"' in (ROOT / "kmod/dkms.conf").read_text()

# SPDX-License-Identifier: MIT
import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CUMOOR_BUILD", ROOT / "build"))

os.environ.setdefault("CUMOOR_PLATFORM", "host")
sys.path.insert(0, str(BUILD / "python"))
pytest.register_assert_rewrite("torch_files")

# A shell's background job ignores SIGINT, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Tool:
    def __init__(self, path):
        self.path = path

    def run(self, *args, status=0, **env):
        """A variable set to None is removed."""
        merged = {"CUMOOR_PLATFORM": "host", **os.environ, **env}
        result = subprocess.run(
            [self.path, *args],
            capture_output=True,
            text=True,
            errors="replace",
            env={name: str(value) for name, value in merged.items() if value is not None},
        )
        assert status is None or result.returncode == status, result.stderr
        return result

    def json(self, *args, **env):
        return json.loads(self.run(*args, "--json", **env).stdout)

    def fails(self, *args, **env):
        """Returns its one line of complaint."""
        result = self.run(*args, status=1, **env)
        assert not result.stdout
        assert result.stderr.startswith("cumoor: ") and result.stderr.count("\n") == 1
        return result.stderr


@pytest.fixture
def cumoor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Tool(BUILD / "tools/cumoor")


def pytest_collection_finish():
    gc.freeze()  # else each collection in a test walks all of PyTorch


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")

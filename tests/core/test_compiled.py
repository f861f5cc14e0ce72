"""The key of the kernel cache, and where Numba's private API may be used."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from core.language.distributions import CODES, Code
from core.numerics.compiled import sources

CORE = Path(__file__).parents[2] / "core"


def imported(file):
    """Yield the files that Python's own parser and finder say that `file` imports from `core`."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            modules = [node.module]
            if node.module.startswith("core") and find_spec(node.module).submodule_search_locations:
                modules += [f"{node.module}.{alias.name}" for alias in node.names]
        specs = (find_spec(name) for name in modules if name.partition(".")[0] == "core")
        yield from (Path(spec.origin) for spec in specs if spec)


def test_a_key_covers_every_import_and_no_more():
    for file in CORE.rglob("*.py"):
        direct = set(imported(file))
        assert sources(file) == {file}.union(*map(sources, direct)), file
    assert not any("families" in file.parts for file in sources(CORE / "numerics/random.py"))


def test_a_kernel_is_compiled_again_when_a_constant_from_elsewhere_changes(tmp_path):
    core = Path(shutil.copytree(CORE, tmp_path / "core"))
    (core / "relay.py").write_text("from core.constant import VALUE")
    (core / "probe.py").write_text(
        "from core.numerics.compiled import kernel\nfrom core.relay import VALUE\n"
        "@kernel\ndef value(): return VALUE"
    )
    script = "from core.probe import value; print(value(), len(value.stats.cache_hits))"
    environment = os.environ | {"SYSID_CACHE_DIR": str(tmp_path / "cache")}
    found = []
    for value in (1, 22, 22):
        (core / "constant.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-c", script]
        found.append(subprocess.check_output(command, cwd=tmp_path, env=environment).split())
    assert found == [[b"1", b"0"], [b"22", b"0"], [b"22", b"1"]]


@pytest.fixture
def probe(tmp_path):
    """Return a function that runs a kernel in a new process, and says whether it was cached."""
    core = Path(shutil.copytree(CORE, tmp_path / "core"))
    (core / "probe.py").write_text(
        "from core.numerics.compiled import kernel\n@kernel\ndef twice(x): return 2 * x"
    )

    def cached(before=""):
        script = (
            f"{before}\nfrom core.probe import twice\n"
            "assert (twice(21), twice(0.25)) == (42, 0.5); print(len(twice.stats.cache_hits))"
        )
        environment = os.environ | {"SYSID_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", script]
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == 2

    return cached


def test_a_damaged_cache_is_rebuilt(probe, tmp_path):
    assert not probe()
    cut, flipped = (tmp_path / "cache").glob("kernels/*/*")
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes().replace(b"\x7fELF", b"\x7fELG") + b"\0")
    assert [probe(), probe()] == [False, True]


def test_a_cache_that_cannot_be_written_is_used_as_it_is(probe, tmp_path):
    # Permissions would not bind root.
    read_only = """
import errno, os, sys
def refuse(event, details):
    if event == "os.mkdir" or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse)
"""
    assert not probe(read_only)
    assert not (tmp_path / "cache").exists()
    assert [probe(), probe(read_only)] == [False, True]


def test_each_distribution_has_its_own_code():
    assert sorted(CODES.values()) == sorted(Code)


def test_numbas_private_api_is_used_in_one_file():
    private = re.compile(r"numba\.(core|np|cpython)\b|\b_nrt\b|no_cfunc_wrapper|\._getvalue")
    files = [file for name in ("core", "worker") for file in (CORE.parent / name).rglob("*.py")]
    users = [file.name for file in files if private.search(file.read_text(encoding="utf-8"))]
    assert users == ["numba_internals.py"]

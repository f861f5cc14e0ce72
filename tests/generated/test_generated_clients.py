"""Clients that others' tools generate from /openapi.json run the documented job."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from core.schema.models import FAMILIES
from tests.service.harness import body
from tests.users.heater import CSV, GAIN, ROOT

HERE = Path(__file__).parent
EXPECTED = {
    "gain": pytest.approx(GAIN, rel=0.01),
    "verdict": "good",
    "model": {"type": "oe", "nb": 1, "nf": 1, "nk": 3},
    "listed": True,
    "refused": "data.outputs",
}
# Each family and method, and orders in each of their forms.
SPECS = [
    *({"model": model} for family in FAMILIES.values() for model in family.examples),
    *({"method": {"type": name}} for name in FAMILIES["state_space"].methods),
    {"model": {"type": "arx", "na": "auto", "nb": [2, "auto"], "nk": "auto"}},
    {"model": {"type": "state_space", "order": "auto", "parameters": {"A": [[0.5]]}}},
    {"data": [{"dataset": "ID", "inputs": {"u": "heater"}, "rows": [0, 10]}]},
]


def installed(language):
    folder = ROOT / ".generators" / language
    if not (folder / "installed").exists():
        pytest.skip("the generators are not installed: run `make generators`")
    return folder


@pytest.fixture
def run(service, tmp_path):
    (tmp_path / "openapi.json").write_text(json.dumps(body(service.http.get("/openapi.json"), 200)))

    def run(program, *words):
        # A generator finds its formatter on the path.
        path = {"PATH": f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            [program, *words], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_openapi_python_client(run, service, tmp_path):
    tools = installed("python") / "bin"
    options = "--path openapi.json --meta none --output-path generated --fail-on-warning"
    run(tools / "openapi-python-client", "generate", *options.split())
    shutil.copy(HERE / "job.py", tmp_path)
    seen = json.loads(run(tools / "python", "job.py", service.url, CSV, json.dumps(SPECS)))
    assert seen == EXPECTED | {"matlab": "MATLAB", "specs": SPECS}


def test_openapi_typescript(run, service, tmp_path):
    modules = installed("node") / "node_modules"
    (tmp_path / "node_modules").symlink_to(modules)
    run(modules / ".bin/openapi-typescript", "openapi.json", "--output", "generated.d.ts")
    for name in ("job.ts", "package.json"):
        shutil.copy(HERE / name, tmp_path)
    (tmp_path / "specs.ts").write_text(
        'import type { components } from "./generated.js";\n'
        f'export const specs: components["schemas"]["JobSpec"][] = {json.dumps(SPECS)};\n'
    )
    options = "--strict --skipDefaultLibCheck --target es2022 --module nodenext"
    run(modules / ".bin/tsc", *options.split(), "job.ts", "specs.ts")
    assert json.loads(run(shutil.which("node"), "job.js", service.url, CSV.read_text())) == EXPECTED


def test_a_default_is_described_and_never_sent(service):
    schemas = body(service.http.get("/openapi.json"), 200)["components"]["schemas"]
    assert schemas["McmcSpec"]["properties"]["chains"]["description"].endswith("Default: `4`.")
    assert '"default":' not in json.dumps(schemas)

"""SDK generators on the spec, and the packages as a new user gets them."""

import importlib.resources
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from fences import blocks
from programs import need

from harness import ROOT

SPEC = ROOT / "openapi/openapi.json"
FLOWS = ROOT / "tests/generated"
KEY = "a-key-for-tests"
JARS = [
    f"/usr/share/java/{name}.jar"
    for name in [
        "jakarta-annotation-api",
        "httpclient5",
        "httpcore5",
        "httpcore5-h2",
        "slf4j-api",
        "slf4j-nop",
    ]
]


@pytest.fixture(autouse=True)
def generators(tmp_path, monkeypatch):
    """They come with the dependency group `clients`."""
    need("openapi-python-client")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def keyed(start_server):
    return start_server("--api-keys", KEY)


def run(*command, **options):
    """Fails on any warning too."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    output = done.stdout + done.stderr
    assert done.returncode == 0 and not re.search(r"\bwarn(ings?)?\b", output, re.I), output
    return done.stdout


def assert_all_operations_in(text):
    paths = json.loads(SPEC.read_text())["paths"].values()
    ids = {operation["operationId"] for path in paths for operation in path.values()}
    assert {name.replace("_", "") for name in ids} <= {
        name.lower().replace("_", "") for name in text
    }


def quick_start(package, server):
    (block,) = blocks(ROOT / "sdk" / package / "README.md")
    return block.aimed_at(server)


def test_the_python_sdks_models_are_the_specs():
    done = subprocess.run(["datamodel-codegen", "--check"], cwd=ROOT / "sdk/python")
    assert done.returncode == 0, "run scripts/generate"


def test_the_packages_have_the_servers_version(server):
    version = server.get("v1/info")["version"]
    assert f'version = "{version}"' in (ROOT / "sdk/python/pyproject.toml").read_text()
    assert json.loads((ROOT / "sdk/typescript/package.json").read_text())["version"] == version


def test_the_wheel_runs_its_quick_start(server, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", ".", ROOT / "sdk/python")
    (wheel,) = tmp_path.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--root-user-action=ignore"]
    run(*pip, "--no-deps", "--no-index", "--target", "site", wheel)
    assert (tmp_path / "site/residuum/py.typed").exists()
    environment = {**os.environ, "PYTHONPATH": "site"}
    assert "converged" in run(sys.executable, "-c", quick_start("python", server), env=environment)


def test_openapi_python_client(keyed, tmp_path):
    (tmp_path / "settings.yaml").write_text("post_hooks: []")
    settings = ["--meta=none", "--output-path=generated", "--config=settings.yaml"]
    run("openapi-python-client", "generate", "--path", SPEC, "--fail-on-warning", *settings)
    assert_all_operations_in(path.stem for path in tmp_path.glob("generated/api/*/*.py"))
    run(sys.executable, shutil.copy(FLOWS / "flow.py", "."), keyed.url, KEY)


def test_the_npm_tarball(server, keyed, tmp_path):
    need("npm")
    source = tmp_path / "checkout/sdk/typescript"
    built = shutil.ignore_patterns("node_modules", "dist", "generated", "*.tgz")
    shutil.copytree(ROOT / "sdk/typescript", source, ignore=built)
    shutil.copytree(ROOT / "openapi", tmp_path / "checkout/openapi")
    assert "resolved" not in (source / "package-lock.json").read_text()
    quiet = ["--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"]
    run("npm", "ci", *quiet, cwd=source)
    run("npm", "pack", "--pack-destination", tmp_path, cwd=source)
    functions = (source / "src/generated/sdk.gen.ts").read_text()
    assert_all_operations_in(re.findall(r"export const (\w+)", functions))

    (tmp_path / "package.json").write_text('{"type": "module"}')
    run("npm", "install", *quiet, *tmp_path.glob("*.tgz"))
    (tmp_path / "start.ts").write_text(quick_start("typescript", server))
    shutil.copy(FLOWS / "flow.ts", ".")
    settings = ["--noEmit", "--strict", "--module", "nodenext"]
    run(source / "node_modules/.bin/tsc", *settings, "start.ts", "flow.ts")
    assert "3.37" in run("node", "start.ts")
    run("node", "flow.ts", keyed.url, KEY)


def test_openapi_generator_for_java(keyed, tmp_path):
    need("java", "javac")
    if not all(map(os.path.exists, JARS)) and not os.environ.get("CI"):
        pytest.skip(f"needs {JARS}")
    jar = importlib.resources.files("openapi_generator_cli") / "openapi-generator.jar"
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    settings = ROOT / "sdk/java/openapi-generator.yaml"
    run(*java, "-jar", jar, "generate", "-i", SPEC, "-c", settings, "-o", "client")
    apis = "".join(path.read_text() for path in tmp_path.glob("client/src/main/**/*Api.java"))
    assert_all_operations_in(re.findall(r"public \S+ (\w+)\(", apis))
    # The generator's own jar has the Jackson that its clients need.
    libraries = ":".join(["classes", *JARS, str(jar)])
    sources = [*tmp_path.glob("client/src/main/**/*.java"), FLOWS / "Flow.java"]
    run("javac", *(f"-J{flag}" for flag in java[1:]), "-cp", libraries, "-d", "classes", *sources)
    run(*java, "-ea", f"-Djava.io.tmpdir={tmp_path}", "-cp", libraries, "Flow", keyed.url, KEY)

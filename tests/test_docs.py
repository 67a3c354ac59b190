"""Runs the snippets of the README and the docs. docs/development.md says how they are marked."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest
import yaml
from fences import blocks
from programs import need

from harness import ROOT, Client, binary

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What no test can stand in for. Other tests run these programs on the same files.
OUT_OF_REACH = {"docker", "kubernetes", "checkout"}
# Each runs the files that are named on its input, and writes a line to descriptor $DONE after each.
INTERPRETERS = {
    "sh": [
        *["bash", "-e", "-o", "pipefail", "-c"],
        'while read -r _block; do . "$_block" </dev/null; echo >&"$DONE"; done',
    ],
    "python": [
        *[sys.executable, "-c"],
        "import os, sys\n"
        "names = {'__name__': '__main__'}\n"
        "for path in map(str.strip, sys.stdin):\n"
        "    exec(compile(open(path).read(), path, 'exec'), names)\n"
        "    os.write(int(os.environ['DONE']), b'\\n')",
    ],
}


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, text=True, process_group=0, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Reader:
    """Follows one page from top to bottom, in a folder of its own."""

    def __init__(self, server, folder, stack):
        self.server, self.scripts, self.stack, self.interpreters = server, folder, stack, {}
        self.folder, programs = folder / "home", folder / "bin"
        self.folder.mkdir()
        (self.folder / "examples").symlink_to(ROOT / "examples")
        programs.mkdir()
        (programs / "residuum").symlink_to(os.path.abspath(binary()))
        for name in ["python", "python3"]:
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
            (programs / name).chmod(0o755)
        self.environment = {
            **os.environ,
            "PATH": f"{programs}:{os.environ['PATH']}",
            "PYTHONPATH": f"{ROOT / 'sdk/python'}:{os.environ.get('PYTHONPATH', '')}",
            "RESIDUUM_URL": server.url,
            "RESIDUUM_LISTEN": server.url.removeprefix("http://"),
            "RESIDUUM_DEVICE": server.device,
        }

    def follow(self, block):
        assert block.marks.keys() <= {"needs", "serve", "file"}, block.place
        needs = block.marks.get("needs")
        if "file" in block.marks:
            (self.folder / block.marks["file"]).write_text(block.aimed_at(self.server))
        elif block.language in ("json", "yaml"):
            (json.loads if block.language == "json" else yaml.safe_load)(block.text)
        elif block.language == "text":
            return
        elif needs in OUT_OF_REACH or (needs == "gpu" and self.server.device == "cpu"):
            self.inspect(block)
        elif "serve" in block.marks:
            self.serve(block)
        else:
            assert block.language in INTERPRETERS, f"{block.place}: nothing runs this language"
            used = (
                re.findall(r"\b(?:curl|jq|gfortran)\b", block.text)
                if block.language == "sh"
                else []
            )
            if absent := [name for name in used if not shutil.which(name)]:
                need(*absent)
            self.run(block)

    def inspect(self, block):
        if block.language == "python":
            compile(block.text, block.place, "exec")
            return
        assert subprocess.run(["bash", "-n"], input=block.text, text=True).returncode == 0
        paths = re.findall(
            r"(?<![\w/.-])(?:scripts|deploy|sdk|tests|examples)/[\w./-]*", block.text
        )
        if (ROOT / "scripts").exists():
            assert [path for path in paths if not (ROOT / path).exists()] == [], block.place

    def serve(self, block):
        text = re.sub(r"--listen[ =]\S+", "", block.text)
        environment = {**self.environment, "RESIDUUM_LISTEN": "127.0.0.1:0"}
        command = ["bash", "-e", "-c", text]
        with started(command, cwd=self.folder, env=environment, stdout=subprocess.PIPE) as process:
            urls = (line.split()[-1] for line in process.stdout if "http://" in line)
            url = next(urls, None)
            assert url and Client(url).get("healthz"), block.place

    def run(self, block):
        if block.language not in self.interpreters:
            hearing, telling = os.pipe()
            process = started(
                INTERPRETERS[block.language],
                cwd=self.folder,
                env={**self.environment, "DONE": str(telling)},
                stdin=subprocess.PIPE,
                pass_fds=[telling],
            )
            entered = self.stack.enter_context(process), self.stack.enter_context(open(hearing))  # noqa: SIM115
            self.interpreters[block.language] = entered
            os.close(telling)
        process, done = self.interpreters[block.language]
        script = self.scripts / block.place
        script.write_text(block.aimed_at(self.server))
        print(script, file=process.stdin, flush=True)
        assert done.readline(), f"{block.place} failed"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_snippet_runs(page, start_server, tmp_path):
    with ExitStack() as stack:
        reader = Reader(start_server(), tmp_path, stack)
        for block in blocks(page):
            reader.follow(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    need()
    for target in re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", page.read_text()):
        assert (page.parent / target).exists(), target

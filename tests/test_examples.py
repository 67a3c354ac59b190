"""Each example asserts on its own values and statistics."""

import runpy

import pytest

from harness import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_example(server, emulated, monkeypatch, capsys, path):
    if emulated and path.stem == "ghost_slices":
        pytest.skip("too large for the emulator")
    monkeypatch.setenv("RESIDUUM_URL", server.url)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out

"""The package as users get it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*argv, cwd):
    return subprocess.run(argv, cwd=cwd, check=True, capture_output=True, text=True).stdout


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_outside_the_checkout(tmp_path, source):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, onceval, empty = tmp_path / "env/bin/pip", tmp_path / "env/bin/onceval", size(tmp_path / "env")
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    run(pip, "install", requirement, cwd=tmp_path)
    print(f"installed {(installed := size(tmp_path / 'env') - empty) / 1e6:.0f} MB")
    assert installed < 100e6
    run(onceval, "init", "first", cwd=tmp_path)
    report = json.loads(run(onceval, "run", "first", "--json", cwd=tmp_path))
    assert (report["state"], report["gate"]["status"]) == ("finished", "passed")

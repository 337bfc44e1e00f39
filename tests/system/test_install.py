"""The demo runs from an installed package, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, cwd=None):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_runs(project, tmp_path_factory, origin):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT, source, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    if origin == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
        (package,) = source.glob("dist/*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            call("git", *command.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        package,
    )

    project.env["PYTHONPATH"] = str(site)
    where = project.run("-P", "-c", "import flows; print(flows.__file__)", program=[sys.executable])
    assert where.stdout.startswith(str(site))
    if origin == "git":  # it is built as the wheel was, from what is committed
        assert (site / "search_spaces/shipped/default.yaml").exists()
        assert "sweep.yaml" in project.run("init", program=[site / "bin" / "nmtsweep"]).stdout
        return
    shorter = ["--set", "budget.trials=1", "--set", "train.max_updates=80", "--set", "search.decodings=1"]
    printed = project.run("demo", *shorter, program=[site / "bin" / "nmtsweep"]).stdout
    for part in ("The en-de champion, on generated sentences", "The en-es champion", "nmtsweep up"):
        assert part in printed

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from nmt_core.schema import parse_yaml
from search_spaces.space import Spaces
from tasks.config import SweepConfig

ROOT = Path(__file__).parents[1]


def test_the_settings_page_is_up_to_date():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/make_settings.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == generated


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_piece_of_yaml_is_a_valid_space_or_part_of_a_sweep_file():
    least = {"name": "a", "directions": "en-de", "data": {"train": "c"}}
    blocks = [
        block for page in ROOT.glob("docs/*.md") for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    assert len(blocks) > 5
    for written in (parse_yaml(block, "docs") for block in blocks):
        config = SweepConfig.parse(least | ({"space": written} if "model.architecture" in written else written))
        assert Spaces.load(config.space, config.fixed).train.varying()


def test_the_example_sweeps_are_valid():
    examples = {path.stem: SweepConfig.read(path, {}) for path in ROOT.glob("examples/*.yaml")}
    assert examples["multi30k"].data.train[0].startswith("https://")
    assert [len({*examples[f"fbk-{name}"].directions}) for name in ("single", "20", "16")] == [20] * 3


def test_the_containers_have_no_default_password_and_prefect_takes_the_pool():
    from prefect.server.schemas.actions import WorkPoolCreate

    compose = (ROOT / "infra/compose.yaml").read_text()
    assert {*re.findall(r"PASSWORD(:[-?]|})", compose)} == {":?"}
    assert all(
        port.startswith("127.0.0.1:")
        for one in yaml.safe_load(compose)["services"].values()
        for port in one.get("ports", [])
    )
    template = json.loads((ROOT / "infra/kubernetes-pool.json").read_text())
    assert WorkPoolCreate(name="pool", type="kubernetes", base_job_template=template).base_job_template == template

import re
import subprocess
import sys
from pathlib import Path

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


def test_the_examples_are_valid():
    (space,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.DOTALL)
    assert Spaces.load(parse_yaml(space, "docs"), {}).assemble.varying() == {"ensemble.size", "decode.beam_size"}
    assert SweepConfig.read(ROOT / "examples/multi30k.yaml", {}).data.train[0].startswith("https://")

import re
from pathlib import Path

import pytest
import yaml

from bench.analysis.baselines import load_baselines
from bench.study import DataSettings, Recipe, ReportSettings, SearchSettings, Study, load_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("heading", "model"),
    [
        ("Top level", Study),
        ("Data", DataSettings),
        ("Recipe", Recipe),
        ("Search", SearchSettings),
        ("Report", ReportSettings),
    ],
)
def test_every_key_is_documented(heading, model):
    section = (ROOT / "docs/study-file.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == set(model.model_fields)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_examples_load(page, tmp_path):
    text, path = page.read_text(), tmp_path / "example.yaml"
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for example in map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)):
        is_study = "citation" not in example
        template = yaml.safe_load((ROOT / "studies/mahbod2020.yaml").read_text()) if is_study else {}
        if "ablation" in example or "name" in example:
            del template["sweep"]
        path.write_text(yaml.safe_dump(template | example))
        assert load_study(path).cells if is_study else load_baselines(path)


def test_one_python_version_is_named_everywhere():
    version = (ROOT / ".python-version").read_text().strip()
    assert f'requires-python = ">={version}"' in (ROOT / "pyproject.toml").read_text()
    assert f"Python {version}" in (ROOT / "README.md").read_text()

"""The tutorial's files and commands, in order, with small untrained networks in place of its own."""

import ast
import json
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import requests
import yaml
from PIL import Image

from bench.data.formats.synthetic import LOOKS, draw
from tests.helpers import command, free_port, kill_with_children, wait_for

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def draw_images():
    rng = np.random.default_rng(0)
    for folder, count in (("images", 40), ("other-clinic", 8)):
        for label, look in zip(("melanoma", "nevus"), LOOKS.values(), strict=False):
            Path(folder, label).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(draw(look, rng)).save(f"{folder}/{label}/{label}-{number}.jpg")


def answers(port):
    try:
        return requests.get(f"http://127.0.0.1:{port}/ping", timeout=5).ok
    except requests.RequestException:
        return False


@pytest.mark.slow
def test_the_tutorial_runs(project, request, capsys):
    draw_images()
    text, port, study, said = TUTORIAL.read_text(), free_port(), {}, []
    for own, small in {
        "vit_small_patch14_dinov2.lvd142m": "test_vit.r160_in1k",
        "resnet18.tv_in1k": "test_resnet.r160_in1k",
        "resolution: 168": "resolution: 64\n  weights: random",
        "5001": str(port),
    }.items():
        text = text.replace(own, small)
    for language, block in re.findall(r"```(yaml|sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "yaml":
            study |= yaml.safe_load(block)
            Path("study.yaml").write_text(yaml.safe_dump(study))
        elif language == "python":
            exec(block, {})
        for program, *arguments in map(shlex.split, block.splitlines() if language == "sh" else []):
            if program == "bench":
                result = command(*arguments)
                assert result.returncode == 0, result.stderr
                said.append(result.stdout + result.stderr)
            else:
                path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
                server = psutil.Popen([sys.executable, "-m", program, *arguments], env={**os.environ, "PATH": path})
                request.addfinalizer(lambda server=server: kill_with_children(server))
                wait_for(lambda: answers(port))
    results = json.loads(Path("reports/tutorial/results.json").read_text())
    assert results["headline"]["name"] == "DINOv2" and list(results["external"]) == ["Other clinic"]
    assert [(each["first"], each["second"]) for each in results["comparisons"]] == [("DINOv2", "ResNet")]
    assert "1 done" in said[2] and "1 to train" in said[2]
    predicted = pd.read_csv("predictions.csv")
    (served,) = ast.literal_eval(capsys.readouterr().out)
    assert len(predicted) == 16 and list(served) == list(predicted.columns[1:])
    assert (predicted["melanoma"] - served["melanoma"]).abs().min() < 1e-3

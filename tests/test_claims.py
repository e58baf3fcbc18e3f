"""A report agrees with its study. Each claim is checked both ways, on every shape of study."""

import re
from functools import cache

import pytest

from bench.analysis.analysis import Analysis
from bench.analysis.predictions import Predictions
from bench.reporting.build import build_report, write_report
from bench.reporting.compose import compose
from bench.reporting.markdown import to_markdown
from bench.reporting.results import results
from bench.study import Study
from tests.simulated import BINARY, CLASSES, simulate, simulated_images, with_external

SIZES = {"sweep": {"resolution": [128, 224]}, "repeats": 1}
ONE = {"sweep": {}, "repeats": 1}
PROBE = {"preset": "modern", "method": "probe"}
ABLATION = {
    "ablation": {"Small": {"resolution": 128}, "Focal": {"loss": "focal"}},
    "report": {"compare": [["Small", "Baseline"], ["Focal", "Baseline"]]},
}
SEVEN = ("actinic_keratosis", "basal_cell_carcinoma", "benign_keratosis", "dermatofibroma", *CLASSES[::2], "vascular")
MANY = tuple(f"a condition of the skin with a long name, number {index}" for index in range(114))


def in_pairs(images):
    return images.assign(group=[f"{index // 6} {label}" for index, label in enumerate(images["label"])])


# Each shape's studies, and the claims that are true of them.
SHAPES = {
    "grid": (lambda: [simulate()], "paper repeats optimisers resolutions architectures"),
    "one run": (lambda: [simulate(**ONE)], "paper one-seed"),
    "probe": (lambda: [simulate(**SIZES, recipe=PROBE)], "resolutions inner-folds"),
    "folds": (lambda: [simulate(sweep={}, folds=3)], "paper repeats folds"),
    "grouped folds": (
        lambda: [simulate(**ONE, folds=3, recipe=PROBE, images=in_pairs(simulated_images(folds=3)))],
        "folds inner-folds grouped clustered",
    ),
    "ablation": (lambda: [simulate(sweep={}, folds=3, settings=ABLATION)], "paper repeats folds"),
    "sealed": (lambda: [simulate(**SIZES, data={"score_test": False})], "sealed resolutions"),
    "no validation": (lambda: [simulate(**SIZES, validation=0)], "paper resolutions exploratory"),
    "search": (
        lambda: [simulate(**SIZES, settings={"search": {"ranges": {"dropout": [0.1, 0.5]}, "trials": 6}})],
        "search",
    ),
    "failed runs": (lambda: [simulate(sweep=SIZES["sweep"], missing=[1, 3])], "paper resolutions missing"),
    "2 classes": (lambda: [simulate(**SIZES, classes=BINARY, recipe={"preset": "modern"})], "resolutions"),
    "7 classes": (lambda: [simulate(**ONE, classes=SEVEN, metric="balanced-accuracy")], "one-seed"),
    "114 classes": (lambda: [simulate(**ONE, classes=MANY, test=600, validation=114)], "one-seed commonest"),
    "external": (
        lambda: [simulate(**SIZES, **with_external(simulated_images(), {"milk": CLASSES[::2] * 30}))],
        "paper resolutions external",
    ),
    "joint": (lambda: [simulate("ours", **ONE, recipe=PROBE), simulate("theirs", **ONE)], "paper joint inner-folds"),
}
CLAIMS = {
    "paper": r"\| Paper \|",
    "repeats": r"over repeats",
    "optimisers": r"over (repeats and )?optimisers|Optimisers at",
    "resolutions": r"over resolutions",
    "architectures": r"over architectures",
    "one-seed": r"It has one seed|one run \(",
    "folds": r"folds' mean|all its folds|The folds divide",
    "inner-folds": r"five-fold cross-validation",
    "grouped": r"grouped (five-)?fold",
    "clustered": r"clustered by|Korn and Graubard|Groups of related images",
    "sealed": r"is sealed|withheld",
    "exploratory": r"exploratory",
    "search": r"Optuna|from a search",
    "missing": r"runs finished|missing from this report|stand-in",
    "commonest": r"commonest (of|classes)",
    "external": r"[Ee]xternal set",
    "never": r"there are none|Probe \| Adam",
    "joint": r"were put together",
}
TABLES = {
    r"Thresholds? |took its weights, thresholds": "thresholds",
    r"lists them under Runs": "missing_runs",
    r"ranks \d+ of": "literature",
    r"Those listed below are context only": "context",
    r"Paper: Table II ": "level1",
}


def settings_of(stored):
    return Study.model_validate(stored[0].snapshot.study).report.model_copy(update={"resamples": 100})


def report(*stored):
    analysis = Analysis(Predictions(stored), settings_of(stored))
    document = compose(analysis.predictions, analysis, None)
    return to_markdown(document), results(document, analysis)


@cache
def studies(shape):
    return SHAPES[shape][0]()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_claim_is_true_of_its_study(shape):
    text, found = report(*studies(shape))
    tables, true = found["tables"], set(SHAPES[shape][1].split())
    assert {claim for claim, pattern in CLAIMS.items() if re.search(pattern, text)} == true
    assert all(name in tables for pattern, name in TABLES.items() if re.search(pattern, text))
    bullets = re.findall(r"^- ([A-Z][a-z ]+): .*against the paper", text, re.MULTILINE)
    assert len(bullets) == len(set(bullets))

    # The numbers in the sentences are those in the tables.
    split = "validation" if "sealed" in true else "test"
    score, low, high, images = re.search(
        rf"{split} .* of (\S+) \(95% CI (\S+) to (\S+)\) on (\d+)", found["summary"][0]
    ).groups()
    assert f"| {score} ({low} to {high}) |" in text and f"{images} {split} images." in text
    counted = next(row for row in tables["participants"] if row["Characteristic"] == "Images")
    assert int(images) == counted[split.capitalize()] == sum(row["Images"] for row in tables["classes"])
    finished = int(re.search(r"report on (\d+) run", text)[1])
    assert finished == len(tables["runs"]) * (3 if "folds" in true else 1)
    by_decision = {row["Class"]: row["Sensitivity"] for row in tables.get("decisions", tables["classes"])}
    for index, (name, row) in enumerate(zip(found["classes"], found["confusion"], strict=True)):
        assert by_decision[name] == pytest.approx(row[index] / sum(row))
    assert ("sealed" in true) != bool(re.search(r"\| Test (mean AUC|AUC|balanced)", text))


@pytest.mark.parametrize(
    ("sweep", "recipe", "is_papers"),
    [
        ({"fit": ["squash", "pad"]}, {}, [True, False]),
        ({"epochs": [3, 6]}, {}, [False, False]),
        ({"preset": ["modern", "mahbod2020"]}, {}, [False, True]),
        ({"architecture": ["resnet18.tv_in1k", "resnet18.a1_in1k"]}, {}, [True, False]),
        ({"resolution": [128, 160]}, {"epochs": 6}, [True, False]),
        ({"resolution": [128, 224]}, {"optimiser": "adamw"}, [False, False]),
    ],
)
def test_the_papers_score_is_only_beside_what_the_paper_ran(sweep, recipe, is_papers):
    tables = report(simulate(sweep=sweep, recipe=recipe, repeats=1, validation=0))[1]["tables"]
    assert [bool(row.get("Paper")) for row in tables["level1"]] == is_papers
    assert not any(row.get("Paper") for row in tables["levels"])


@pytest.mark.parametrize(
    ("recipe", "departs"), [({}, True), ({"head_std": 1}, False), ({"method": "probe"}, False), (PROBE, False)]
)
def test_the_heads_initialisation_departs_only_where_it_does(recipe, departs):
    assert ("Head std: torch's own initialisation" in report(simulate(**ONE, recipe=recipe))[0]) == departs


@pytest.mark.parametrize("sweep", [{}, {"resolution": [128, 224]}])
def test_only_a_method_that_draws_at_random_is_doubted_for_its_one_seed(sweep):
    probed, tuned = (report(simulate(sweep=sweep, repeats=1, recipe=recipe))[1]["summary"] for recipe in (PROBE, {}))
    assert "one seed" in " ".join(tuned) and "one seed" not in " ".join(probed)


def test_a_setting_departs_once_though_the_paper_has_two_values():
    recipe = {"preset": "emuoyibofarhe2020", "epochs": 6, "batch_size": 8}
    text, _ = report(simulate(classes=BINARY, sweep={"architecture": ["cnn3", "vgg16"]}, repeats=1, recipe=recipe))
    assert re.findall("- (.*against the paper.*)", text) == ["Epochs: 6, against the paper's 20 or 50."]


CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll('.scroll, pre, td, th')]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.closest('figure')?.id ?? each.tagName)"""


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_nothing_is_cut_off_on_a_phone_a_desktop_or_paper(browser, shape, tmp_path):
    write_report(build_report(studies(shape), settings_of(studies(shape))), tmp_path)
    page = browser.new_page(color_scheme="dark")
    page.goto((tmp_path / "report.html").as_uri())
    for width, media in ((390, "screen"), (768, "screen"), (1280, "screen"), (672, "print")):  # A4 within its margins
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert not page.evaluate(CUT_OFF), width
        is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert is_white == (media == "print")
    page.close()

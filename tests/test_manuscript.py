"""What goes from a report into a paper: the clinical tables, the LaTeX and the PDFs."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk

from bench.analysis.clinical import precision_recall_curve, rates
from bench.data.preparation import prepare
from bench.reporting.blocks import Number, Table
from bench.reporting.build import build_report, write_report
from bench.reporting.latex import escape, to_latex
from bench.study import DataSettings, ReportSettings
from tests.helpers import write_table
from tests.simulated import simulate, simulated_images, with_external
from tests.test_report import AWKWARD, numbers

NAMES = (
    "Nævus de Spitz, atypique et ulcéré (Łódź, Ærø, İzmir, Đà Nẵng)",
    "меланома",
    "β-カテニン 黑色素瘤 ≥ 2 µm",
    "« ą þ » 🙂",
    AWKWARD[-1],
)


def test_rates_are_scikit_learns_with_exact_intervals():
    rng = np.random.default_rng(0)
    positive, scores = rng.random(200) < 0.3, rng.integers(20, size=200)
    scores += 6 * positive
    called = scores > 12
    found = rates(positive, called, np.arange(200))
    (tn, fp), (fn, tp) = sk.confusion_matrix(positive, called)
    for name, (right, wrong) in {
        "Sensitivity": (tp, fn),
        "Specificity": (tn, fp),
        "Precision": (tp, fp),
        "NPV": (tn, fn),
    }.items():
        exact = binomtest(right, right + wrong)
        assert (found[name].value, found[name].low, found[name].high) == pytest.approx(
            (exact.statistic, *exact.proportion_ci())
        )
    assert found["F1"].low < found["F1"].value == pytest.approx(sk.f1_score(positive, called))
    precision, recall, _ = sk.precision_recall_curve(positive, scores)
    np.testing.assert_allclose(
        np.array(precision_recall_curve(positive, scores))[:, 1:], [recall[-2::-1], precision[-2::-1]]
    )


def test_copies_of_a_lesion_do_not_narrow_an_interval():
    positive, called = np.arange(60) % 2 == 0, np.arange(60) % 6 < 3
    once, fivefold = (rates(*(np.repeat(each, n) for each in (positive, called, np.arange(60)))) for n in (1, 5))
    assert all(fivefold[name].low <= once[name].low < once[name].high <= fivefold[name].high for name in once)
    few = rates(np.arange(60) < 20, called, np.arange(60) // 5)
    assert [name for name, rate in few.items() if rate.low > 0] == ["Specificity"]


@pytest.mark.parametrize(("patients", "mean_images"), [(8, 3), (30, 1.5), (30, 6)])
def test_a_rates_interval_covers_the_truth_where_patients_differ(patients, mean_images):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        cases = np.repeat(np.arange(patients), rng.geometric(1 / mean_images, patients))
        called = rng.random(len(cases)) < rng.beta(1.6, 0.4, patients)[cases]
        found = rates(np.ones(len(cases), bool), called, cases)["Sensitivity"]
        covered.append(found.low <= 0.8 <= found.high)
    assert np.mean(covered) >= 0.92


def test_the_partitions_and_exclusions_are_counted_from_the_data(tmp_path):
    path = write_table(tmp_path, count=40)
    table = pd.read_csv(path).iloc[:, :2]
    table["patient_id"], table["lesion_id"] = [f"P{n // 4}" for n in range(40)], [f"L{n // 2}" for n in range(40)]
    table["split"], table["clinic"] = np.where(table.index < 22, "train", "test"), np.where(table.index < 3, "b", "a")
    table.loc[32:35, "split"] = "validation"
    table.loc[39, "lesion_id"] = ""
    table.loc[4, "image"] = "img/gone.png"
    table.to_csv(path, index=False)
    dataset = prepare(DataSettings(format="table", path=str(path), where={"clinic": "a"}, on_missing="drop"), 0)
    images = dataset.rows[simulated_images().columns[:-2]].assign(age=["", *map(str, range(30, 63))], sex="female")
    stored = simulate(classes=dataset.task.classes, images=images, sweep={}, data={"where": {"clinic": "a"}})
    tables = numbers(replace(stored, snapshot=stored.snapshot.model_copy(update={"audit": dataset.audit})))["tables"]
    rows = {row["Characteristic"]: row for row in tables["participants"]}
    assert {name: (row["Train"], row["Test"]) for name, row in rows.items() if "Class" not in name} == {
        "Patients": (5, 4),
        "Lesions": (9, 7),
        "Groups of related images": (5, 4),
        "Images": (16, 14),
        "Age: median (quartiles)": (37, 55.5),
        "Age: unknown": (1, 0),
        "Sex: female": (16, 14),
    }
    assert rows["Lesions"]["Test without an id"] == 1
    assert [tuple(row.values()) for row in tables["exclusions"]] == [
        ("The main source", 3, "Rows of the table, as only those whose clinic is a are used"),
        ("The main source", 1, "Row whose image is missing, by data.on_missing"),
        ("Train", 2, "Each shares a lesion or patient with a held-out image"),
    ]


@given(st.text(max_size=8))
def test_latex_is_ascii_with_balanced_braces(text):
    bare = re.sub(r"\\[&%$#_{}^~]", "", escape(text))
    assert bare.isascii() and bare.count("{") == bare.count("}") and not re.search("[&%#_^~]", bare)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_and_figure_compiles_and_fits_two_columns(tmp_path):
    options = with_external(simulated_images(NAMES, folds=5), {"Київ": NAMES[:1] * 10})
    settings = ReportSettings(resamples=100, compare=[["Level 1: 128 px", "Level 3 fusion"]])
    built = build_report([simulate(classes=NAMES, sweep={"resolution": [128, 224]}, folds=5, **options)], settings)
    write_report(built, tmp_path)
    rows = [{"Row": f"row{n}", "Score": Number(0.5, "50.0", "40.0 to 60.0")} for n in range(700)]
    (tmp_path / "tables/long.tex").write_text(to_latex(Table("long", "Long", rows)))
    body = [rf"\input{{{path.relative_to(tmp_path)}}}\clearpage" for path in sorted(tmp_path.glob("tables/*.tex"))]
    drawn = [name.removesuffix(".png") for name in built.files if name.endswith(".png")]
    body += [rf"\noindent\includegraphics[width=\linewidth]{{{name}.pdf}}\par" for name in drawn]
    # Each table says how wide it is before any shrinking.
    spy = r"\let\old\resizebox\def\resizebox#1#2#3{\sbox0{#3}\typeout{FIT \the\wd0/\the\linewidth}\old{#1}{#2}{#3}}"
    preamble = [r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}", spy, r"\begin{document}"]
    (tmp_path / "paper.tex").write_text("\n".join([*preamble, *body, r"\end{document}"]))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout.decode(errors="replace")
    assert "Output written" in log and not re.search("Overfull|Float too large", log), log[-3000:]
    widths = np.array(re.findall(r"FIT ([\d.]+)pt/([\d.]+)pt", log), float)
    assert len(widths) > 30 and (widths[:, 0] / widths[:, 1]).max() < 1.15
    assert r"N\ae{}vus de Spitz" in built.files["tables/classes.tex"].decode()
    assert all(b"/Type3" not in built.files[f"{name}.pdf"] for name in drawn)
    assert all("…" not in built.files[f"{name}.svg"].decode() for name in drawn)

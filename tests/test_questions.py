"""Data that can be misread is read rightly, or asked about with lines of YAML that work when they are pasted."""

import os
import random
import re
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench import Refused
from bench.data.classes import regroup
from bench.data.finder import walk
from bench.data.formats import read_manifest
from bench.data.groups import read_groups
from bench.study import load_study

TWO = ("benign", "melanoma")
ROWS = range(120)
PATIENTS = [number // 4 for number in ROWS]
LABELS = [TWO[patient % 2] for patient in PATIENTS]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


def load(*lines):
    """No image is decoded here, so none needs pixels."""
    source = "table\n  path: data/labels.csv" if Path("data/labels.csv").exists() else "folders\n  path: data"
    settings = {line.partition(":")[0]: f"  {line}\n" for line in lines}  # a later line replaces one with its key
    recipe = "{preset: modern, architecture: cnn3}"
    text = f"name: a\nrecipe: {recipe}\ndata:\n  format: {source}\n{''.join(settings.values())}"
    Path("study.yaml").write_text(text, encoding="utf-8")
    data = load_study("study.yaml").data
    return regroup(read_manifest(data, 0), data)


def answers(cause, *lines):
    """What each of the question's answers gives."""
    with pytest.raises(Refused, match=re.escape(cause)) as refusal:
        load(*lines)
    offered = re.split(r"\n  If .*:\n", str(refusal.value))[1:]
    return [load(*lines, *map(str.strip, answer.splitlines())) for answer in offered]


def table(file="labels.csv", shuffled=False, **columns):
    rows = pd.DataFrame({"image": [f"i{number}.jpg" for number in ROWS], "label": LABELS, **columns})
    rows = rows.dropna(axis=1, how="all")
    (rows.sample(frac=1, random_state=0) if shuffled else rows).to_csv(f"data/{file}", index=False)


def folders(*names, count=4):
    for name in names:
        Path("data", name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Path("data", name, f"{number}.jpg").touch()


def sizes(manifest):
    """How many groups there are of each size."""
    groups = manifest.rows["group"]
    return dict(Counter(Counter(groups[groups != ""]).values()))


def counts(manifest, column):
    return dict(Counter(manifest.rows[column]))


@pytest.mark.parametrize(
    "name", ["PatientID", "patientId", "Patient No", "case_id", "MRN", "Patientennummer", "id_paciente", "Läsion-Nr."]
)
def test_a_column_that_is_named_for_patients_is_used(name):
    table(**{name: [f"secret{patient}" for patient in PATIENTS]})
    manifest = load()
    assert sizes(manifest) == {4: 30} and not manifest.rows.filter(like="metadata").size
    assert name in manifest.notes[0] and "secret" not in str(manifest.notes).lower()
    assert sizes(load(f"columns: {{ignore: {name}}}")) == {}


IDS = {
    "codes": lambda patient: f"K-{patient}",
    "counted": lambda patient: patient + 1,
    "record numbers": lambda patient: 4_000_000 + 7919 * patient,
    "case numbers": lambda patient: f"2021-{100 + patient}",
    "with a letter": lambda patient: f"{1000 + patient}A",
    "padded": lambda patient: f"{7 * patient:04}",
    "hashes": lambda patient: f"{random.Random(patient).getrandbits(64):x}",
    "names": lambda patient: f"{'ABCDEF'[patient % 6]}nna {'GHIJK'[patient // 6]}ossi",
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("kind", IDS)
def test_ids_under_any_name_are_asked_about(kind, shuffled):
    table(shuffled=shuffled, 患者=list(map(IDS[kind], PATIENTS)))
    used, ignored = answers('"患者" looks like the ids of 30')
    assert sizes(used) == {4: 30} and sizes(ignored) == {} and "metadata:患者" in ignored.rows


@pytest.mark.parametrize("name", ["clinic_patient_id", "hospital_number"])
def test_ids_are_asked_about_though_their_name_has_a_word_of_metadata(name):
    table(**{name: PATIENTS})
    assert list(map(sizes, answers(name))) == [{4: 30}, {}]


def test_an_answer_keeps_the_columns_that_were_named():
    table(label=None, Befund=LABELS, Herd=[f"L{n // 2}" for n in ROWS], Akte=[f"A{p}" for p in PATIENTS])
    used, ignored = answers('"Akte" looks like', "columns: {label: Befund, group: Herd}")
    assert (sizes(used), sizes(ignored)) == ({4: 30}, {2: 60})


def test_a_patient_column_beside_a_lesion_column():
    table(lesion_id=[f"L{number // 2}" for number in ROWS], SubjectID=PATIENTS)
    assert sizes(load()) == {4: 30}
    assert list(map(sizes, answers('"SubjectID" looks like', "columns: {group: lesion_id}"))) == [{4: 30}, {2: 60}]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("per_lesion", [1, 3])
def test_ordinary_metadata_raises_no_question_whatever_it_is_called(seed, per_lesion):
    rng = random.Random(seed)
    kinds = [
        lambda: rng.randint(18, 90),
        lambda: 5 * rng.randint(1, 18),
        lambda: rng.randint(150, 199),
        lambda: rng.randint(0, 10),
        lambda: rng.randint(1995, 2024),
        lambda: round(rng.uniform(1, 9), 1),
        lambda: f"{rng.randint(2, 30)} mm",
        lambda: f"{rng.randint(1, 28):02}.03.2021",
        lambda: f"2021-03-{rng.randint(1, 28):02} 10:00",
        lambda: 20210300 + rng.randint(1, 28),
        lambda: f"${rng.randint(1, 9)},{rng.randint(1, 9)}00.50",
        lambda: f"{(start := 5 * rng.randint(0, 17))}-{start + 4}",
        lambda: f"D22.{rng.randint(0, 9)}",
        lambda: f"H{rng.randint(1, 5)}",
        lambda: rng.choice(["Kopf", "Hals", "Arm", "Bein", "Rücken", "Brust", "Bauch", "Hand", "Fuß", "Ohr"]),
        lambda: rng.choice([True, False]),
    ]
    lesions = [[kind() for kind in kinds] for _ in ROWS]
    columns = {f"c{index}": [lesions[n // per_lesion][index] for n in ROWS] for index in range(len(kinds))}
    table(patient_age=columns["c0"], lesion=columns["c14"], case=columns["c15"], **columns)
    manifest = load()
    assert sizes(manifest) == {} and not manifest.notes


@pytest.mark.parametrize("names", [("patient_id", "lesion_id"), ("Akte", "Herd")])
def test_lesion_numbers_that_restart_do_not_chain_patients(names):
    table(**dict(zip(names, [PATIENTS, [number % 4 // 2 + 1 for number in ROWS]], strict=True)))
    assert sizes(load(f"columns: {{group: [{', '.join(names)}]}}")) == {4: 30}


def test_lesion_numbers_without_a_known_patient_column():
    numbers = [number % 4 // 2 + 1 for number in ROWS]
    table(lesion_id=numbers, Akte=[f"A{patient}" for patient in PATIENTS])
    with pytest.raises(Refused, match=re.escape("columns: {group: [lesion_id, Akte]}")):
        load()
    table(lesion_id=numbers)
    assert list(map(sizes, answers("seems to count the lesions"))) == [{}, {60: 2}]


def test_global_lesions_hold_where_the_patient_is_unknown():
    table(patient_id=[patient if patient < 10 else -1 for patient in PATIENTS], lesion_id=[n // 2 for n in ROWS])
    assert sizes(load()) == {4: 10, 2: 40}


@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=4), min_size=2, max_size=20), st.booleans())
def test_groups_are_patients_however_lesions_are_numbered(patients, restart):
    rows = [
        (f"p{patient}", str(lesion if restart else 10 * patient + lesion))
        for patient, lesions in enumerate(patients)
        for lesion, images in enumerate(lesions, 1)
        for _ in range(images)
    ]
    ids = pd.DataFrame(rows, columns=["patient_id", "lesion_id"], dtype=object)
    groups = read_groups(ids)["group"]
    assert groups.nunique() == len(patients) and (groups.groupby(ids["patient_id"]).nunique() == 1).all()


@pytest.mark.parametrize("placeholder", ["-1", "-999.0", "?", "--", "n.a.", "<NA>", "#N/A"])
def test_a_certain_placeholder_is_no_patient(placeholder):
    table(patient_id=[patient + 1 if patient < 10 else placeholder for patient in PATIENTS])
    manifest = load()
    assert sizes(manifest) == {4: 10} and "known for 80 images" in manifest.notes[0]


@pytest.mark.parametrize("placeholder", ["0", "999", "P000", "ohne Angabe", "4711"])
def test_an_outsized_patient_is_asked_about(placeholder):
    table(patient_id=[patient + 1 if patient < 20 else placeholder for patient in PATIENTS])
    assert list(map(sizes, answers("40 of 120 rows"))) == [{4: 20}, {4: 20, 40: 1}]


@pytest.mark.parametrize("key", ["image", "Datei"])
def test_ids_in_a_second_table_are_used(key):
    table()
    rows = [f"i{number};61;Zürich {number // 4}" for number in reversed(ROWS)]
    Path("data/more.csv").write_text("\n".join([f"{key};age;lesion_id", *rows]), encoding="cp1252")
    manifest = load()
    assert sizes(manifest) == {4: 30} and "more.csv" in manifest.notes[0]
    assert manifest.rows["group"][:4].nunique() == 1
    assert sizes(load("columns: {ignore: lesion_id}")) == {}


def test_a_second_table_is_asked_about_like_the_first():
    table()
    table("more.csv", shuffled=True, label=None, Akte=[f"A{patient}" for patient in PATIENTS])
    assert list(map(sizes, answers('more.csv: the column "Akte"'))) == [{4: 30}, {}]


def test_a_second_table_keyed_by_lesion():
    table(lesion_id=[number // 2 for number in ROWS])
    pd.DataFrame({"lesion_id": range(60), "patient": [n // 3 for n in range(60)]}).to_csv("data/lesions.csv")
    assert sizes(load()) == {6: 20}


def test_unrelated_tables_change_nothing():
    table()
    table("predictions.csv", label=None, melanoma=[number / 121 for number in ROWS])
    table("other_study.csv", label=LABELS[::-1], patient_id=PATIENTS)
    table("other_images.csv", image=[f"j{number}.jpg" for number in ROWS], patient_id=PATIENTS)
    Path("data/broken.csv").write_bytes(b'i0,"\xff\n\0')
    Path("data/empty.csv").touch()
    assert sizes(load()) == {}


def test_ids_in_a_table_among_folders():
    for number in ROWS:
        Path("data", LABELS[number]).mkdir(exist_ok=True)
        Path("data", LABELS[number], f"i{number}.jpg").touch()
    table("metadata.csv", PatientID=PATIENTS)
    assert sizes(load()) == {4: 30} and sizes(load("columns: {ignore: PatientID}")) == {}


@pytest.mark.parametrize("values", [("train", "test"), ("TrainingSet", "TestSet"), ("entrenamiento", "prueba")])
def test_a_split_under_any_name_is_used(values):
    table(Teil=[values[number >= 100] for number in ROWS])
    assert counts(load(), "split") == {"train": 100, "test": 20}
    assert counts(load("columns: {ignore: Teil}"), "split") == {"": 120}


@pytest.mark.parametrize(
    ("name", "values", "right"),
    [
        ("fold", [number % 5 for number in ROWS], {"train": 96, "test": 24}),
        ("is_test", [number < 80 for number in ROWS], {"train": 40, "test": 80}),
        ("split", ["a"] * 80 + ["b"] * 30 + ["c"] * 10, {"train": 80, "validation": 30, "test": 10}),
        ("Menge", ["Lernen"] * 90 + ["Test"] * 30, {"train": 90, "test": 30}),
        ("use", ["train"] * 90 + ["holdout"] * 30, {"train": 90, "test": 30}),
    ],
)
def test_a_coded_split_is_asked_about(name, values, right):
    table(**{name: values})
    assert [counts(each, "split") for each in answers(f'"{name}"')] == [right, {"": 120}]


def test_rows_in_no_split_are_counted():
    table(fold=[number % 3 for number in ROWS])
    manifest = load("columns: {split: fold}", "splits: {train: 0, test: 1}")
    assert counts(manifest, "split") == {"train": 40, "test": 40} and "Left out 40 images" in manifest.notes[0]


@pytest.mark.parametrize("missing", ["NA", "nan", "null", "?", "-", "unknown", "Unlabelled", "-1", "999"])
def test_a_missing_label_is_asked_about(missing):
    table(label=[missing] * 10 + LABELS[10:])
    dropped, kept = answers("looks like a missing value")
    assert dropped.classes == TWO and "Left out 10 images" in dropped.notes[0]
    assert counts(kept, "label")[missing] == 10


def test_a_missing_label_does_not_slip_into_the_rest():
    table(label=["NA"] * 8 + LABELS[8:])
    dropped, kept = answers("missing value", "classes: {mel: melanoma}", "rest: other")
    assert (counts(dropped, "label"), counts(kept, "label")) == ({"mel": 56, "other": 56}, {"mel": 56, "other": 64})


@pytest.mark.parametrize("slip", ["melanmoa", "melanom", "mellanoma", "Mélanoma", "melanoma.", "melenome"])
def test_a_misspelt_label_is_asked_about(slip):
    table(label=[*LABELS[:-1], slip])
    merged, dropped, kept = answers('another spelling of "melanoma"')
    assert counts(merged, "label") == {"benign": 60, "melanoma": 60}
    assert (len(dropped.rows), len(kept.classes)) == (119, 3)


@pytest.mark.parametrize(
    "classes",
    [
        ("bcc", "mel", "scc"),
        ("grade 1", "grade 2", "grade 3"),
        ("type I", "type II", "type III"),
        ("typical nevus", "melanoma", "atypical nevus"),
        ("melanoma", "nevus", "non-melanoma"),
        ("0", "1", "2"),
    ],
)
def test_rare_classes_with_similar_names_are_classes(classes):
    table(label=[classes[0]] * 60 + [classes[1]] * 56 + [classes[2]] * 4)
    assert set(load().classes) == set(classes)


def test_mixed_codings():
    table(label=["0", "False", "1.0", "TRUE", "no", "yes"] * 20)
    assert counts(load(), "label") == {"0": 60, "1": 60}
    table(label=["0"] * 12 + ["1"] * 4 + LABELS[16:])
    one, other, dropped, kept = answers("written in another way")
    assert (counts(one, "label"), counts(other, "label")["benign"]) == ({"benign": 64, "melanoma": 56}, 56)
    assert (dropped.classes, len(kept.classes)) == (TWO, 4)


@pytest.mark.parametrize(
    "flags", [("gender_FEMALE", "gender_MALE"), ("Mann", "Frau"), ("cancer_history_no", "cancer_history_yes")]
)
@pytest.mark.parametrize("classes", [("BCC", "MEL", "NEV"), ("1", "2", "3")])
def test_dummies_are_asked_about(flags, classes):
    table(label=None, Befund=classes * 40, **dict(zip(flags, [[0, 1] * 60, [1, 0] * 60], strict=True)))
    assert [set(each.classes) for each in answers("may not be the labels")] == [set(classes), set(flags)]


def test_one_hot_diagnoses_beside_metadata_are_the_labels():
    table(label=None, is_MEL=[0, 1] * 60, is_NV=[1, 0] * 60, Ort=["a", "b", "c"] * 40)
    assert load().classes == ("is_MEL", "is_NV")


@pytest.mark.parametrize(
    "tops",
    [("train_dir", "val_dir"), ("trainset", "valset"), ("01 TrainImages", "02 Validation"), ("treino", "validação")],
)
def test_split_folders_are_known_by_their_names(tops):
    folders(*(f"{top}/{label}" for top in tops for label in TWO))
    manifest = load()
    assert manifest.classes == TWO and counts(manifest, "split") == {"train": 8, "validation": 8}


def test_folders_that_hold_the_same_subfolders_are_asked_about():
    folders("学习/a", "学习/b", count=6), folders("考试/a", "考试/b")
    splits, pooled, classes = answers("hold the same subfolders")
    assert (splits.classes, counts(splits, "split")) == (("a", "b"), {"train": 12, "test": 8})
    assert (pooled.classes, counts(pooled, "split")) == (("a", "b"), {"train": 20})
    assert classes.classes == ("学习", "考试")


def test_a_folder_beside_the_splits_is_asked_about():
    folders("train/a", "train/b", "holdout/a", "holdout/b")
    used, left_out, classes = answers("beside others (holdout)")
    assert counts(used, "split") == {"train": 8, "test": 8} and classes.classes == ("holdout", "train")
    assert len(left_out.rows) == 8 and "Left out 8 images" in left_out.notes[0]


@pytest.mark.parametrize("inside", ["", "unknown", "bilder"])
def test_an_unlabelled_test_folder_is_asked_about(inside):
    folders("train/a", "train/b", "val/a", "val/b", f"test/{inside}")
    left_out, *kept = answers("cannot be scored")
    assert counts(left_out, "split") == {"train": 8, "validation": 8} and "Left out 4 images" in left_out.notes[0]
    assert [set(each.classes) for each in kept] == ([{"a", "b", inside}] if inside else [])


def test_a_test_folder_beside_the_classes_is_asked_about():
    folders("a", "b", "test_images")
    assert [each.classes for each in answers("beside others (a, b)")] == [("a", "b"), ("a", "b", "test_images")]


def test_unlabelled_test_rows_are_asked_about():
    table(label=LABELS[:100] + ["offen"] * 20, split=["train"] * 100 + ["test"] * 20)
    assert [len(each.rows) for each in answers("all that the test split has")] == [100, 120]


@pytest.mark.parametrize("between", ["", "dermoscopy/"])
def test_patients_subfolders_stay_together(between):
    folders(*(f"{TWO[patient % 2]}/{between}secret{patient}" for patient in range(12)), f"melanoma/{between}secret0")
    manifest = load()
    assert sizes(manifest) == {4: 11, 8: 1} and "secret" not in str(manifest.notes)
    assert sizes(load("subfolders: ignore")) == {}


@pytest.mark.parametrize("inner", [("images",), ("clinical", "dermoscopic"), ("batch1", "batch2", "batch3")])
def test_other_subfolders_are_no_patients(inner):
    folders(*(f"{label}/{name}" for label in TWO for name in inner))
    manifest = load()
    assert manifest.classes == TWO and sizes(manifest) == {}


def test_unclear_subfolders_are_asked_about():
    folders(*(f"{top}/{label}/{number}" for top in ("train", "test") for label in TWO for number in range(5)))
    assert list(map(sizes, answers("may belong together"))) == [{16: 5}, {4: 20}, {}]


def test_our_own_output_is_known_by_what_it_holds():
    folders(*TWO)
    published = Path(__file__).parents[1] / "reports/published/isic2017-best"
    shutil.copytree(published, "data/alt/study")
    shutil.copytree(published / "figures", "data/for the paper")
    shutil.copytree(published, "data/benign", dirs_exist_ok=True)
    shutil.copytree(Path(__file__).parents[1] / "bench/deploy/app", "data/phone")
    Path("data/phone/icon.png").touch(), Path("data/phone/model.json").touch()
    folders(f"old-runs/1/{'a' * 32}/artifacts")
    for number in range(4):
        Path(f"data/melanoma/{number}.svg").write_text("<svg/>")
    manifest = load()
    assert counts(manifest, "label") == {"benign": 4, "melanoma": 4}
    assert "Passed over 5 folders that lesionbench wrote." in manifest.notes


def test_links_that_loop_are_counted_and_others_are_followed():
    folders("a", "b", "../elsewhere")
    links = {
        "a/up": "..",
        "a/to_b": "../b",
        "b/to_a": "../a",
        "a/self": "self",
        "c": "../elsewhere",
        "c/back": "../data",
    }
    for link, target in links.items():
        Path("data", link).symlink_to(target)
    manifest = load()
    assert counts(manifest, "label") == {"a": 4, "b": 4, "c": 4}
    assert manifest.notes == ("Passed over 5 links that lead back into the data.",)


def test_a_folder_that_cannot_be_read_is_named(monkeypatch):
    folders("a", "b", "locked")
    Path("data/unmounted").symlink_to("../nowhere")
    scandir = os.scandir

    def deny(path):  # permissions do not stop the root user
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny)
    for read in (load, lambda: walk(Path("data"))):
        with pytest.raises(Refused, match=r"(?s)2 folders cannot be read.*unmounted.*locked: Permission denied"):
            read()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("splits: {train: lern}", 'did you mean "lernen"'),
        ("splits: {test: lernen}", "must have train"),
        ("splits: {train: lernen, test: lernen}", "only once"),
        ("columns: {label: dx}", "needs a table of labels"),
    ],
)
def test_wrong_answers_are_refused(line, message):
    folders("lernen/a", "lernen/b")
    with pytest.raises(Refused, match=message):
        load(line)


def named_table(names, **columns):
    pd.DataFrame({"image": names, "label": LABELS, **columns}).to_csv("data/labels.csv", index=False)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("photos/patient_{p}/IMG_{k}.jpg", {4: 30}),
        ("PAT_{p}_{k}_52{n}.png", {4: 30}),
        ("site2_P{p}_v{k}.jpg", {4: 30}),
        ("view{k}/IL_29{p:03}.jpg", {4: 30}),
        ("part_{k}/img_{n}.jpg", {}),
        ("IMG_202401{p:02}_1200{n}.jpg", {}),
        ("{n}_{k}.jpg", {}),
    ],
)
def test_paths_can_name_the_patient(pattern, expected):
    named_table([pattern.format(p=PATIENTS[n], k=n % 4, n=n) for n in ROWS])
    assert sizes(load()) == expected and sizes(load("names: ignore")) == {}


def test_names_that_cross_a_given_split_are_asked_about():
    named_table([f"PAT_{PATIENTS[n]}_{n}.png" for n in ROWS], split=["train", "train", "train", "test"] * 30)
    assert [sizes(each) for each in answers("share the start of their names, such as PAT_")] == [{4: 30}, {}]


def test_an_id_is_the_same_however_it_is_typed():
    table(patient_id=[("P-{:03}", "p{}", "P {}", "P_{:02}")[n % 4].format(PATIENTS[n]) for n in ROWS])
    assert sizes(load()) == {4: 30}
    table(patient_id=["1-23", "12-3", "01-023", "123"] * 30)
    assert sizes(load("unknown_ids: []")) == {60: 1, 30: 2}


@pytest.mark.parametrize(
    ("name", "pattern"), [("Geburtsdatum", "{p:02}.04.1961"), ("DOB", "1961-04-{p:02}"), ("NHC", "413.{p:03}")]
)
def test_birthdays_and_dotted_numbers_are_asked_about(name, pattern):
    table(**{name: [pattern.format(p=patient + 1) for patient in PATIENTS]})
    assert [sizes(each) for each in answers(f'"{name}" looks like the ids of 30')] == [{4: 30}, {}]


def test_merged_cells_are_asked_about():
    table(patient_id=["" if n % 4 else f"P{n}" for n in ROWS])
    assert [sizes(each) for each in answers("as merged cells are")] == [{1: 30}]


def test_a_column_of_diagnoses_beside_another_class_is_asked_about():
    table(label=None, histology=LABELS, **{"class": ["I", "II", "III"] * 40})
    assert [each.classes for each in answers('"histology" holds diagnoses')] == [TWO, ("I", "II", "III")]

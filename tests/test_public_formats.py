"""The public data sets, `where`, `on_missing`, workbooks and Roboflow's exports, all through a study file."""

import re
import shutil
from collections import Counter
from pathlib import Path
from typing import get_args

import openpyxl
import pandas as pd
import pytest

from bench import Refused
from bench.api.templates import templates
from bench.data import finder
from bench.data.classes import define_task, regroup
from bench.data.formats import READERS, read_manifest
from bench.data.formats.layouts import LAYOUTS
from bench.data.splits import complete_splits, missing_splits
from bench.study import SourceSettings, load_study
from bench.study.data import Format
from tests.helpers import dataset, write_table
from tests.test_tables import COUNTS

IDS = [f"ISIC_{number:07}" for number in range(12)]
ROWS = list(enumerate(IDS))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, *lines):
    (path := Path("data", path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def touch(pattern, names=IDS):
    """No image is decoded here, so none needs pixels."""
    for name in names:
        write(pattern.format(name), pattern)


def settings(format, *lines, path="data"):
    keys = "".join(f"  {line}\n" for line in (f"format: {format}", f"path: {path}", *lines))
    Path("study.yaml").write_text(f"name: a\nrecipe: {{preset: modern, architecture: cnn3}}\ndata:\n{keys}")
    return load_study("study.yaml").data


def read(format, *lines, path="data"):
    return read_manifest(settings(format, *lines, path=path), 0)


def table(*lines, name="t.csv"):
    return read("table", *lines, path=f"data/{name}")


def counts(manifest, column="label"):
    return dict(Counter(manifest.rows[column]))


def metadata(manifest):
    return {name.removeprefix("metadata:") for name in manifest.rows if name.startswith("metadata:")}


def refused(message):
    return pytest.raises(Refused, match=re.escape(message))


def one_hot(index, count):
    return ",".join(str(float(index == k)) for k in range(count))


def write_isic2019():
    header = "image," + ",".join(LAYOUTS["isic2019"].classes)
    write("ISIC_2019_Training_GroundTruth.csv", header, *(f"{i}_downsampled,{one_hot(n % 2, 9)}" for n, i in ROWS[:8]))
    lines = (f"{i},50.0,,{f'BCN_{n % 2}' if n < 4 else ''},male" for n, i in ROWS[:8])
    write("ISIC_2019_Training_Metadata.csv", "image,age_approx,anatom_site_general,lesion_id,sex", *lines)
    lines = (f"{i},{one_hot(n % 2 * 8, 9)},{float(n > 8)},0.0" for n, i in ROWS[8:])
    write("ISIC_2019_Test_GroundTruth.csv", f"{header},score_weight,validation_weight", *lines)
    touch("ISIC_2019_Training_Input/{}.jpg", [*IDS[:4], *(f"{i}_downsampled" for i in IDS[4:8])])
    touch("ISIC_2019_Test_Input/{}.jpg", IDS[8:])


def write_isic2020(name="ISIC_2020_Training_GroundTruth_v2.csv"):
    kinds = ["melanoma,malignant,1", "nevus,benign,0", "unknown,benign,0"]
    lines = (f"{i},IP_{n // 2},male,45,torso,{kinds[n % 3]}" for n, i in ROWS)
    header = "image_name,patient_id,sex,age_approx,anatom_site_general_challenge,diagnosis,benign_malignant,target"
    write(name, header, *lines)
    touch("train/{}.dcm")


def write_isic2024():
    write("ISIC_2024_Training_GroundTruth.csv", "isic_id,malignant", *(f"{i},{float(n < 2)}" for n, i in ROWS))
    lines = (f"{i},IP_{n % 4},60,1.5" for n, i in reversed(ROWS))
    write("ISIC_2024_Training_Input/metadata.csv", "isic_id,patient_id,age_approx,tbp_lv_A", *lines)
    lines = (f"{i},IL_{n},{'Malignant' if n < 2 else 'Benign'},0.3" for n, i in ROWS)
    write("ISIC_2024_Training_Supplement.csv", "isic_id,lesion_id,iddx_1,mel_thick_mm", *lines)
    touch("ISIC_2024_Training_Input/{}.jpg")


def write_milk10k():
    header = "lesion_id," + ",".join(LAYOUTS["milk10k"].classes)
    write("MILK10k_Training_GroundTruth.csv", header, *(f"IL_{n},{one_hot(7 + n % 2, 11)}" for n in range(6)))
    lines = (f"IL_{n // 2},{['clinical: close-up', 'dermoscopic'][n % 2]},{i},{n // 2}" for n, i in ROWS)
    write("MILK10k_Training_Metadata.csv", "lesion_id,image_type,isic_id,skin_tone_class", *lines)
    lines = (f"{i},{['Melanoma in situ', 'Nevus', 'Melanoma Invasive'][n // 2 % 3]}" for n, i in ROWS)
    write("MILK10k_Training_Supplement.csv", "isic_id,diagnosis_full", *lines)
    for n, i in ROWS:
        touch(f"MILK10k_Training_Input/IL_{n // 2}/{{}}.jpg", [i])


def write_pad():
    lines = (
        f"PAT_{n // 2},{n % 2},{['', 'MALE'][n % 2]},3.0,ARM,,{['NEV', 'BCC'][n % 2]},P{n}.png,True" for n, _ in ROWS
    )
    write("metadata.csv", "patient_id,lesion_id,gender,fitspatrick,region,smoke,diagnostic,img_id,biopsed", *lines)
    touch("imgs_part_1/imgs_part_1/P{}.png", range(12))


def write_archive(old=False):
    kinds = ["Benign,Nevi", "Malignant,Melanoma", "Benign,", ","]
    lines = (f"{i},A,CC-0,{kinds[n % 4]},IL_{n // 2},III,True" + old * ",benign" for n, i in ROWS)
    header = "isic_id,attribution,copyright_license,diagnosis_1,diagnosis_2,lesion_id,fitzpatrick_skin_type,melanocytic"
    write("metadata.csv", header + old * ",benign_malignant", *lines)
    touch("{}.jpg", [i for n, i in ROWS if n % 4 < 3])


def test_every_format_has_a_reader_and_every_recent_one_a_template():
    assert {*READERS, "synthetic"} == set(get_args(Format))
    for format in LAYOUTS.keys() - {"isic2016", "isic2017", "isic2018"}:
        assert load_study(templates()[format]).data.format == format


def test_isic2019():
    write_isic2019()
    data = read("isic2019")
    assert counts(data) == {"MEL": 6, "NV": 4, "UNK": 2} and counts(data, "split") == {"train": 8, "test": 4}
    assert counts(data, "group") == {"BCN0": 2, "BCN1": 2, "": 8} and metadata(data) == {"age", "sex", "site"}
    assert all(Path(str(source)).is_file() for source in data.rows["source"])
    assert read("isic2019", "where: {score_weight: 1}").rows["image"].tolist() == IDS[9:]
    shutil.rmtree("data/ISIC_2019_Test_Input")
    Path("data/ISIC_2019_Training_Metadata.csv").unlink()
    data = read("isic2019")
    assert counts(data, "split") == {"train": 8} and "No lesion_id is known" in data.notes[0]
    assert "none of their images" in data.notes[1]


def test_only_a_further_source_may_lack_its_training_files():
    write_isic2019()
    Path("data/ISIC_2019_Training_GroundTruth.csv").unlink()
    assert counts(read_manifest(SourceSettings(format="isic2019", path="data"), 0), "split") == {"test": 4}
    with refused("bench fetch isic2019"):
        read("isic2019")


def test_isic2020_joins_the_patients_of_duplicates():
    write_isic2020()
    write("ISIC_2020_Training_Duplicates.csv", "image_name_1,image_name_2", f"{IDS[0]},{IDS[2]}", f"{IDS[2]},{IDS[4]}")
    data = read("isic2020")
    assert counts(data) == {"malignant": 4, "benign": 8} and metadata(data) == {"age", "sex", "site"}
    assert sorted(counts(data, "group").values()) == [2, 2, 2, 6]
    assert define_task(data, settings("isic2020")).scored == ("malignant",)


def test_isic2020_from_kaggle_and_by_diagnosis():
    write_isic2020("train.csv")
    touch("jpeg/train/{}.jpg")
    assert all(str(source).endswith(".jpg") for source in read("isic2020").rows["source"])
    data = read("isic2020", "columns: {label: diagnosis}")
    assert counts(data) == {"melanoma": 4, "nevus": 4} and data.notes == ("Left out 4 rows with no diagnosis.",)
    assert counts(read("isic2020", "columns: {label: diagnosis}", "classes: {other: unknown}"))["unknown"] == 4
    assert counts(read("isic2020", "columns: {ignore: patient_id}"), "group") == {"": 12}


def test_isic2024():
    write_isic2024()
    data = read("isic2024")
    assert counts(data) == {"malignant": 2, "benign": 10} and (data.metric, metadata(data)) == ("pauc", {"age"})
    assert data.rows["group"].tolist() == ["IP0", "IP1", "IP2", "IP3"] * 3
    assert len(read("isic2024", "where: {iddx_1: benign}").rows) == 10
    with refused('did you mean "tbp_lv_A"'):
        read("isic2024", "where: {tbp_lv_AA: 1}")
    write("ISIC_2024_Training_Input/metadata.csv", "isic_id,patient_id", f"{IDS[0]},IP_1")
    with refused("line 3 (and 10 more)"):
        read("isic2024")
    write("train-metadata.csv", "isic_id,target,patient_id", *(f"{i},{int(n < 2)},IP_{n % 4}" for n, i in ROWS))
    Path("data/ISIC_2024_Training_GroundTruth.csv").unlink()
    assert read("isic2024").rows.equals(data.rows.drop(columns="metadata:age"))


def test_milk10k():
    write_milk10k()
    data = read("milk10k", "where: {Image Type: Dermoscopic}")
    assert data.rows["image"].tolist() == IDS[1::2] and counts(data) == {"MEL": 3, "NV": 3}
    assert data.rows["metadata:skin_tone"].tolist() == list("012345") and data.metric == "macro-f1"
    assert data.notes == ("Left out 6 rows of the table, by data.where.",)
    lines = "columns: {label: diagnosis_full}", 'where: {diagnosis_full: nevus, image_type: "clinical:close up"}'
    assert counts(data := read("milk10k", *lines)) == {"Nevus": 2} and len(data.classes) == 3
    truth = Path("data/MILK10k_Training_GroundTruth.csv")
    truth.write_text(truth.read_text().replace("IL_1,0.0", "IL_1,1.0"))
    with refused("GroundTruth.csv, line 3"):
        read("milk10k")
    assert len(read("milk10k", "where: {skin_tone_class: [0, 2]}").rows) == 4


def test_pad_ufes_20():
    write_pad()
    data = read("pad-ufes-20")
    assert counts(data) == {"NEV": 6, "BCC": 6} and len(counts(data, "group")) == 6
    assert metadata(data) == {"gender", "skin_tone", "site"}


@pytest.mark.parametrize(("format", "path"), [("isic-archive", "data"), ("table", "data/metadata.csv")])
def test_an_archive_download(format, path):
    write_archive()
    data = read(format, path=path)
    assert counts(data) == {"Benign": 6, "Malignant": 3} and "Left out 3 rows with no diagnosis." in data.notes
    assert "skin_tone" in metadata(data) and "diagnosis_2" not in metadata(data)
    finer = read(format, "columns: {label: diagnosis_2}", "where: {melanocytic: true}", path=path)
    assert counts(finer) == {"Nevi": 3, "Melanoma": 3}
    write_archive(old=True)
    with refused("columns: {label: benign_malignant}"):
        read(format, path=path)
    assert counts(read(format, "where: {diagnosis_1: benign}", path=path)) == {"Benign": 6}


def test_two_downloads_under_one_path_are_refused():
    write("a/metadata.csv", "isic_id,diagnosis_1", f"{IDS[0]},Benign")
    write("b/metadata.csv", "isic_id,diagnosis_1", f"{IDS[1]},Benign")
    with refused("set data.path to the folder of the one"):
        read("isic-archive")


def test_where_comes_before_the_faults_of_other_rows():
    write("t.csv", "image,label,Clinic", "a,x,North", "b,y,north ", "c,,South", ",z,South", "e,#N/A,South")
    touch("{}.png", "ab")
    data = table("where: {clinic: NORTH}")
    assert counts(data) == {"x": 1, "y": 1} and data.classes == ("x", "y", "z")
    for line, message in (
        ("{ward: north}", "choose from image, label, Clinic"),
        ("{clinic: [north, east]}", '"east" under "clinic", which no row has; choose from'),
        ("{clinic: south, label: x}", "no row meets every condition"),
        ("{clinic: south}", "names no image"),
    ):
        with refused(message):
            table(f"where: {line}")


def test_where_chooses_blank_cells():
    write("t.csv", "image,label,site", "a,x,back", "b,y,", "c,x, ", "d,y,face", "e,x,-")
    touch("{}.png", "abcde")
    assert table('where: {site: ""}').rows["image"].tolist() == ["b", "c"]
    assert table("where: {site: [back, '']}").rows["image"].tolist() == ["a", "b", "c"]
    for line, message in (("{site: }", "has no value"), ('{label: ""}', "which no row has; choose from x, y")):
        with refused(message):
            table(f"where: {line}")


@pytest.mark.parametrize("format", ["folders", "medmnist", "synthetic"])
@pytest.mark.parametrize("line", ["where: {a: b}", "on_missing: drop"])
def test_formats_with_no_table_refuse_its_keys(format, line):
    touch("{}/1.png", "ab")
    with refused("needs a table"):
        read(format, line)


def test_missing_images_are_refused_with_the_line_that_leaves_them_out(tmp_path):
    path = write_table(tmp_path, ["a", "b", "c"], 36)
    (tmp_path / "img/002.png").unlink()
    with pytest.raises(Refused, match=r"002.png: not found(.|\n)*\n  on_missing: drop$"):
        dataset("table", path)
    assert len(dataset("table", path, drop="c").rows) == 24
    data = dataset("table", path, on_missing="drop")
    assert len(data.rows) == 35 and any("1 row whose image is missing" in note for note in data.audit.notes)
    shutil.rmtree(tmp_path / "img")
    with refused("none of the table's images is there"):
        dataset("table", path, on_missing="drop")


@pytest.mark.parametrize("written", ["P{}/skin/1", "C:/photos/p{}/skin/1.jpg", "1.jpg"])
def test_images_with_one_name_are_found_in_linear_time(written, monkeypatch):
    count, folded, calls = 60, finder.folded, []
    for n in range(count):
        write(f"p{n}/skin/1.jpg", str(n))
    write("t.csv", "image,label", *(f"{written.format(n)},x" for n in range(count)))
    monkeypatch.setattr(finder, "folded", lambda name: calls.append(name) or folded(name))
    sources = table().rows["source"].tolist()
    if written == "1.jpg":
        assert [source.is_ambiguous for source in sources] == [True]
    else:
        assert [Path(source.path).parts[-3] for source in sources] == [f"p{n}" for n in range(count)]
    assert len(calls) < 6 * count


def test_a_name_that_fits_two_files_is_not_missing():
    write_isic2020()
    touch("other/{}.dcm", IDS[:1])
    Path(f"data/train/{IDS[1]}.dcm").unlink()
    assert read("isic2020", "on_missing: drop").rows["image"].tolist() == [IDS[0], *IDS[2:]]


def test_fitzpatrick17k_with_a_thousand_classes():
    names = [f"{a}{b}{c} " * 3 for a in "abcdefghij" for b in "klmnopqrst" for c in "uvwxyzαβγδ"]
    lines = (f"{n * 7919:032x},{n % 7 or -1},{names[n // 2]},{['benign', 'malignant'][n % 2]}" for n in range(2000))
    write("t.csv", "md5hash,fitzpatrick_scale,label,three_partition_label", *lines)
    data = regroup(table(), settings("table", path="data/t.csv"))
    assert len(data.classes) == 1000 and metadata(data) == {"skin_tone"}
    assert set(counts(data, "metadata:skin_tone")) == {"", *"123456"}


def test_ddi():
    lines = (f"{n},{n + 1},{n:06}.png,{12 + n % 3 * 22},{n < 4},{'melanoma' if n < 4 else 'wart'}" for n, _ in ROWS)
    write("t.csv", ",DDI_ID,DDI_file,skin_tone,malignant,disease", *lines)
    assert counts(data := table()) == {"malignant": 4, "benign": 8} and metadata(data) == {"ddi_id", "skin_tone"}
    assert metadata(table("columns: {label: disease}")) == {"ddi_id", "skin_tone"}


def write_book(**sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on this export"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for (cell,) in sheet.iter_rows(max_col=1):
            cell.number_format = "000"
    Path("data").mkdir(exist_ok=True)
    book.save("data/t.xlsx")


def test_a_workbook():
    rows = [["Lesions"], [], ["image", "label", "age"], [7, True, 40.0], ["010", False, 1.5], [1000, True, None]]
    write_book(Labels=rows)
    touch("{}.png", ["007", "010", "1000"])
    found = table(name="t.xlsx").rows[["image", "label", "metadata:age"]].to_numpy().tolist()
    assert found == [["007", "True", "40"], ["010", "False", "1.5"], ["1000", "True", ""]]
    write_book(Labels=[*rows, [11, "#N/A"]])
    with refused("line 7"):
        table(name="t.xlsx")
    write_book(Labels=rows, Patients=[["image", "patient_id"], [7, "p1"], [10, "p1"], [1000, "p2"]])
    with refused("sheet: Labels"):
        table(name="t.xlsx")
    assert counts(table("sheet: labels", name="t.xlsx"), "group") == {"P1": 2, "P2": 1}
    with refused('did you mean "Labels"'):
        table("sheet: Lables", name="t.xlsx")
    write("t.xlsx", "image,label")
    with refused("cannot be read as a workbook"):
        table(name="t.xlsx")


def test_roboflow_tables():
    names = [f"{n // 3}_jpg.rf.{n:032x}.jpg" for n in range(6)]
    lines = [f"{name}, {n // 3}, {1 - n // 3}" for n, name in enumerate(names)]
    write("train/_classes.csv", "filename, Benign, Melanoma", *lines)
    write("valid/_classes.csv", "filename, benign, Unlabeled", "a.jpg, 1, 0", "b.jpg, 0, 0")
    touch("train/{}", names), touch("valid/{}.jpg", "ab"), touch("test/{}.jpg", "a")
    with refused("holds images but no _classes.csv"):
        read("folders")
    write("test/_classes.csv", "filename, Benign, Melanoma", "a.jpg, 0, 1")
    with refused("line 3 of valid/_classes.csv"):
        read("folders")
    write("valid/_classes.csv", "filename, benign, Unlabeled", "a.jpg, 1, 0", "b.jpg, 0, 1")
    data = read("folders", "where: {unlabeled: 0}")
    assert counts(data, "split") == {"train": 6, "validation": 1, "test": 1} and not metadata(data)
    assert counts(data) == {"Benign": 4, "Melanoma": 4} and sorted(counts(data, "group").values()) == [2, 3, 3]
    assert counts(read("folders", path="data/train"), "split") == {"": 6}


def test_roboflow_folders():
    for label in ("a", "b"):
        touch(f"train/{label}/{{}}", [f"{n // 2}_jpg.rf.{n:032x}.jpg" for n in range(4)])
    assert list(counts(read("folders"), "group").values()) == [2] * 4


MILK = dict(zip(LAYOUTS["milk10k"].classes, [303, 2522, 44, 544, 52, 50, 9, 450, 746, 473, 47], strict=True))
REAL = {
    "isic2019": (COUNTS["ISIC_2019_Training_GroundTruth"], "ISIC_2019_Training_GroundTruth", "image", []),
    "isic2020": (
        {"benign": 32542, "malignant": 584},
        "ISIC_2020_Training_GroundTruth_v2",
        "image_name",
        ["patient_id", "lesion_id"],
    ),
    "milk10k": (
        {name: 2 * count for name, count in MILK.items()},
        "MILK10k_Training_Metadata",
        "isic_id",
        ["lesion_id"],
    ),
    "pad-ufes-20": (
        {"BCC": 845, "ACK": 730, "NEV": 244, "SEK": 235, "SCC": 192, "MEL": 52},
        "PAD-UFES-20_metadata",
        "img_id",
        ["patient_id"],
    ),
}


@pytest.mark.parametrize("format", REAL)
def test_real_label_files(shared, format):
    published, name, image, ids = REAL[format]
    shutil.copytree(shared / "labels", "data")
    truth = pd.read_csv(f"data/{name}.csv", index_col=image)
    touch("{}" if format == "pad-ufes-20" else "{}.jpg", truth.index[:1])
    data = read(format)
    assert counts(data) == published
    splits = complete_splits(data.rows.assign(recorded=""), missing_splits(data.rows, settings(format)), 0)
    sides = splits.set_index("image")["split"]
    assert sides.nunique() == 3 and all(sides.groupby(truth[column]).nunique().max() == 1 for column in ids)
    if format == "isic2020":
        pairs = pd.read_csv("data/ISIC_2020_Training_Duplicates.csv")
        assert sides[pairs["image_name_1"]].tolist() == sides[pairs["image_name_2"]].tolist()
    if format == "pad-ufes-20":  # no blank in a column that is stacked on by default
        assert "sex" not in metadata(data) and (data.rows[["metadata:age", "metadata:site"]] != "").all(axis=None)

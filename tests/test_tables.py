import re
from collections import Counter

import pytest

from bench import Refused
from bench.data.formats import read_manifest
from bench.data.labels import read_labels
from bench.data.tables import read_table
from bench.study import DataSettings
from tests.helpers import picture, save

CLEAN = (
    "image,label,split,group,age\nimg/007.png,NA,train,p1,40\nimg/010.png,no,train,p2,\nimg/1e3.png,Nævus,test,,55\n"
)
RIGHT = [
    ["007.png", "NA", "train", "P1", "40"],
    ["010.png", "no", "train", "P2", ""],
    ["1e3.png", "Nævus", "test", "", "55"],
]


@pytest.fixture
def read(tmp_path):
    for seed, name in enumerate(["007", "010", "1e3"]):
        save(picture(seed), tmp_path / "img" / f"{name}.png")

    def read(text, **settings):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        rows = read_manifest(DataSettings(format="table", path=str(tmp_path / "t.csv"), **settings), 0).rows
        rows["file"] = [str(source).removeprefix(f"{tmp_path}/img/") for source in rows["source"]]
        return rows[["file", "label", "split", "group", "metadata:age"]].to_numpy().tolist()

    return read


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "case": CLEAN.replace("image,label,split", "Image ID,LABEL,Split")
    .replace("train", "Training")
    .replace(".png", ".PNG"),
    "spaces": CLEAN.replace(",", " ,\xa0").replace("\n", " \n"),
    "empty rows": "\n,,,,\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Lesions, 2024 export\nby the clinic\n\n" + CLEAN,
    "quotes": "\n".join(", ".join(f'"{cell}" ' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "windows paths": CLEAN.replace("img/", ".\\img\\"),
    "another machine": CLEAN.replace("img/", "C:\\Users\\me\\img\\"),
    "bare ids": CLEAN.replace("img/", "").replace(".png", ""),
    "floats": CLEAN.replace("40", "40.0").replace("test,,", "test,unknown,"),
    "number formats": CLEAN.replace("40", "4.0e+01").replace("55", '"55,0"').replace("p2,", "p2,#DIV/0!"),
    "invisible": CLEAN.replace("NA", "NA\0").replace("no", "\x1b[32mno\x1b[0m\u200b"),
    "joined twice": CLEAN + CLEAN,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_means_the_same(read, name):
    assert read(VARIANTS[name]) == RIGHT


def test_mapped_columns(read):
    text = CLEAN.replace("image,label,split,group", "Foto,Befund,Teil,Fall")
    assert read(text, columns={"image": "foto", "label": "befund", "split": "teil", "group": "fall"}) == RIGHT


def test_one_hot_columns_with_decimal_commas(read):
    rows = read("image;MEL;NV;age\n007;1,0;0,0;40\n010;FALSE;TRUE;1\n1e3;0;1;55\n")
    assert [row[1] for row in rows] == ["MEL", "NV", "NV"]


def test_spellings_of_a_class_are_one_class(read):
    assert {row[1] for row in read("image,label,age\n007,melanoma,1\n010,Melanoma ,1\n1e3,melanoma,1\n")} == {
        "melanoma"
    }


def test_lesions_and_patients_both_tie_images_together(read):
    rows = read("image,label,patient_id,lesion_id,age\n007,a,p1,l1,1\n010,b,,l1,1\n1e3,a,p1,l2,1\n")
    assert len({row[3] for row in rows}) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "line 4: the encoding is not UTF-8"),
        (CLEAN.replace("no,", ","), 'line 3: "img/010.png, , train, p2, " has no label'),
        (CLEAN.replace("no,train", "no,tset"), "line 3"),
        (CLEAN.replace("NA", "a, b"), "line 2: 6 values under 5 columns"),
        (CLEAN.replace("NA", '"NA'), "line 2: a quote is not closed"),
        (CLEAN.replace(",age", ",Label"), 'two columns called "Label"'),
        (CLEAN.replace("image", "Foto"), "columns: {image: Foto}"),
        (CLEAN.replace("label", "Befund"), "cannot tell which of the columns"),
        (CLEAN.replace("label", "class").replace("age\n", "diagnosis\n"), "columns class, diagnosis"),
        (CLEAN + "img/007.png,no,train,p1,40\n", 'line 5: "img/007.png, no, train, p1, 40" gives its image a second'),
        ("image,MEL,NV\n007,1,1\n010,0,1\n", 'line 2: "007, 1, 1" must have exactly one 1'),
        ("image,label\n", "has a header but no rows"),
        ("", "has no header"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, message):
    with pytest.raises(Refused, match=re.escape(message)):
        read(text)


HAM = {"MEL": 1113, "NV": 6705, "BCC": 514, "AKIEC": 327, "BKL": 1099, "DF": 115, "VASC": 142}
COUNTS = {
    "HAM10000_metadata": {name.lower(): count for name, count in HAM.items()},
    "ISBI2016_ISIC_Part3_Training_GroundTruth": {"benign": 727, "malignant": 173},
    "ISBI2016_ISIC_Part3_Test_GroundTruth": {"0": 304, "1": 75},
    "ISIC2018_Task3_Training_GroundTruth": HAM,
    "ISIC2018_Task3_Validation_GroundTruth": dict(zip(HAM, [21, 123, 15, 8, 22, 1, 3], strict=True)),
    "ISIC2018_Task3_Test_GroundTruth": dict(zip(HAM, [171, 909, 93, 43, 217, 44, 35], strict=True)),
    "ISIC_2019_Training_GroundTruth": {
        "MEL": 4522,
        "NV": 12875,
        "BCC": 3323,
        "AK": 867,
        "BKL": 2624,
        "DF": 239,
        "VASC": 253,
        "SCC": 628,
    },
    "ISIC_2020_Training_GroundTruth_v2": {"benign": 32542, "malignant": 584},
}


@pytest.mark.parametrize("name", COUNTS)
def test_official_label_files(shared, name):
    assert Counter(read_labels(read_table(shared / "labels" / f"{name}.csv"))[0]["label"]) == COUNTS[name]


@pytest.mark.parametrize("name", ["ISIC2018_Task3_Training_LesionGroupings", "ISIC_2020_Training_Duplicates"])
def test_official_files_without_labels_are_refused(shared, name):
    with pytest.raises(Refused):
        read_labels(read_table(shared / "labels" / f"{name}.csv"))

"""The official data sets: where they are, their checksums and their licences."""

from dataclasses import dataclass

from bench.errors import Refused, suggestion

_ISIC = "https://isic-archive.s3.amazonaws.com/challenges"
_ZENODO = "https://zenodo.org/records/10519652/files"
_MENDELEY = "https://data.mendeley.com/public-files/datasets/zr7vgbcyr2/files"
_HAM10000 = "CC BY-NC 4.0 (no commercial use). Credit Tschandl, Rosendahl and Kittler (HAM10000)"
_DERMAMNIST = {
    28: "0744692d530f8e62ec473284d019b0c7",
    64: "b70a2f5635c6199aeaa28c31d7202e1f",
    128: "2defd784463fa5243564e855ed717de1",
    224: "8974907d8e169bef5f5b96bc506ae45d",
}


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None = None
    rows: int | None = None
    """For a label file with no checksum on record."""
    saved_as: str = ""
    """Where the address does not end in the file's name."""

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2].partition("?")[0]


@dataclass(frozen=True)
class PublicDataset:
    licence: str
    downloads: tuple[Download, ...]
    usage: str = "format: {name}\n  path: {folder}"
    """The lines of a study file that use it."""


def _isic(year: int | str, name: str, checksum: str | None = None, rows: int | None = None) -> Download:
    return Download(f"{_ISIC}/{year}/{name}", checksum, rows)


def _pad(name: str, file_id: str, sha256: str) -> Download:
    return Download(f"{_MENDELEY}/{file_id}/file_downloaded", f"sha256:{sha256}", saved_as=name)


PUBLIC_DATASETS = {
    "isic2016": PublicDataset(
        "the terms at challenge.isic-archive.com/data. Credit the ISIC Archive's contributors",
        (
            _isic(
                2016,
                "ISBI2016_ISIC_Part3_Training_GroundTruth.csv",
                "sha256:0ffadd63b7cec650cddfbe5df54d1d3167453fe6004c2bbf05824184b0c4d405",
            ),
            _isic(2016, "ISBI2016_ISIC_Part3_Test_GroundTruth.csv", rows=379),
            _isic(
                2016,
                "ISBI2016_ISIC_Part3_Training_Data.zip",
                "sha256:d78bd1de08511b514e58784c91fd2d8dab24e407cafd023a7debbceb9155ffb2",
            ),
            _isic(2016, "ISBI2016_ISIC_Part3_Test_Data.zip"),
        ),
    ),
    "isic2017": PublicDataset(
        "CC0. Credit the ISIC Archive's contributors",
        (
            _isic(2017, "ISIC-2017_Training_Part3_GroundTruth.csv", "md5:0cb4add57c65c22ca1a1cb469ad1f0c5"),
            _isic(2017, "ISIC-2017_Validation_Part3_GroundTruth.csv", "md5:8d4826a76adcd8fb928ca52a23ebae4c"),
            _isic(2017, "ISIC-2017_Test_v2_Part3_GroundTruth.csv", "md5:9e957b72a0c4f9e0d924889fd03b36ed"),
            _isic(2017, "ISIC-2017_Validation_Data.zip", "md5:8d6419d942112f709894c0d82f6c9038"),
            _isic(2017, "ISIC-2017_Test_v2_Data.zip", "md5:5f6a0b5e1f2972bd1f5ea02680489f09"),
            _isic(2017, "ISIC-2017_Training_Data.zip", "md5:a14a7e622c67a358797ae59abb8a0b0c"),
        ),
    ),
    "isic2018": PublicDataset(
        _HAM10000 + " and the ISIC Archive's contributors",
        (
            # From here on the training labels come last: without them the data is refused, so half a fetch is not used.
            _isic(2018, "ISIC2018_Task3_Training_LesionGroupings.csv", rows=10015),
            _isic(2018, "ISIC2018_Task3_Validation_GroundTruth.zip"),
            _isic(
                2018,
                "ISIC2018_Task3_Test_GroundTruth.zip",
                "sha256:461561de4d490b9f44bd6f2efd87046cd91ac7ee430ef8e97443c7c33b2912ce",
            ),
            _isic(
                2018,
                "ISIC2018_Task3_Validation_Input.zip",
                "sha256:a6517ff488d7ac46c799bfe39718ec9ea6bdab78283c6d75e468b511b1d469a8",
            ),
            _isic(
                2018,
                "ISIC2018_Task3_Test_Input.zip",
                "sha256:aa90bd5308259bf5fdcc6048b09dd70416d527d1200e5148aef8ae94f8678b60",
            ),
            _isic(
                2018,
                "ISIC2018_Task3_Training_Input.zip",
                "sha256:4151b6de5e31eb21586732d2dc0df047737501d5f5333cb52b071ad704364cc0",
            ),
            _isic(2018, "ISIC2018_Task3_Training_GroundTruth.zip"),
        ),
    ),
    "isic2019": PublicDataset(
        _HAM10000 + " and the ISIC Archive's contributors",
        (
            _isic(2019, "ISIC_2019_Test_Metadata.csv", rows=8238),
            _isic(2019, "ISIC_2019_Test_GroundTruth.csv", rows=8238),
            _isic(2019, "ISIC_2019_Test_Input.zip"),
            _isic(2019, "ISIC_2019_Training_Metadata.csv", rows=25331),
            _isic(2019, "ISIC_2019_Training_Input.zip"),
            _isic(2019, "ISIC_2019_Training_GroundTruth.csv", rows=25331),
        ),
    ),
    "isic2020": PublicDataset(
        "CC BY-NC 4.0 (no commercial use). Credit the ISIC Archive's contributors",
        (
            _isic(2020, "ISIC_2020_Training_Duplicates.csv", rows=425),
            _isic(2020, "ISIC_2020_Training_JPEG.zip"),
            _isic(2020, "ISIC_2020_Training_GroundTruth_v2.csv", rows=33126),
        ),
    ),
    "isic2024": PublicDataset(
        "for each image, the one under copyright_license in the tables. Credit those under attribution",
        (
            _isic(2024, "ISIC_2024_Training_Supplement.csv", rows=401059),
            _isic(2024, "ISIC_2024_Training_Input.zip"),
            _isic(2024, "ISIC_2024_Training_GroundTruth.csv", rows=401059),
        ),
    ),
    "milk10k": PublicDataset(
        "CC BY-NC 4.0 (no commercial use). Credit the MILK study team (doi:10.34970/648456)",
        (
            _isic("milk10k", "MILK10k_Training_Metadata.csv", rows=10480),
            _isic("milk10k", "MILK10k_Training_Supplement.csv", rows=10480),
            _isic("milk10k", "MILK10k_Training_Input.zip"),
            _isic("milk10k", "MILK10k_Training_GroundTruth.csv", rows=5240),
        ),
    ),
    "pad-ufes-20": PublicDataset(
        "CC BY 4.0. Credit Pacheco et al. (doi:10.17632/zr7vgbcyr2.1)",
        (
            _pad(
                "imgs_part_1.zip",
                "1cc2f71f-20a2-412d-b746-a9b9bc20c966",
                "0ab44f60938bf57445e12f518a8878954cc734e6b0aec6d01194e2d26b4b2dca",
            ),
            _pad(
                "imgs_part_2.zip",
                "559a60ed-5504-475d-996c-6a8bc253b5e7",
                "e2d9a3cbd58e823f5ae33163c48643e7d1b54ae3f9e145f01f8e9f16a363a60b",
            ),
            _pad(
                "imgs_part_3.zip",
                "34dcdf8e-e5f1-4b35-aa0b-5135051ff852",
                "ecc4ef10143a43e1d01cb736773148607a78b530417eb76f2c38ad24bf5d0d2c",
            ),
            _pad(
                "metadata.csv",
                "fa850265-57da-48f0-ba3e-998b3e44b1f6",
                "14d145235cedb022548257acb0d84dcd949e2c916f65d2baa7c38ed5339e9527",
            ),
        ),
    ),
}


def public(dataset: str, size: int | None = None) -> PublicDataset:
    if dataset == "dermamnist":
        if (size := size or 28) not in _DERMAMNIST:
            raise Refused(f"DermaMNIST has no size {size}; choose from {', '.join(map(str, _DERMAMNIST))}")
        name = "dermamnist.npz" if size == 28 else f"dermamnist_{size}.npz"
        download = Download(f"{_ZENODO}/{name}?download=1", f"md5:{_DERMAMNIST[size]}")
        return PublicDataset(_HAM10000 + " and MedMNIST", (download,), "format: medmnist\n  path: {folder}/" + name)
    if dataset == "isic-archive":
        raise Refused("the ISIC Archive has its own tool: pip install isic-cli, and then run isic image download")
    if dataset not in PUBLIC_DATASETS:
        raise Refused(f'there is no data set "{dataset}"; {suggestion(dataset, [*PUBLIC_DATASETS, "dermamnist"])}')
    if size:
        raise Refused("only dermamnist has a size; leave it out")
    return PUBLIC_DATASETS[dataset]

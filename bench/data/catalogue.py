"""The official data sets: where they are, their checksums and their licences."""

from dataclasses import dataclass

from bench.errors import Refused, suggestion

_ISIC = "https://isic-archive.s3.amazonaws.com/challenges"
_ZENODO = "https://zenodo.org/records/10519652/files"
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

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2].partition("?")[0]


@dataclass(frozen=True)
class PublicDataset:
    licence: str
    usage: str
    """The lines of a study file that use it, with {} for its folder."""
    downloads: tuple[Download, ...]


def _isic(year: int, name: str, checksum: str | None = None, rows: int | None = None) -> Download:
    return Download(f"{_ISIC}/{year}/{name}", checksum, rows)


PUBLIC_DATASETS = {
    "isic2016": PublicDataset(
        "the terms at challenge.isic-archive.com/data. Credit the ISIC Archive's contributors",
        "extra_melanomas: {}",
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
        "format: isic2017\n  path: {}",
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
        "format: isic2018\n  path: {}",
        (
            # The training labels come last: without them the data is refused, so half a fetch is never used.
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
}


def public(dataset: str, size: int | None = None) -> PublicDataset:
    if dataset == "dermamnist":
        if (size := size or 28) not in _DERMAMNIST:
            raise Refused(f"DermaMNIST has no size {size}; choose from {', '.join(map(str, _DERMAMNIST))}")
        name = "dermamnist.npz" if size == 28 else f"dermamnist_{size}.npz"
        download = Download(f"{_ZENODO}/{name}?download=1", f"md5:{_DERMAMNIST[size]}")
        return PublicDataset(_HAM10000 + " and MedMNIST", f"format: medmnist\n  path: {{}}/{name}", (download,))
    if dataset not in PUBLIC_DATASETS:
        raise Refused(f'there is no data set "{dataset}"; {suggestion(dataset, [*PUBLIC_DATASETS, "dermamnist"])}')
    if size:
        raise Refused("only dermamnist has a size; leave it out")
    return PUBLIC_DATASETS[dataset]

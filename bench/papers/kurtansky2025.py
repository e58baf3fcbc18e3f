"""The organisers' account of ISIC 2024."""

from bench.papers.record import Paper, Publication

_SOURCE = Publication(
    citation="Kurtansky et al., npj Digital Medicine 8:708, Table 3",
    split="isic2024-test",
    metric="pauc",
    extra_data="not stated",
)
PAPER = Paper(
    _SOURCE,
    {
        "overall": [
            _SOURCE.row(name="ISIC 2024's best", value=17.26),
            _SOURCE.row(name="ISIC 2024, from images alone", value=14.2),
        ]
    },
)

"""Xie et al.'s result on ISIC 2017."""

from bench.papers.record import Paper, Publication

_SOURCE = Publication(
    citation="Xie et al. 2020, arXiv 1903.03313", split="isic2017-test", metric="auc", extra_data="lesion masks"
)
PAPER = Paper(_SOURCE, {"overall": [_SOURCE.row(name="Xie et al.", value=93.8)]})

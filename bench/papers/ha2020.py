"""Ha, Liu and Liu's result on ISIC 2020."""

from bench.papers.record import Paper, Publication

_SOURCE = Publication(
    citation="Ha, Liu and Liu, arXiv 2010.05351", split="isic2020-test", metric="auc", extra_data="external images"
)
PAPER = Paper(_SOURCE, {"overall": [_SOURCE.row(name="Ha, Liu and Liu", value=94.9)]})

"""Gessert et al.'s result on ISIC 2019."""

from bench.papers.record import Paper, Publication

_SOURCE = Publication(
    citation="Gessert et al., arXiv 1910.03910",
    split="isic2019-test",
    metric="balanced-accuracy",
    extra_data="external images",
)
PAPER = Paper(_SOURCE, {"overall": [_SOURCE.row(name="Gessert et al.", value=63.6)]})

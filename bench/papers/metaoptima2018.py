"""The winner of ISIC 2018, Task 3."""

from bench.papers.record import Paper, Publication

_SOURCE = Publication(
    citation="MetaOptima, ISIC 2018 Task 3",
    split="isic2018-test",
    metric="balanced-accuracy",
    extra_data="external images",
)
_WINNER = _SOURCE.row(name="MetaOptima (challenge winner), ten models averaged", value=88.5)
PAPER = Paper(_SOURCE, {"overall": [_WINNER]})

"""De Lima and Krohling's result on PAD-UFES-20."""

from bench.papers.record import Paper, Publication

_SOURCE = Publication(
    citation="de Lima and Krohling, arXiv 2205.15442",
    split="pad-ufes-20",
    metric="balanced-accuracy",
    extra_data="patients' metadata",
)
PAPER = Paper(_SOURCE, {"overall": [_SOURCE.row(name="de Lima and Krohling", value=80.0)]})

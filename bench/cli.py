"""The `bench` command. Exit status: 0 done, 1 some runs or images failed, 2 refused, 130 interrupted."""

import atexit
import gc
import io
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import bench
from bench.api.templates import templates
from bench.errors import Refused

app = typer.Typer(
    help="Benchmark skin-lesion classifiers: from a short study file to tracked runs and a report.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,  # rich would double the time that --help takes
)

StudyFile = Annotated[Path, typer.Argument(help="The study file.", show_default=False)]
StoredStudy = Annotated[str, typer.Argument(help="A study file or name.")]
ModelName = Annotated[str | None, typer.Option(help="A run or fusion, by its name in the report.")]
Device = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
Devices = Annotated[str, typer.Option(help="auto (every GPU), cpu, mps, or a list such as cuda:0,cuda:2.")]

DATASETS = "isic2016, isic2017, isic2018, isic2019, isic2020, isic2024, milk10k, pad-ufes-20, dermamnist"


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"lesionbench {bench.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    from bench.machine import collect_garbage_rarely

    collect_garbage_rarely()


@app.command()
def init(
    template: Annotated[str, typer.Argument(help=f"One of {', '.join(templates())}.")] = "demo",
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("study.yaml"),
) -> None:
    """Write a commented study file."""
    bench.init(template, output)


@app.command()
def plan(study: StudyFile, device: Devices = "auto") -> None:
    """Check a study and its data, and estimate time, memory and disk."""
    bench.plan(study, device)


@app.command()
def run(
    study: StudyFile,
    device: Devices = "auto",
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Train on a Ray cluster: HOST:PORT, auto, or local to start one."),
    ] = None,
) -> None:
    """Train what is missing, then write the report. Run it again to resume."""
    try:
        failed = bench.run(study, device, ray=ray).failed
    except KeyboardInterrupt:
        _leave(f"Stopped. Finished runs are kept; to resume: bench run {shlex.quote(str(study))}", 130)
    if failed:
        again = "Run it again to retry them; a search retries those that the machine failed."
        _leave(f"{len(failed)} of the runs failed, and the report gives the reasons. {again}", 1)


@app.command()
def status(
    study: Annotated[str | None, typer.Argument(help="A study file or name; by default, list them all.")] = None,
) -> None:
    """Show what is done, what would be trained and why, and the disk used."""
    bench.status(study)


@app.command()
def clean(
    study: Annotated[str | None, typer.Argument(help="A study file or name; by default all.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them. Without this, nothing is deleted.")] = False,
) -> None:
    """Show the room that unused weights and the cache take, and free it with --yes."""
    bench.clean(study, yes=yes)


@app.command()
def report(studies: Annotated[list[str], typer.Argument(help="Study files or names.", show_default=False)]) -> None:
    """Rebuild the report from MLflow. Studies on the same test images can share one."""
    bench.report(*studies)


@app.command()
def ui(
    study: Annotated[str | None, typer.Argument(help="A study file or name; by default the latest.")] = None,
    port: Annotated[int | None, typer.Option(help="By default the first free one from 5000.")] = None,
) -> None:
    """Start the MLflow UI on loopback, and print the link to a study's runs."""
    bench.ui(study, port)


@app.command()
def fetch(
    dataset: Annotated[str, typer.Argument(help=f"One of {DATASETS}.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default data/DATASET.")] = None,
    size: Annotated[int | None, typer.Option(help="For dermamnist: 28 (the default), 64, 128 or 224.")] = None,
) -> None:
    """Download and verify an official data set."""
    bench.fetch(dataset, output, size)


@app.command()
def score(
    truth: Annotated[str, typer.Argument(help="A table of labels, a source, or the file of a study that ran.")],
    predictions: Annotated[Path, typer.Argument(help="The predictions, with or without a header.")],
    split: Annotated[str | None, typer.Option(help="One of a source's splits, or of a study's sets.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score anyone's predictions, with intervals."""
    from bench.text import to_json

    scores = bench.score(truth, predictions, split=split, quiet=json)
    if json:
        sys.stdout.write(to_json(scores))


@app.command()
def predict(
    study: Annotated[str, typer.Argument(help="A study file or name, or an exported MLflow model.")],
    images: Annotated[list[str], typer.Argument(help="Image files, folders, sources or external sets' names.")],
    model: ModelName = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write a CSV.")] = None,
    device: Device = "auto",
) -> None:
    """A decision and probabilities for new images, by default from the study's headline model."""
    table = bench.predict(study, *images, model=model, output=output, device=device)
    if unread := int(table.isna().any(axis=1).sum()):
        _leave(f"{unread} of the {len(table)} files could not be read, and have no probabilities.", 1)


@app.command()
def explain(
    study: StoredStudy,
    images: Annotated[list[str] | None, typer.Argument(help="By default each class's most confident errors.")] = None,
    model: ModelName = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default explanation.html.")] = None,
) -> None:
    """Write a page with each picture, its heat map and its probabilities."""
    bench.explain(study, *images or [], model=model, output=output)


@app.command()
def export(
    study: StoredStudy,
    format: Annotated[str, typer.Option(help="mlflow, onnx, litert, web or isic.")] = "onnx",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file or, for mlflow and web, the folder.")
    ] = None,
    model: ModelName = None,
) -> None:
    """Write a model for MLflow, ONNX, LiteRT or a web app, or its test predictions as an ISIC submission."""
    bench.export(study, format, output, model=model)


def main() -> None:
    for command in app.registered_commands:  # or the list of commands would cut these sentences off
        command.short_help = command.callback.__doc__
    atexit.register(_skip_final_collection)
    # Slurm and Docker stop a job with SIGTERM; it gets the same clean exit as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not stop a study
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="bench")
    except Refused as refusal:
        _leave(f"Error: {refusal}", 2)
    except OSError as error:
        if not error.errno:
            raise
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
        _leave(f"Error: {cause}. Finished runs are kept.", 2)


def _skip_final_collection() -> None:
    """Freeing every imported object at exit takes seconds.

    Extension modules such as Triton's then print what was not freed as leaks, so their stream is closed first.
    """
    gc.freeze()
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _leave(message: str, status: int) -> NoReturn:
    from bench.api.terminal import Terminal

    Terminal(stderr=True).say(message, "yellow" if status == 130 else "red")
    sys.exit(status)

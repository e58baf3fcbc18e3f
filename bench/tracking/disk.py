"""The room that a study's files take, and the deletion of weights that it no longer uses."""

import contextlib
from collections.abc import Container, Iterable
from typing import NamedTuple

from bench.tracking import layout
from bench.tracking.artifacts import local_folder
from bench.tracking.reader import Reader
from bench.tracking.records import RunRecord
from bench.tracking.writer import Writer


class StoredFile(NamedTuple):
    run: RunRecord
    name: str
    size: int
    identity: object
    """Equal for hard links to one file, as a run that was copied to another study has."""
    links: int = 1


def stored_files(reader: Reader) -> list[StoredFile]:
    files = []
    for run in reader.records():
        if not (folder := local_folder(run.artifact_uri)):
            listed = reader.client.list_artifacts(run.id)
            files += [StoredFile(run, each.path, each.file_size or 0, (run.id, each.path)) for each in listed]
            continue
        with contextlib.suppress(FileNotFoundError):
            for path in folder.iterdir():
                facts = path.lstat()
                files.append(StoredFile(run, path.name, facts.st_size, (facts.st_dev, facts.st_ino), facts.st_nlink))
    return files


def unused_weights(reader: Reader, files: Iterable[StoredFile], keys: Container[str]) -> list[StoredFile]:
    """All but those of the finished runs with these training keys."""
    used = {run.run_id for key, run in reader.runs().items() if key in keys and run.has_weights}
    weights = [file for file in files if file.name == layout.WEIGHTS and file.run.kind == layout.TRAINING]
    return [file for file in weights if file.run.id not in used]


def freed_by(files: Iterable[StoredFile]) -> int:
    """A file's room is freed only with its last link."""
    links: dict[object, list[StoredFile]] = {}
    for file in files:
        links.setdefault(file.identity, []).append(file)
    return sum(same[0].size for same in links.values() if len(same) >= same[0].links)


def delete_weights(writer: Writer, run: RunRecord) -> None:
    """The run is marked first, so that nothing counts on weights that are gone."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    writer.log(run.id, tags={layout.CLEANED: "true"})
    get_artifact_repository(run.artifact_uri, tracking_uri=writer.location.uri).delete_artifacts(layout.WEIGHTS)

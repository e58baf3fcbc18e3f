"""Optuna's journal. It is rebuilt from MLflow at each start, so a torn line or a widened grid never matters."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.storages.journal._file import BaseJournalFileLock


class _AlreadyLocked(BaseJournalFileLock):
    """The study's lock makes this process the only writer."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def new_study(journal: Path | None, name: str, objectives: Mapping[str, Any], **options: Any) -> optuna.Study:
    """`objectives` gives each metric's direction. With no journal, the study is in memory."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = None
    if journal:
        journal.unlink(missing_ok=True)
        storage = JournalStorage(JournalFileBackend(str(journal), _AlreadyLocked()))
    study = optuna.create_study(storage=storage, study_name=name, directions=list(objectives.values()), **options)
    study.set_user_attr("objective", ", ".join(objectives))
    return study


def labels(values: Sequence[Any]) -> list[Any]:
    """Optuna's choices are scalars."""
    return [str(list(value)) if isinstance(value, list | tuple) else value for value in values]

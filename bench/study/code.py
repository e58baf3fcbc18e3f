"""Users' code, written FILE.py:NAME. It runs only from bytes that were read with a study file that the user named."""

import ast
import importlib.util
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, NamedTuple

from pydantic import AfterValidator, ValidationInfo

from bench.errors import Refused, first_line, suggestion
from bench.study.fields import as_choice, locate
from bench.text import content_digest

type Sources = Mapping[str, bytes]
"""The bytes of each file, by its path."""

_MODULE_PREFIX = "_lesionbench_user_"


class Code(NamedTuple):
    file: str
    name: str

    @classmethod
    def parse(cls, value: object) -> "Code | None":
        found = re.fullmatch(r"(.+\.py)\s*:\s*(\w+)", value) if isinstance(value, str) else None
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def label(self) -> str:
        return f"{PurePath(self.file).name}:{self.name}"

    def source(self, sources: Sources) -> bytes:
        if self.file not in sources:
            raise Refused(
                f"{self.label} is needed, and code runs only from a study file that you name; "
                f"give that file and not the study's name, and check that {self.file} is there"
            )
        return sources[self.file]

    def identity(self, sources: Sources) -> str:
        """Equal wherever the file lies, and different after any edit of it."""
        return f"{self.name} of {content_digest(self.source(sources))}"

    def load(self, sources: Sources) -> Callable[..., Any]:
        """The file is run afresh, so that nothing which it counts or keeps passes from one run to the next."""
        module = _module(self.file, self.source(sources))
        if not callable(found := getattr(module, self.name, None)):
            own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            raise Refused(f'{self.file} has no function "{self.name}"; {suggestion(self.name, own)}')
        return found


def or_code(choices: Collection[str] | None = None) -> AfterValidator:
    """For a setting that takes one of `choices`, any text if there are none, or FILE.py:NAME."""

    def validate(text: str, info: ValidationInfo) -> str:
        if code := Code.parse(text):
            return str(code._replace(file=locate(code.file, info)))
        if re.search(r"\.py\b|^\w+:\w+$", text):
            raise ValueError(f'is "{text}"; write your own code as FILE.py:NAME, such as mine.py:my_function')
        if choices is not None and (text := as_choice(text)) not in choices:
            raise ValueError(f'is "{text}"; {suggestion(text, choices)}, or give your own as FILE.py:NAME')
        return text

    return AfterValidator(validate)


def describe_fault(error: BaseException) -> str | None:
    """The user's own line and what went wrong there, if the error passed through their code."""
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
    ]
    if not frames:
        return None
    code, line = frames[-1]
    text = linecache.getline(code.co_filename, line).strip()
    return (
        f"{PurePath(code.co_filename).name}, line {line}: {type(error).__name__}: {first_line(error)[:300]}\n  {text}"
    )


def _module(file: str, source: bytes) -> ModuleType:
    module = ModuleType(_MODULE_PREFIX + content_digest(source))
    module.__file__, sys.modules[module.__name__] = file, module  # dataclasses look a class's module up
    # A worker on another machine has no such file to quote from.
    linecache.cache[file] = len(source), None, source.decode(errors="replace").splitlines(keepends=True), file
    try:
        tree = ast.parse(source, file)
    except SyntaxError as error:
        raise Refused(
            f"{PurePath(file).name}, line {error.lineno}: {error.msg}\n  {(error.text or '').strip()}"
        ) from None
    _refuse_own_imports(file, tree)
    try:
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise Refused(describe_fault(error) or f"{file}: {first_line(error)}") from None
    _refuse_own_imports(file, tree)  # it may have extended sys.path
    return module


def _refuse_own_imports(file: str, tree: ast.Module) -> None:
    """An edit to another file of the project would go unnoticed, and stale runs would be reused."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]:
                if _is_in_project(name.split(".")[0], Path(file).parent):
                    raise Refused(
                        f"{PurePath(file).name}, line {node.lineno} imports {name}, which is a file of your project. "
                        "Only the named file is tracked and sent to workers, so move that code into it"
                    )


def _is_in_project(name: str, folder: Path) -> bool:
    if not name or name == "bench" or name in sys.stdlib_module_names:
        return False
    if not (spec := importlib.util.find_spec(name)):
        return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), "/"))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return not is_installed and any(map(place.is_relative_to, (folder, Path.cwd())))

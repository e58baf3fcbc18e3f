"""`bench init`"""

import shlex
from pathlib import Path

from bench.errors import Refused, suggestion

_PACKAGE = Path(__file__).parents[1]


def templates() -> dict[str, Path]:
    """A wheel carries `studies/` inside the package; a checkout has it beside."""
    folder = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "studies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def init(template: str = "demo", output: str | Path = "study.yaml", *, quiet: bool = False) -> Path:
    """Copy the shipped study `template`, such as "folders" or "mahbod2020", to `output`, and return that path.

    `quiet` prints nothing. Raises `Refused` if the template is unknown, or the file exists or cannot be written.

    >>> study = bench.init("demo", "demo.yaml")
    >>> bench.run(study)
    """
    from bench.api.terminal import Terminal  # `--help` lists the templates, and need not wait for it

    known, path = templates(), Path(output).expanduser()
    if template not in known:
        raise Refused(f'there is no template "{template}"; {suggestion(template, known)}')
    code = known[template].with_suffix(".py")
    if code.exists() and path.with_name(code.name).exists():
        raise Refused(f"{path.with_name(code.name)} exists already; write the study into another folder with --output")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(known[template].read_bytes())
        if code.exists():
            path.with_name(code.name).write_bytes(code.read_bytes())
    except OSError as error:
        if path.exists():
            raise Refused(f"{path} exists already; name another file with --output") from None
        raise Refused(f"{path} cannot be written: {error.strerror}") from None
    typed = shlex.quote(str(path))
    Terminal(quiet).say(f"Wrote {path}. Check it with `bench plan {typed}`, and run it with `bench run {typed}`.")
    return path

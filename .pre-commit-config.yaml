# `make hooks` installs this. The tools and their settings are those of `make lint`, so the two cannot disagree.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        files: \.py$|^pyproject\.toml$
        pass_filenames: false

# Finds what a new release of Python or of a library breaks, before a user does.
name: Newest versions

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # Ray and ONNX have no build for 3.15 yet, so their newest releases are tested on 3.14.
        python: ["3.15", "3.14"]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - run: make test PYTHON=python PINS=
        env:
          PYTEST_ADDOPTS: ${{ matrix.python == '3.15' && '--ignore=tests/test_export.py' || '' }}

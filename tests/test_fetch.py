import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import bench
from bench.data import catalogue
from bench.data.catalogue import Download, PublicDataset
from bench.data.formats import read_manifest
from bench.study import DataSettings
from tests import test_public_formats as public
from tests.helpers import dataset
from tests.test_formats import write_isic2017


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append(name)
        body = self.server.files.get(name, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if name in self.server.cut else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Offer files as isic2017, from loopback."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.cut = [], set()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def serve(files, checksums=True, rows=None):
        server.files = dict(files)
        downloads = tuple(
            Download(
                f"http://127.0.0.1:{server.server_port}/{name}",
                f"md5:{hashlib.md5(body).hexdigest()}" if checksums else None,
                rows,
            )
            for name, body in files.items()
        )
        monkeypatch.setitem(catalogue.PUBLIC_DATASETS, "isic2017", PublicDataset("CC0", downloads))
        return server

    yield serve
    server.shutdown()


def zipped(entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in entries.items():
            archive.writestr(name, body)
    return buffer.getvalue()


@pytest.fixture
def official(tmp_path):
    root, files = write_isic2017(tmp_path / "origin"), {}
    for download in catalogue.PUBLIC_DATASETS["isic2017"].downloads:
        path = root / download.name.removesuffix(".zip")
        files[download.name] = (
            path.read_bytes()
            if path.is_file()
            else zipped({f"{path.name}/{f.name}": f.read_bytes() for f in path.iterdir()})
        )
    return files


def test_a_fetch_gives_data_that_a_study_reads(tmp_path, official, serve, capsys):
    server = serve(official)
    folder = bench.fetch("isic2017", tmp_path / "data")
    assert len(dataset("isic2017", folder).rows) == 18
    said = capsys.readouterr().out
    assert "Licence: CC0" in said and "format: isic2017\n  path: " in said
    bench.fetch("isic2017", folder)
    assert server.requests == list(official) and not list(folder.glob("*.zip"))


@pytest.mark.parametrize("name", ["isic2019", "isic2020", "isic2024", "milk10k", "pad-ufes-20"])
def test_each_data_set_is_fetched_as_its_format_reads_it(tmp_path, monkeypatch, serve, name):
    monkeypatch.chdir(tmp_path)
    getattr(public, "write_pad" if name == "pad-ufes-20" else f"write_{name}")()
    root, known, server, downloads = tmp_path / "data", catalogue.PUBLIC_DATASETS[name], serve({}), []
    for number, download in enumerate(known.downloads):
        path = root / download.name.removesuffix(".zip").replace("ISIC_2020_Training_JPEG", "train")
        if path.exists():
            entries = {str(file.relative_to(root)): file.read_bytes() for file in path.rglob("*.*")}
            server.files[str(number)] = body = zipped(entries) if entries else path.read_bytes()
            url, rows = f"http://127.0.0.1:{server.server_port}/{number}", download.rows and body.count(b"\n") - 1
            downloads.append(Download(url, rows=rows, saved_as=download.name))
    monkeypatch.setitem(catalogue.PUBLIC_DATASETS, name, replace(known, downloads=tuple(downloads)))
    folders = root, bench.fetch(name, "fetched")
    given, fetched = (read_manifest(DataSettings(format=name, path=str(folder)), 0).rows for folder in folders)
    assert len(given) == 12 and given.drop(columns="source").equals(fetched.drop(columns="source"))


@pytest.mark.parametrize("checksums", [True, False])
def test_an_interrupted_download_is_never_taken_for_whole(tmp_path, official, serve, checksums):
    server = serve(official, checksums)
    server.cut = {"ISIC-2017_Test_v2_Data.zip"}
    with pytest.raises(bench.Refused, match="cannot download"):
        bench.fetch("isic2017", tmp_path / "data")
    assert not list((tmp_path / "data").glob("*Test_v2_Data*"))
    with pytest.raises(bench.Refused, match="bench fetch isic2017"):
        dataset("isic2017", tmp_path / "data")
    server.cut, server.requests = set(), []
    assert len(dataset("isic2017", bench.fetch("isic2017", tmp_path / "data")).rows) == 18
    assert server.requests == list(official)[-2:]


def test_a_wrong_or_missing_file_is_not_kept(tmp_path, serve):
    server = serve({"a.csv": b"right"})
    for body, message in ((b"wrong", "does not match its checksum"), (b"", "404")):
        server.files["a.csv"] = body
        with pytest.raises(bench.Refused, match=message):
            bench.fetch("isic2017", tmp_path)
    serve({"a.csv": b"ISIC_1,0\nISIC_2,"}, checksums=False, rows=2)
    with pytest.raises(bench.Refused, match="1 of its 2 rows"):
        bench.fetch("isic2017", tmp_path)
    assert not list(tmp_path.rglob("a.csv"))


@pytest.mark.parametrize(
    "body",
    [zipped({"../out.txt": "x"}), zipped({"a/out.txt": bytes(2**27)}), b"<html>"],
    ids=["escape", "bomb", "page"],
)
def test_unsafe_archives_are_refused(tmp_path, serve, body):
    serve({"a.zip": body}, checksums=False)
    with pytest.raises(bench.Refused, match="not a sound zip"):
        bench.fetch("isic2017", tmp_path / "data")
    assert not list(tmp_path.rglob("out.txt")) and not list(tmp_path.rglob("a.zip"))


def test_an_unknown_data_set_is_refused():
    with pytest.raises(bench.Refused, match='did you mean "isic2018"'):
        catalogue.public("isic_2018")

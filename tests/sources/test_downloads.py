"""Downloads from a loopback server, and archives that must be refused."""

import hashlib
import http.server
import io
import socket
import tarfile
import threading
import time
import zipfile
from types import SimpleNamespace

import pytest
import requests

from cagl_bench import UserError
from cagl_bench.sources.download import Source
from cagl_bench.sources.files import list_files
from cagl_bench.sources.transfer import _session


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"pixels" * 1000)
    return file.getvalue()


ARCHIVE = zipped("a/b.txt")
MD5 = hashlib.md5(ARCHIVE).hexdigest()
BODIES = {"/good": ARCHIVE, "/cut": ARCHIVE, "/other": zipped("c.txt"), "/page": b"<!DOCTYPE html><p>Sign in"}
QUOTA = b"<!DOCTYPE html><html><head><title>Google Drive - Quota exceeded</title>"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.served.append(self.path)
        self.send_response(200 if self.path in BODIES else 404)
        self.send_header("Content-Length", str(len(BODIES.get(self.path, b""))))
        self.end_headers()

    def resumable(self):
        """Each of `replies` is a status, a page, or the byte at which to break off. Then all goes well."""
        reply, body = self.server.replies.pop(0) if self.server.replies else {}, self.server.body
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        asked = self.headers.get("Range", "bytes=0-") if self.headers.get("If-Range", tag) == tag else "bytes=0-"
        start = 0 if "page" in reply else int(asked[6:-1])
        self.server.ranges.append(start)
        body = reply.get("page", body)
        self.send_response(reply.get("status", 416 if start == len(body) else 206 if start else 200))
        for name, value in (("ETag", tag), ("Retry-After", 7), ("Content-Length", len(body) - start)):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[start : reply.get("end")])

    def do_GET(self):
        if self.path == "/resumable":
            return self.resumable()
        self.do_HEAD()
        self.wfile.write(BODIES.get(self.path, b"")[: 3000 if self.path == "/cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # The dead mirror is a port that is held, so nobody else has it, but never listened on.
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        server.served, server.replies, server.ranges, server.waits = [], [], [], []
        server.body = ARCHIVE
        monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=server.waits.append, time=time.time))
        server.url = lambda name: (
            f"http://127.0.0.1:{(dead if name == 'dead' else server.socket).getsockname()[1]}/{name}"
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("md5", [MD5, None])
@pytest.mark.parametrize("first", ["dead", "missing", "cut", "page"])
def test_a_bad_mirror_gives_way_to_the_next(server, tmp_path, first, md5):
    source = Source("set/data.zip", [server.url(first), server.url("good")], md5)
    assert source.get(tmp_path).read_bytes() == ARCHIVE
    server.served.clear()
    assert source.get(tmp_path) == tmp_path / "set/data.zip" and server.served == []


@pytest.mark.parametrize(
    ("mirror", "md5", "cause"),
    [("dead", MD5, "refused"), ("missing", MD5, "404"), ("other", MD5, "wrong checksum"), ("cut", None, "cut file")]
    + [("page", None, "web page")],
)
def test_a_failure_says_what_was_tried_and_where_the_file_goes(server, tmp_path, mirror, md5, cause):
    with pytest.raises(UserError, match=cause) as failure:
        Source("set/data.zip", [server.url(mirror)], md5).get(tmp_path)
    assert server.url(mirror) in str(failure.value) and str(tmp_path / "set/data.zip") in str(failure.value)
    assert [path for path in (tmp_path / "set").iterdir() if not path.name.startswith(".")] == []


def test_one_request_fetches_a_file_and_sha256_checks_it(server, tmp_path):
    source = Source("data.zip", [server.url("other"), server.url("good")], sha256=hashlib.sha256(ARCHIVE).hexdigest())
    assert source.get(tmp_path).read_bytes() == ARCHIVE and server.served == ["/other", "/good"]
    source.verify(tmp_path / "data.zip")
    (tmp_path / "data.zip").write_bytes(BODIES["/other"])
    with pytest.raises(UserError, match="data.zip is corrupt.*SHA-256"):
        source.verify(tmp_path / "data.zip")


def test_a_cut_file_of_any_kind_is_not_kept(server, tmp_path):
    with pytest.raises(UserError, match="cut file of 3,000 bytes"):
        Source("0.png", [server.url("cut")]).get(tmp_path)
    assert Source("0.png", [server.url("good")]).get(tmp_path).read_bytes() == ARCHIVE


def test_a_busy_server_is_waited_for_and_breaks_lose_nothing(server, tmp_path):
    server.replies = [{"status": 503}, {"end": 1000}, {"status": 429}, *({"end": k * 1000} for k in range(2, 6))]
    assert Source("data.zip", [server.url("resumable")], MD5).get(tmp_path).read_bytes() == ARCHIVE
    assert server.ranges == [0, 0, 1000, 1000, 2000, 3000, 4000, 5000] and server.waits == [7, 7]
    assert not list(tmp_path.glob("*.part*"))


@pytest.mark.parametrize(
    ("meanwhile", "ranges"), [("nothing", [4000]), ("new file", [0]), ("damage", [4000, 0]), ("whole", [len(ARCHIVE)])]
)
def test_the_next_command_goes_on_after_drives_quota_page(server, tmp_path, meanwhile, ranges):
    source = Source("data.zip", [server.url("resumable")], None if meanwhile == "new file" else MD5)
    server.replies = [{"end": 4000}, {"page": QUOTA}]
    with pytest.raises(UserError, match="Google Drive's download quota; try again in a day"):
        source.get(tmp_path)
    (partial,) = tmp_path.glob("*.part")
    partial.write_bytes({"damage": bytes(4000), "whole": ARCHIVE}.get(meanwhile, partial.read_bytes()))
    server.ranges, server.body = [], BODIES["/other"] if meanwhile == "new file" else ARCHIVE
    assert source.get(tmp_path).read_bytes() == server.body and server.ranges == ranges


def test_https_never_gives_way_to_http(server, tmp_path):
    secure = server.url("good").replace("http:", "https:")
    with pytest.raises(UserError, match="SSL"):
        Source("data.zip", [secure]).get(tmp_path)
    assert server.served == []
    with pytest.raises(requests.exceptions.InvalidSchema):  # as a redirect would ask
        _session(secure).get_adapter(server.url("good"))


def test_an_address_may_be_a_file(tmp_path):
    (tmp_path / "shared.zip").write_bytes(ARCHIVE)
    assert Source("data.zip", [(tmp_path / "shared.zip").as_uri()], MD5).get(tmp_path).read_bytes() == ARCHIVE


def test_a_link_to_a_disk_that_is_not_mounted_stays(server, tmp_path):
    (tmp_path / "data.zip").symlink_to(tmp_path / "disk/data.zip")
    with pytest.raises(UserError, match="link to .*disk"):
        Source("data.zip", [server.url("good")]).get(tmp_path)
    assert (tmp_path / "data.zip").is_symlink()


def test_a_copy_that_the_user_has_is_not_downloaded(server, tmp_path):
    (tmp_path / "unpacked").mkdir()
    (tmp_path / "unpacked/0.png").touch()
    assert Source("data.zip", [server.url("good")], MD5, ["unpacked"]).get(tmp_path) == tmp_path / "unpacked"
    assert server.served == []


def test_the_folder_of_a_failed_download_is_no_copy_where_case_is_ignored(server, tmp_path):
    (tmp_path / "SET").symlink_to("set")
    with pytest.raises(UserError, match="404"):
        Source("set/data.zip", [server.url("missing")], alternatives=["SET"]).get(tmp_path)
    (tmp_path / "set/empty").mkdir()
    (tmp_path / "set/.DS_Store").touch()
    assert Source("set/data.zip", [server.url("good")], alternatives=["SET"]).get(tmp_path).read_bytes() == ARCHIVE


def test_a_data_folder_that_cannot_be_written(server, tmp_path):
    (tmp_path / "set").touch()
    with pytest.raises(UserError, match="by hand.*--data_dir"):
        Source("set/data.zip", [server.url("good")]).get(tmp_path)


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_an_archive_that_would_unpack_outside_its_folder_is_refused(tmp_path, kind):
    archive = tmp_path / "archive"
    if kind == "zip":
        archive.write_bytes(zipped("../outside"))
    else:
        member = tarfile.TarInfo("../outside" if kind == "tar" else "link")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
        with tarfile.open(archive, "w") as tar:
            tar.addfile(member)
    with pytest.raises(UserError, match="outside its folder"):
        list_files(archive)


def tarred(path, *members):
    with tarfile.open(path, "w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, target, int(kind == tarfile.REGTYPE)
            tar.addfile(member, io.BytesIO(b"x"))
    return path


def test_links_within_a_tar_file_are_followed(tmp_path):
    members = [("b", tarfile.SYMTYPE, "a"), ("a/0", tarfile.REGTYPE, ""), ("c/0", tarfile.LNKTYPE, "a/0")]
    files = list_files(tarred(tmp_path / "data.tar", *members))
    assert {file.name: file.read() for file in files} == {"a/0": b"x", "b/0": b"x", "c/0": b"x"}


@pytest.mark.parametrize("way", ["through a link", "hard link", "two links"])
def test_no_link_of_a_tar_file_reaches_outside(tmp_path, way):
    (tmp_path / "mine").write_text("kept")
    members = {
        "through a link": [("a", tarfile.SYMTYPE, str(tmp_path)), ("a/mine", tarfile.REGTYPE, "")],
        "hard link": [("a", tarfile.LNKTYPE, str(tmp_path / "mine")), ("a", tarfile.REGTYPE, "")],
        "two links": [("a", tarfile.SYMTYPE, "b/.."), ("b", tarfile.SYMTYPE, ".")],
    }[way]
    with pytest.raises(UserError, match="data.tar"):
        list_files(tarred(tmp_path / "data.tar", *members))
    assert (tmp_path / "mine").read_text() == "kept"


@pytest.mark.parametrize("content", [ARCHIVE[:3000], BODIES["/page"]], ids=["cut", "page"])
def test_a_damaged_archive_on_disk_is_named(tmp_path, content):
    (tmp_path / "data.zip").write_bytes(content)
    with pytest.raises(UserError, match="data.zip.*get it again"):
        list_files(tmp_path / "data.zip")


def test_a_glyph_is_checked_and_the_message_names_the_folder_to_copy(server, tmp_path, monkeypatch):
    from cagl_datasets.rendering import synthetic

    monkeypatch.setattr(synthetic, "AUTHORS", server.url("authors"))
    monkeypatch.setitem(BODIES, "/authors/mnist/data/font/0.png", b"another picture")
    with pytest.raises(UserError, match="wrong checksum.*Copy the folder mnist/data/font .*synthetic.font by hand"):
        synthetic.authors_objects(tmp_path, "digit_font.zip", "mnist/data/font", 1, ".png")
    assert not list(tmp_path.rglob("*.png"))

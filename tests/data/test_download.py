"""The downloader, against a server on loopback."""

import hashlib
import http.server
import threading

import pytest

import gnnjax
from gnnjax.data._named import download, load, planetoid

BODY = b"0123456789" * 1000
NAMES = ["data/one", "data/two"]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault, body = self.server.fault, self.server.read(self.path)
        fault = "cut" if fault == "cut once" and len(self.server.requests) == 1 else fault
        self.send_response(404 if fault == "missing" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"cut": body[:100], "corrupt": body[::-1]}.get(fault, body))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)  # between retries
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.requests, server.read = None, [], lambda path: BODY
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def source(server, monkeypatch):
    hashes = {f"toy/{name}": hashlib.sha256(BODY).hexdigest() for name in NAMES}
    monkeypatch.setattr(download, "_read_known_hashes", lambda: hashes)
    monkeypatch.delenv("GNNJAX_DATA", raising=False)
    return download.Source("toy", server.url)


def contents(source):
    return [path.read_bytes() for path in download.fetch(source, NAMES)]


def test_files_are_downloaded_once_and_again_if_damaged(server, source):
    assert contents(source) == contents(source) == [BODY, BODY]
    assert server.requests == ["/data/one", "/data/two"]
    download.fetch(source, NAMES)[1].write_bytes(b"damaged")
    assert contents(source) == [BODY, BODY]
    assert server.requests[2:] == ["/data/two"]


def test_a_dropped_connection_is_tried_again(server, source):
    server.fault = "cut once"
    assert contents(source) == [BODY, BODY]


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "cut off"), ("corrupt", "corrupt"), ("missing", "answered 404")]
)
def test_a_bad_reply_is_named_and_leaves_nothing(server, source, tmp_path, fault, cause):
    server.fault = fault
    with pytest.raises(OSError, match=f"could not download data/one: .*{cause}"):
        contents(source)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    server.fault = None
    assert contents(source) == [BODY, BODY]


def test_with_no_network_it_says_what_to_put_where(server, source, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match="connection failed") as caught:
        contents(source)
    for part in ("data/one, data/two", server.url, str(tmp_path / "cache" / "toy"), "GNNJAX_DATA"):
        assert part in str(caught.value)


def test_the_users_folder_is_read_first_and_never_changed(server, source, tmp_path, monkeypatch):
    own = tmp_path / "own/toy/data/one"
    own.parent.mkdir(parents=True)
    own.write_bytes(BODY)
    monkeypatch.setenv("GNNJAX_DATA", str(tmp_path / "own"))
    assert download.fetch(source, NAMES)[0] == own
    assert server.requests == ["/data/two"]

    own.write_bytes(b"edited")
    with pytest.raises(ValueError, match="one is not the upstream file"):
        contents(source)
    assert own.read_bytes() == b"edited"


def test_cora_loads_from_a_mirror(server, real_data, monkeypatch):
    mirror = real_data("planetoid")
    server.read = lambda path: (mirror / path.lstrip("/")).read_bytes()
    monkeypatch.delenv("GNNJAX_DATA")
    monkeypatch.setattr(planetoid, "SOURCE", download.Source("planetoid", server.url))
    assert gnnjax.data.load("cora").graph.nodes.shape == (2708, 1433)
    assert len(server.requests) == 7


def test_mutag_loads_from_a_mirror(server, real_data, monkeypatch):
    mirror = real_data("tu")
    server.read = lambda path: (mirror / path.lstrip("/")).read_bytes()
    monkeypatch.delenv("GNNJAX_DATA")
    monkeypatch.setattr(load, "_TU_SOURCE", download.Source("tu", server.url))
    assert len(gnnjax.data.load("mutag").labels) == 188
    assert server.requests == ["/data/MUTAG.zip"]

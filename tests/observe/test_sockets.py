"""Sends on real sockets on loopback, by no client library."""

import datetime
import socket
import ssl
import tempfile
import threading
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from nb_durable.errors import DurableStop, Problem

GET = b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 2\r\n\r\nhi"
PAY = "async def pay():\n    _, w = await asyncio.open_connection(*address); w.write(b'pay'); w.close()\n"
LIBRARY = """
import threading
def beat(link):
    thread = threading.Thread(target=link.sendall, args=[b"alive"])
    thread.start()
    thread.join()
"""
DRIVER = """
paramstyle = "qmark"
def connect(link):
    link.sendall(b"hello")
    return Cursor(link)
class Cursor:
    def __init__(self, link): self.link = link
    def execute(self, sql): self.link.sendall(sql.encode())
    def fetchone(self): pass
    def load(self): self.link.sendall(b"rows")
"""


def drain(link, context):
    with suppress(OSError), context.wrap_socket(link, server_side=True) if context else link as opened:
        while opened.recv(1 << 16):
            pass


@pytest.fixture
def serve(notebook):
    """Starts a server that reads all that it is sent, and gives the notebook its `address`."""
    servers = []

    def accept(server, context):
        with suppress(OSError):
            while True:
                threading.Thread(target=drain, args=[server.accept()[0], context], daemon=True).start()

    def start(context=None):
        servers.append(server := socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=accept, args=[server, context], daemon=True).start()
        notebook.names.update(address=server.getsockname(), GET=GET, POST=POST)
        notebook.plain("import asyncio, concurrent.futures, os, socket, ssl, threading")
        return f"127.0.0.1:{server.getsockname()[1]}"

    yield start
    for server in servers:
        server.shutdown(socket.SHUT_RDWR)
        server.close()


@pytest.fixture
def peer(notebook, serve):
    """A plain cell has connected `link` to it."""
    name = serve()
    notebook.plain("link = socket.create_connection(address)")
    yield name
    notebook.names["link"].close()


def marks_of(notebook, *pieces):
    notebook.names["pieces"] = pieces
    return notebook.step("for piece in pieces: link.sendall(piece)").marks


@pytest.mark.parametrize(
    "code",
    [
        "link.send(b'pay')",
        "link.sendall(memoryview(b'pay'))",
        "link.sendmsg(iter([b'p', b'ay']))",
        "with link.makefile('wb') as file: file.write(b'pay')",
        "os.write(link.fileno(), b'pay')",
        "with open('order', 'rb') as file: link.sendfile(file)",
        "with socket.socket(type=socket.SOCK_DGRAM) as udp: udp.sendto(b'pay', address)",
        f"{PAY}asyncio.run(pay())",
        "with concurrent.futures.ThreadPoolExecutor() as pool: pool.submit(link.sendall, b'pay')",
        "thread = threading.Thread(target=link.sendall, args=[b'pay']); thread.start(); thread.join()",
    ],
)
def test_a_send_in_no_known_protocol_is_marked(notebook, peer, code):
    notebook.write({"order": "pay"})
    assert notebook.step(code).marks == [f"sent data to {peer}"]


def test_a_send_through_uvloop_is_marked(notebook, peer):
    pytest.importorskip("uvloop")
    assert notebook.step(f"import uvloop\n{PAY}uvloop.run(pay())").marks == ["sent data to a socket"]


def test_a_driver_is_judged_by_its_sql_only_where_that_is_seen(notebook, peer, monkeypatch):
    notebook.write({"site-packages/ledger.py": DRIVER})
    monkeypatch.syspath_prepend(notebook.root / "site-packages")
    notebook.plain("import ledger")
    assert notebook.step("cursor = ledger.connect(link); cursor.execute('select 1')").marks == []
    assert notebook.step("cursor.load()").marks == [f"sent data to {peer}"]


def test_a_send_on_a_unix_socket_is_marked(notebook):
    with tempfile.TemporaryDirectory() as folder, socket.create_server(f"{folder}/s", family=socket.AF_UNIX):
        code = f"import socket\nwith socket.socket(socket.AF_UNIX) as s: s.connect('{folder}/s'); s.send(b'pay')"
        assert notebook.step(code).marks == [f"sent data to {folder}/s"]


@pytest.mark.parametrize("data", [b"pay", POST])
def test_nothing_leaves_while_the_mark_cannot_be_stored(notebook, data):
    def refuse(what):
        raise DurableStop(Problem.MAY_REPEAT_WRITES, what)

    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as notebook.names["link"]:
            for _ in range(2):
                with pytest.raises(DurableStop):
                    notebook.step(f"link.send({data!r})", on_mark=refuse)
        with server.accept()[0] as far_end:
            assert far_end.recv(9) == b""


def test_a_socket_pair_is_not_marked(notebook):
    assert notebook.step("import socket\na, b = socket.socketpair()\nwith a, b: a.send(b'wake')").marks == []


def test_a_librarys_background_thread_is_not_marked(notebook, peer):
    exec(LIBRARY, library := {"__name__": "library", "__file__": "/site-packages/library.py"})
    notebook.names["beat"] = library["beat"]
    assert notebook.step("beat(link)").marks == []


def test_a_write_behind_a_read_on_one_connection_is_marked(notebook, peer):
    assert marks_of(notebook, GET + GET) == []
    assert marks_of(notebook, GET + POST[:20], POST[20:]) == ["sent POST to shop"]
    assert marks_of(notebook, GET) == []


def test_a_chunked_query_is_not_marked(notebook, peer):
    head = b"POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert marks_of(notebook, head, b'9\r\n{"query":\r\n', b'6\r\n"{a}"}\r\n', b"0\r\n\r\n", GET) == []


def test_a_request_that_the_socket_takes_in_pieces_is_judged_once(notebook, peer):
    seen = notebook.step(
        "link.settimeout(9); link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)\n"
        "rest = memoryview(b'POST /_search HTTP/1.1\\r\\nContent-Length: 3000000\\r\\n\\r\\n' + bytes(3000000) + GET)\n"
        "sends = 0\n"
        "while rest: rest = rest[link.send(rest):]; sends += 1"
    )
    assert notebook.names["sends"] > 1 and seen.marks == []


def test_what_follows_an_upgrade_is_marked(notebook, peer):
    assert marks_of(notebook, GET, b"\x81\x83maskpay") == [f"sent data to {peer}"]


def test_a_request_through_a_socks_proxy_is_judged_as_any_other(notebook, peer):
    assert marks_of(notebook, b"\5\2\0\2", b"\1\1a\1b", b"\5\1\0\3\4shop\0P", GET) == []
    assert marks_of(notebook, POST) == ["sent POST to shop"]


def test_mail_is_marked_but_not_the_login(notebook, peer):
    assert marks_of(notebook, b"ehlo me\r\n", b"AUTH PLAIN AGEAYg==\r\n") == []
    assert marks_of(notebook, b"mail FROM:<me>\r\n") == ["sent mail"]


def test_an_upload_by_ftp_is_marked_but_not_a_download(notebook, peer):
    assert marks_of(notebook, b"USER anonymous\r\n", b"PASV\r\n", b"RETR a\r\n") == []
    assert marks_of(notebook, b"STOR a\r\n") == [f"changed files on {peer}"]


@pytest.mark.parametrize(("path", "marks"), [("/_search", []), ("/orders", ["sent POST to shop"])])
def test_http2_is_judged_as_http1_is(notebook, peer, path, marks):
    client = pytest.importorskip("h2.connection").H2Connection()
    client.initiate_connection()
    client.send_headers(1, [(":method", "POST"), (":scheme", "http"), (":authority", "shop"), (":path", path)])
    client.send_data(1, b"{}", end_stream=True)
    assert marks_of(notebook, client.data_to_send()) == marks


@pytest.fixture
def tls(notebook, serve, tmp_path):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=shop")
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "server.pem").write_bytes(private + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    serve(context)
    notebook.names["context"] = ssl.create_default_context(cafile=path)


@pytest.mark.parametrize(
    "code",
    [
        "with context.wrap_socket(socket.create_connection(address), server_hostname='shop') as s: s.sendall(data)",
        "async def send():\n"
        "    _, writer = await asyncio.open_connection(*address, ssl=context, server_hostname='shop')\n"
        "    writer.write(data); writer.transport.abort()\n"
        "asyncio.run(send())",
    ],
)
@pytest.mark.parametrize(("data", "marks"), [(GET, []), (POST, ["sent POST to shop"]), (b"pay", ["sent data to shop"])])
def test_what_goes_by_tls_is_judged_before_it_is_encrypted(notebook, tls, code, data, marks):
    assert notebook.step(f"data = {data!r}\n{code}").marks == marks


def test_what_pyopenssl_encrypts_is_judged_too(notebook, tls):
    pytest.importorskip("OpenSSL")
    seen = notebook.step(
        "from OpenSSL import SSL\n"
        "with socket.create_connection(address) as link:\n"
        "    secure = SSL.Connection(SSL.Context(SSL.TLS_CLIENT_METHOD), link); secure.set_connect_state()\n"
        "    secure.send(GET); secure.sendall(POST)"
    )
    assert seen.marks == ["sent POST to shop"]


@pytest.mark.parametrize(
    ("opening", "sending"),
    [
        ("import _socket; bare = _socket.socket(); bare.connect(address)", "bare.sendall(b'pay'); bare.close()"),
        ("import _socket; bare = _socket.socket(type=socket.SOCK_DGRAM)", "bare.sendto(b'pay', address); bare.close()"),
        ("bare = socket.create_connection(address).detach()", "os.write(bare, b'pay'); os.close(bare)"),
        ("from multiprocessing.connection import Client; bare = Client(address)", "bare.send('pay'); bare.close()"),
    ],
)
def test_a_send_that_goes_round_the_socket_module_is_marked(notebook, peer, opening, sending):
    notebook.plain(opening)
    assert notebook.step(sending).marks == [f"sent data to {peer}"]


def test_a_send_to_the_notebooks_own_processes_is_not_marked(notebook):
    notebook.plain("import multiprocessing; here, there = multiprocessing.Pipe()")
    assert not notebook.step("here.send(1)\nwith multiprocessing.Manager() as manager: manager.list().append(1)").marks

"""A loopback stand-in for production, and turns to make requests in."""

import os
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from pytest_setshift.core.memory import Memory
from pytest_setshift.core.turn import Turn, TurnControl, running
from pytest_setshift.domain.interception import guard
from pytest_setshift.engine.budget import Account, Budget, Limits
from pytest_setshift.experiments.shift.setting import ShiftSetting


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.received.append(self.path)
        target = self.path.partition("?to=")[2]
        self.send_response(302 if target else 200)
        self.send_header("Location", target)
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"real")

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def _serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # A refused client hangs up.
        server.received = []
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if tls else 'http'}://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def production():
    with _serving() as server:
        yield server


@pytest.fixture
def other():
    with _serving() as server:
        yield server


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    authority = trustme.CA()
    authority.file = str(tmp_path_factory.mktemp("tls") / "authority.pem")
    authority.cert_pem.write_to_path(authority.file)
    return authority


@pytest.fixture
def secure(authority):
    """A server that speaks TLS, with the context that trusts it as `trust`."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with _serving(tls) as server:
        server.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(server.trust)
        yield server


@pytest.fixture(autouse=True)
def _direct(monkeypatch, authority):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    # Each new client would load all of the system's certificates, which is most of a test's time.
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    monkeypatch.setattr(guard, "_interrupted", ())  # ports are used again


@pytest.fixture
def turn_of():
    @contextmanager
    def turn_of(domain, working="A"):
        """A running turn's control, with the calls made so far as `calls`."""
        environment = ShiftSetting(domain, None, None).environment(0, 0)
        environment.enter(f"{working}-1")
        control = TurnControl(
            prompt=environment.begin_turn(),
            environment=environment,
            memory=Memory({}),
            model=None,
            options={},
            seed=0,
            meter=Account(Budget(Limits(), None), scripted=False),
        )
        control.calls = environment._calls
        try:
            with running(Turn(control)):
                yield control
        finally:
            control.revoke()

    return turn_of

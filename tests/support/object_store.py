"""A real S3 server, SeaweedFS, on loopback, behind a relay that a test can cut."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading
import time

ACCESS_KEY, SECRET_KEY, BUCKET = "nb-durable-tests", "only-good-on-loopback", "runs"
_PORTS = ("master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc")


def weed():
    return shutil.which("weed")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def environment(port):
    """Without an endpoint and credentials, an S3 client would look for a cloud's."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
    }


@contextlib.contextmanager
def seaweed(folder):
    """Yields the S3 port, once BUCKET can be written."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = (*_PORTS, "s3.port.grpc", "s3.port")
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed(), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-master.electionTimeout=1s", "-volume.max=32"]
    command += ["-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-s3", "-s3.ip.bind=127.0.0.1", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=environment(ports["s3.port"])["AWS_ENDPOINT_URL"],
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=Config(retries={"total_max_attempts": 1}),
    )
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket=BUCKET)
            with contextlib.suppress(BotoCoreError, ClientError):
                client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(1 << 16))
                break
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.2)
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


class Relay:
    def __init__(self, target):
        self._target, self._sockets, self._down = target, [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def outage(self):
        self._down = True
        self._hang_up(self._sockets)
        try:
            yield
        finally:
            self._down = False

    def close(self):
        self._hang_up([self._listener, *self._sockets])

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._down:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
        self._hang_up([source, sink])

    @staticmethod
    def _hang_up(sockets):
        for each in list(sockets):
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

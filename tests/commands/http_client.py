"""Starts `rowmill serve` on loopback, and talks to it."""

import http.client
import json
import re
from contextlib import closing, contextmanager

from support import start

TOKEN = "0123456789abcdef0123"


class Client:
    def __init__(self, port, tls=None):
        self.port, self.tls = port, tls
        self.link = (
            http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=tls)
            if tls
            else http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        )

    def send(self, path, body=None, method=None, **headers):
        if isinstance(body, dict):
            body = json.dumps(body, indent=1)
        self.link.request(method or ("GET" if body is None else "POST"), path, body, headers)
        reply = self.link.getresponse()
        return reply.status, reply.read().decode()

    def answer(self, path, body, **headers):
        status, text = self.send(path, body, **headers)
        assert status == 200, text
        return json.loads(text)

    def predict(self, rows):
        return self.answer("/v1/predict", {"rows": rows})

    def metric(self, name):
        with closing(fresh := Client(self.port, self.tls)):
            text = fresh.send("/metrics")[1]
        return float(re.search(f"\nrowmill_{re.escape(name)} (.*)", text)[1])

    def close(self):
        self.link.close()


@contextmanager
def serving(model, *flags, tls=None, **options):
    """Yields a client, which has the process as `server` and its first line as `greeting`."""
    server = start("serve", model, "--listen", "127.0.0.1:0", *flags, **options)
    try:
        greeting = server.stderr.readline()
        with closing(Client(int(greeting.rsplit(":", 1)[1]), tls)) as client:
            client.server, client.greeting = server, greeting
            yield client
        server.terminate()
        assert server.wait(60) == 0
    finally:
        server.kill()
        server.communicate()


def private(path, text):
    path.touch(0o600)
    path.write_text(text)
    return path

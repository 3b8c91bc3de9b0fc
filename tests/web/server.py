"""A real `queued serve`, and callers with tokens."""

import json
import os
import sys
from contextlib import ExitStack

import httpx
from prometheus_client.parser import text_string_to_metric_families

import queued
from queued.store.admin import tokens
from tests.support.app import Daemon


class Server(ExitStack):
    def __init__(self, dsn, *options):
        super().__init__()
        command = [sys.executable, "-m", "queued", "serve", "--bind", "127.0.0.1:0", *options]
        self.dsn = dsn
        self.process = Daemon(command, env={**os.environ, "QUEUED_DSN": dsn})
        self.callback(self.process.kill)
        self.url = self.process.wait_for("web.ready")["url"]
        self.anyone = self.caller(None)

    def token(self, name, role="application", handlers=None, **limits):
        with queued.Client(self.dsn) as client:
            return client.session.perform(
                tokens.create(name, tokens.Role(role), handlers, **limits)
            )

    def caller(self, token):
        return self.enter_context(
            httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=30,
                limits=httpx.Limits(),
                trust_env=False,
                verify=False,  # there is no TLS here, and loading certificates is slow
            )
        )

    def as_(self, name, role="application", handlers=None, **limits):
        return self.caller(self.token(name, role, handlers, **limits))

    def follow(self, caller, job_id):
        """The jobs of an event stream, which is open when this returns."""
        response = self.enter_context(caller.stream("GET", f"/api/jobs/{job_id}/events"))
        assert response.headers["content-type"].startswith("text/event-stream")
        return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def scrape(caller):
    families = text_string_to_metric_families(caller.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def enqueue(caller, name="work", **fields):
    response = caller.post("/api/jobs", json={"name": name, **fields})
    assert response.status_code == 202, response.text
    return response.json()["id"]

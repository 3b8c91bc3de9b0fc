"""A local HTTP API with a quota over a sliding window. It records every call."""

import threading
import time
from bisect import bisect_right
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import ceil


class MockApi(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, quota, window_s):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._quota, self._window_s = quota, window_s
        self._lock = threading.Lock()
        self._retry_after_s = None
        self.times, self.paths = [], []  # of the calls that it has served
        self.over_quota = []
        self.asked_to_wait_at = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def refuse_one_call(self, retry_after_s):
        """Only one, so that the other callers have to learn of it from the queue."""
        self._retry_after_s = retry_after_s

    def admit(self, path):
        """Returns None, or the seconds for Retry-After."""
        with self._lock:
            now = time.monotonic()
            if self._retry_after_s and not self.asked_to_wait_at:
                self.asked_to_wait_at = now
                return self._retry_after_s
            if len(self.times) - bisect_right(self.times, now - self._window_s) >= self._quota:
                self.over_quota.append(now - self.times[-self._quota])
                return ceil(self._window_s)
            self.times.append(now)
            self.paths.append(path)
            return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        retry_after_s = self.server.admit(self.path)
        self.send_response(429 if retry_after_s else 204)
        if retry_after_s:
            self.send_header("Retry-After", str(retry_after_s))
        self.end_headers()

    def log_message(self, *_):
        pass

import atexit
import os

from tests.web.server import Server

server = Server(os.environ["QUEUED_DSN"])
atexit.register(server.close)
os.environ |= {"QUEUE_URL": server.url, "QUEUE_TOKEN": server.token("archive"), "no_proxy": "*"}

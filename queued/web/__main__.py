"""The server that `queued dev` starts: `python -m queued.web SOCKET_FD SCHEMA PARENT_PID`."""

import os
import signal
import socket
import sys

from queued import logs
from queued.config.locate import find_database
from queued.system import processes
from queued.web.server import run
from queued.web.services import ServerOptions

descriptor, schema, parent = sys.argv[1:]
processes.adopt_orphans(on_parent_death=signal.SIGTERM)
if os.getppid() == int(parent):
    logs.configure("error", for_people=sys.stdout.isatty())
    run(find_database(None, None, schema), socket.socket(fileno=int(descriptor)), ServerOptions())

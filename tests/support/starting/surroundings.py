"""Reports the bytes of what its process was started with, as a handler or as a program."""

import json
import os
import sys


def report(payload=None):
    return {
        "city": os.environb[b"CITY"].decode(),
        "street": os.environb[b"STREET"].decode(),
        "folder": os.path.basename(os.getcwdb()).decode(),
    }


if __name__ == "__main__":
    own = {
        "argument": os.fsencode(sys.argv[1]).decode(),
        "tenant": os.environb[b"QUEUED_TENANT"].decode(),
    }
    os.write(3, json.dumps({"success": True, "data": report() | own}).encode())

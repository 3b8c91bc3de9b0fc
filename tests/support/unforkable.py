"""An import that makes everything that forked workers would share wrongly."""

import mmap
import multiprocessing
import select
import sqlite3
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

processes = ProcessPoolExecutor(2)
lock = multiprocessing.Lock()
memory = mmap.mmap(-1, 4096)
poller = select.epoll()
database = sqlite3.connect("cache.db")
database.execute("create table if not exists cache (key)")
folder = tempfile.TemporaryDirectory()
threads = ThreadPoolExecutor(1, thread_name_prefix="warm")
threads.submit(int).result()


def square(payload):
    return processes.submit(pow, payload, 2).result()

import psutil


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def children(daemon, module):
    """The daemon's processes that run `queued.worker.main` or `queued.system.warden`."""
    found = []
    for child in psutil.Process(daemon.pid).children():
        try:
            if module in child.cmdline():
                found.append(child.pid)
        except psutil.NoSuchProcess:
            continue
    return found


def workers(daemon):
    return children(daemon, "queued.worker.main")

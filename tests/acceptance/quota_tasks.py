"""Three tasks that call one API, which has one quota for them all."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import queued

_opener = build_opener(ProxyHandler({}))


def _call(url: str) -> None:
    try:
        _opener.open(url, timeout=30).close()
    except HTTPError as error:
        if error.code != 429:
            raise
        raise queued.Wait(delay=f"{error.headers['Retry-After']}s", pause=True) from None


@queued.task(limit="api")
def read(api: str, number: int) -> None:
    _call(f"{api}/read/{number}")


@queued.task(limit="api")
def write(api: str, number: int) -> None:
    _call(f"{api}/write/{number}")


@queued.task(limit="api", queue="side")
def search(api: str, number: int) -> None:
    _call(f"{api}/search/{number}")

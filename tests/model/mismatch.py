"""How a run says that the queue and the model disagree."""


class Mismatch(AssertionError):
    """The queue and the model disagree."""


def expect(what, actual, expected):
    if actual != expected:
        raise Mismatch(f"{what}: the queue has {actual}, and the manual says {expected}.")

import time

PATIENCE_S = 30


def eventually(condition, what="the condition", *, story=lambda: "", timeout=PATIENCE_S):
    """The one way that tests wait. Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what}.\n{story()}")
        time.sleep(0.01)
    return value

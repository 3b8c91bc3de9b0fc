"""A handler whose import waits at the gate `imports`."""

import handlers

handlers.pass_gate("imports")
work = handlers.work

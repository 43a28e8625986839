"""How every command ends when the input is at fault: one message, no traceback."""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Callable
from typing import Any

from ecgclip_core.allocator import collect_rarely
from ecgclip_core.errors import InputError
from ecgclip_core.redaction import redacted

BAD_INPUT = 2


def reporting_errors(app: Callable[[], Any]) -> None:
    collect_rarely()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up as after Ctrl-C
    try:
        app()
    except Exception as error:
        if type(error).__name__ == "ValidationError":  # pydantic's, from settings made in a study file
            from ecgclip_core.settings import explained

            message = explained(error)  # type: ignore[arg-type]
        elif isinstance(error, InputError | OSError):
            message = str(error)
        else:
            raise
        print(f"Error: {redacted(message)}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # or Python spends half a second at exit collecting what is about to vanish

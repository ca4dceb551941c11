"""The `tflc` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would only run once the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command_line(sys.argv)


if __name__ == "__main__":
    sys.exit(main())

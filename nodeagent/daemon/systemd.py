"""The sd_notify protocol."""

import os
import socket
from contextlib import suppress


class Systemd:
    """Tells systemd how the daemon is doing, if systemd started it."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for us.
        self.address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = int(os.environ.pop("WATCHDOG_USEC", 0))
        is_ours = int(os.environ.pop("WATCHDOG_PID", os.getpid())) == os.getpid()
        self.ping_every = microseconds / 2e6 if microseconds and is_ours else float("inf")

    def notify(self, message: str) -> None:
        if self.address:
            address = "\0" + self.address[1:] if self.address[0] == "@" else self.address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)

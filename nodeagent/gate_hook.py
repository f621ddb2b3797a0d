"""HTCondor's prepare hook: gate_hook.py SOCKET, with the job's ad on standard input.

It asks the daemon whether anything that the job requires was lost after the job came to this node.
If so, it prints what sends the job back to the queue. Any failure lets the job start.

Every job waits for this program, so it runs by itself, and imports nothing that is slow to load.
"""

import _socket
import os
import sys
import time

MAX_REQUEST_BYTES = 8192
# The daemon acknowledges at once, and answers when its readings are done or have timed out.
ACKNOWLEDGE_WITHIN, ANSWER_WITHIN = 5, 120
# A slot that was claimed before a loss can be given a job a moment after it.
SECONDS_BEFORE_STARTER = 10
BACK_TO_IDLE = 300
NAME_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"


def required_names(job_ad: bytes) -> list[bytes]:
    """The words in Requirements, and in the job's own attributes that it refers to."""
    lines = (line.partition(b" = ") for line in job_ad.upper().split(b"\n"))
    expressions = {name: text for name, _, text in lines}
    to_spaces = bytes(byte if byte in NAME_BYTES else 32 for byte in range(256))
    names: dict[bytes, None] = {}
    unopened = [b"REQUIREMENTS"]
    while unopened:
        text = expressions.pop(unopened.pop(), b"")
        outside_strings = b" ".join(text.replace(b'\\"', b"").split(b'"')[::2])
        words = [word for word in outside_strings.translate(to_spaces).split() if word[0] > 57]
        names.update(dict.fromkeys(words))
        unopened += words
    return list(names)


def starters_age() -> float:
    """Seconds since the job came to this node, which may be long if its input is large."""
    pid = os.getppid()
    while pid > 1:
        with open(f"/proc/{pid}/stat", "rb") as file:
            name, _, rest = file.read().rpartition(b")")
        fields = rest.split()
        if name.endswith(b"(condor_starter"):
            started = int(fields[19]) / os.sysconf("SC_CLK_TCK")
            return time.clock_gettime(time.CLOCK_BOOTTIME) - started
        pid = int(fields[1])
    return 0


def ask(socket_path: str, names: list[bytes]) -> bytes:
    """The age of the latest loss and its reason as a ClassAd string; or nothing."""
    daemon = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    daemon.settimeout(ACKNOWLEDGE_WITHIN)
    daemon.connect(socket_path)
    daemon.send(b" ".join([b"", *names])[:MAX_REQUEST_BYTES] or b" ")
    daemon.recv(1)
    daemon.settimeout(ANSWER_WITHIN)
    return daemon.recv(4096)


def main(socket_path: str) -> None:
    age, _, reason = ask(socket_path, required_names(sys.stdin.buffer.read())).partition(b" ")
    if not reason:
        return
    try:
        on_the_node = starters_age()
    except OSError:  # /proc hides other users' processes
        on_the_node = 0
    if float(age) < on_the_node + SECONDS_BEFORE_STARTER:
        os.write(1, b"HookStatusCode = %d\nHookStatusMessage = %s\n" % (BACK_TO_IDLE, reason))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # sooner than tearing the interpreter down

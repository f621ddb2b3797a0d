"""Runs inside the virtual machine: takes commands from a serial port, one line of JSON each."""

import json
import subprocess
import threading

port = open("/dev/virtio-ports/commands", "r+b", buffering=0)  # noqa: SIM115
writing = threading.Lock()


def serve(request):
    done = subprocess.run(
        request["command"],
        env=request["env"],
        input=request["stdin"],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    send([request["id"], done.returncode, done.stdout, done.stderr])


def send(message):
    unsent = json.dumps(message).encode() + b"\n"
    with writing:
        while unsent:
            unsent = unsent[port.write(unsent) :]


send("ready")
for line in open(port.fileno(), "rb"):  # noqa: SIM115
    # A thread each, so that a command that hangs holds up no other.
    threading.Thread(target=serve, args=[json.loads(line)]).start()

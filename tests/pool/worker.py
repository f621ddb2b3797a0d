"""examples/worker.toml, and the services that it checks, on a test node."""

from tests.support import PROJECT, eventually


def fit_worker_example(pool):
    """Its text with this node's names. A container has no kernel log, nor a clock of its own.

    The unit sssd is started, and stands in for the proxy too.
    """
    text = (PROJECT / "config/examples/worker.toml").read_text()
    assert len(text.splitlines()) < 40
    for theirs, ours in {
        "[clock]\n": "",
        "[kernel_log]\n": "",
        "[uptime]": '[uptime]\nmin = "1s"',
        "20GB": "20MB",
        "/home": "/proc",
        "atlas001": "alice",
        "squid.example.org:3128": "127.0.0.1:3128",
        "/usr/lib64/nagios/plugins/check_load": "/bin/true",
    }.items():
        assert theirs in text
        text = text.replace(theirs, ours)
    proxy = "import socketserver as s\ns.TCPServer.allow_reuse_address = True\n"
    proxy += "s.TCPServer(('127.0.0.1', 3128), lambda c, *_: "
    proxy += "(c.recv(999), c.send(b'HTTP/1.0 200 OK\\r\\n\\r\\n'))).serve_forever()"
    pool.write("/opt/proxy.py", proxy)
    pool.sh("systemd-run -q --collect -u sssd python3 /opt/proxy.py")
    eventually(lambda: pool.run("curl -s 127.0.0.1:3128").returncode == 0)
    return text

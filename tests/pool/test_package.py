"""The life of the .deb on a node."""

from tests.pool.pool import INCLUDE, QUICK, build_package
from tests.support import eventually

CONFIG = "/etc/nodeagent/nodeagent.toml"


def test_install_reboot_upgrade_remove(spare, deb, tmp_path):
    node = spare
    node.boot()
    node.install(deb)
    node.expect("HAS_PYTHON3 && MEMLOCK_KB > 0")
    assert "nodeagent" in node.sh("ps -o user:20= --ppid $(systemctl show -P MainPID nodeagent)")
    node.sh(f"printf '[attributes]\\nRack = 1\\n' >> {CONFIG}")
    node.sh("nodeagent override Note=1 --for 1h --reason test")

    node.reboot()
    assert node.value("HAS_PYTHON3 && Rack == 1 && Note == 1") == "true"  # in the first ad
    node.await_confirmed()
    node.start_canary()

    reconfigs, history, pid = node.reconfigs(), node.state["history"], node.state["pid"]
    node.install(build_package("deb", tmp_path, release=2))
    node.await_confirmed()
    assert node.state["pid"] != pid
    assert (node.reconfigs(), node.state["history"]) == (reconfigs, history)
    eventually(lambda: node.run("systemctl is-active nodeagent-expire").returncode)

    node.sh("dpkg --remove nodeagent")
    node.expect("HAS_PYTHON3 =?= undefined && Rack =?= undefined && OSG_OS_NAME =?= undefined")
    assert node.run(f"ls -d {INCLUDE} /run/nodeagent /usr/share/nodeagent").stdout == ""
    assert "Rack" in node.sh(f"tail -n1 {CONFIG}")
    node.assert_canary_lives()


def test_installing_before_htcondor_and_htcondor_boots_with_a_broken_agent(spare, deb):
    node = spare
    node.boot()
    node.sh("dpkg --remove minicondor condor")
    node.write("/etc/nodeagent/conf.d/test.toml", QUICK)
    node.install(deb)
    assert "HTCondor is not installed" in node.sh("nodeagent status")
    node.sh("DEBIAN_FRONTEND=noninteractive dpkg -i /root/debs/*.deb; systemctl start condor")
    node.expect("HAS_PYTHON3", within=60)
    node.await_confirmed(within=90)

    for failure in ("/bin/false", "/bin/sleep infinity"):
        drop_in = f"[Service]\nExecStart=\nExecStart={failure}\n"
        node.write("/etc/systemd/system/nodeagent.service.d/broken.conf", drop_in)
        node.reboot()
        assert node.value("HAS_PYTHON3") == "undefined"
    assert node.run_job(script="echo ran") == "ran"

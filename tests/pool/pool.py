"""A node with the package installed, and what tests do to it."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.fakes.nodes import build_nvml, lay_out, nvidia_cards
from tests.pool.node import Node
from tests.support import PROJECT, await_readings, eventually

OASIS = "oasis.opensciencegrid.org"
HAS_OASIS = "HAS_CVMFS_oasis_opensciencegrid_org"
FRAGMENT = "/run/nodeagent/startd.conf"
INCLUDE = "/etc/condor/config.d/99-zz-nodeagent.conf"
# Holds of seconds, not minutes.
QUICK = '[agent]\ninterval = "1s"\nrestore_after = "1s"\n[htcondor]\nmin_reconfig_gap = 0\n'
DIRECT = '-direct "$(head -1 /var/log/condor/.startd_address)"'
IDLE, RUNNING = "1", "2"


def build_package(kind, folder, release=1):
    command = ["env", f"PACKAGE_RELEASE={release}", f"PYTHONPATH={PROJECT}", sys.executable]
    subprocess.run(
        [*command, PROJECT / "packaging/build.py", kind, folder],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    (package,) = folder.glob(f"*-{release}[._]*{kind}")
    return package


class Pool(Node):
    canary = None

    def install(self, package):
        self.put("/root/nodeagent.deb", package.read_bytes())
        self.put("/root/fuse_client.py", (PROJECT / "tests/fakes/fuse_client.py").read_bytes())
        self.sh("dpkg -i /root/nodeagent.deb")

    def start_agent(self, config=""):
        self.write("/etc/nodeagent/conf.d/test.toml", config)
        self.sh("nodeagent check-config; systemctl restart nodeagent")
        self.await_confirmed()

    def stop_agent(self, along_with=""):
        """With no expiry. The daemon's end starts that, so one command cannot stop both."""
        self.sh(f"""systemctl stop nodeagent-expire.path
            systemctl stop nodeagent {along_with} || true
            systemctl stop nodeagent-expire""")

    @property
    def state(self):
        return json.loads(self.sh("cat /run/nodeagent/state.json"))["state"]

    @property
    def receipt(self):
        return self.state["outputs"].get("htcondor", {"status": "", "detail": ""})

    def await_confirmed(self, within=60):
        def is_settled():
            return self.receipt["status"] == "confirmed" and "MEMLOCK_KB" in self.state["advert"]

        try:
            self.until(is_settled, within)
            self.expect("MEMLOCK_KB > 0")
        except AssertionError as error:
            raise AssertionError(self.receipt) from error

    def await_readings(self, key, count):
        await_readings(lambda: self.state, key, count)

    def await_complaint(self, words):
        try:
            eventually(lambda: words in self.receipt["detail"], 90, pause=0.3)
        except AssertionError as error:
            raise AssertionError(self.receipt) from error

    def configure_condor(self, text, name="50-test.conf"):
        """As an admin does it: an edit, and a reconfig."""
        self.write(f"/etc/condor/config.d/{name}", text)
        self.reconfigure_condor()

    def reconfigure_condor(self):
        """By a signal, which no setting can deny."""
        before = self.reconfigs()
        self.sh("pkill -HUP -x condor_startd")
        eventually(lambda: self.reconfigs() > before)
        self.sh(f"condor_status {DIRECT} -af Name")  # it answers when it is done

    def restart_condor(self):
        """This ends every job, the canary too."""
        self.run("condor_rm -all")
        self.canary = None
        self.sh("systemctl daemon-reload; systemctl restart condor")
        self.wait_for_slot()

    def submit(self, lines="", script="true", count=1):
        self.sh(f"cat > job{(number := time.monotonic_ns())}.sh", user="alice", stdin=script)
        job = f"executable = /bin/sh\narguments = job{number}.sh\noutput = $(Cluster).out\n"
        job += "request_memory = 64\nrequest_disk = 1M\n"
        job += f"leave_in_queue = JobStatus == 4\n{lines}\nqueue {count}"
        answer = self.sh("cat > job.sub; condor_submit -terse job.sub", user="alice", stdin=job)
        return answer.partition(".")[0]

    def job(self, number, attribute="JobStatus"):
        return self.run(f"condor_q -allusers {number} -af {attribute}").stdout.strip()

    def run_job(self, lines="", script="true"):
        """Its output."""
        number = self.submit(lines, script)
        self.until(lambda: self.job(number, "ExitCode") == "0", 90, pause=0.3)
        return self.sh(f"cat /home/alice/{number}.out")

    def assert_idle(self, *submit_lines):
        """These stay idle while the negotiator passes them over for a later job."""
        numbers = [self.submit(lines) for lines in submit_lines]
        for number in numbers:
            self.until(
                lambda n=number: "no match" in self.job(n, "LastRejMatchReason"), 60, pause=0.3
            )
            assert self.job(number, "JobStatus NumShadowStarts") == f"{IDLE} undefined"
        self.sh(f"condor_rm {' '.join(numbers)}")

    def start_canary(self):
        self.canary = self.submit(script="exec sleep 100000")
        self.canary_pid = self.until(lambda: self.run("pgrep -fx 'sleep 100000'").stdout, 90)

    def assert_canary_lives(self):
        if self.canary:
            assert self.run("pgrep -fx 'sleep 100000'").stdout == self.canary_pid
            assert self.job(self.canary, "JobStatus NumShadowStarts") == f"{RUNNING} 1"

    def mount(self, repository=OASIS, **control):
        self.tell(repository, **control)
        client = f"python3 /root/fuse_client.py /cvmfs/{repository} /root/{repository}.json"
        self.sh(
            f"mkdir -p /cvmfs/{repository}; systemd-run -q --collect -u fuse-{repository} {client}"
        )
        eventually(lambda: f"/cvmfs/{repository} " in self.sh("cat /proc/self/mounts"))

    def tell(self, repository=OASIS, **control):
        self.put(f"/root/{repository}.json", json.dumps(control).encode())

    def kill_client(self, repository=OASIS):
        self.sh(f"systemctl kill -s KILL fuse-{repository}")

    def remount(self, repository=OASIS):
        self.run(f"systemctl stop fuse-{repository}; umount -l /cvmfs/{repository}")
        self.mount(repository)

    def plug_in_gpus(self, count=2):
        build_nvml(self.root / "usr/lib")
        lay_out(self.root / "root/gpus", nvidia_cards(count))
        self.tell_nvml("")
        self.sh("mount --bind /root/gpus/sys/bus/pci/devices /sys/bus/pci/devices")

    def tell_nvml(self, scenario):
        (self.root / "usr/lib/scenario").write_text(scenario)

    def scrape(self):
        return self.sh("curl -fsS -m 10 http://127.0.0.1:10618/metrics")

    def hung_jobs(self):
        return self.run("ps -u alice -o wchan:30=").stdout.count("request_wait_answer")

    def hung_probes(self):
        rows = (row.split() for row in self.sh("ps -eo stat,comm").splitlines())
        return sum(row[0][0] == "D" and row[1].startswith("nodeag:") for row in rows)

    @contextmanager
    def fault(self, begin, end):
        self.sh(begin)
        try:
            yield
        finally:
            self.sh(end)

    def reset(self):
        """Undo all that a test may have done, but leave the startd and its canary running."""
        others = f"-constraint 'ClusterId != {self.canary or 0}'"
        self.run(f"condor_rm {others}")
        self.clear_agent()
        self.reconfigure_condor()
        self.sh(f"""nodeagent withdraw; rm -rf /run/nodeagent /var/lib/nodeagent
            echo 'include ifexist : {FRAGMENT}' > {INCLUDE}""")
        self.expect("OSG_OS_NAME", "undefined")
        eventually(lambda: not self.sh(f"condor_q -allusers {others} -af ProcId"), 120, pause=0.3)

    def clear_agent(self):
        """Stop it, and remove the mounts and the config that a test has made."""
        self.stop_agent(along_with="'fuse-*'")
        self.sh(
            """
            for point in $(grep -oE ' /((cvmfs|opt)/\\S+|sys/bus/pci/devices) ' /proc/mounts); do
                umount -l $point
            done
            rm -rf /cvmfs /opt/* /etc/nodeagent/conf.d/* \\
                /etc/systemd/system/nodeagent.service.d /etc/condor/config.d/*-test.conf \\
                /etc/profile.d/test.sh /root/gpus
            systemctl daemon-reload; systemctl reset-failed
            """
        )

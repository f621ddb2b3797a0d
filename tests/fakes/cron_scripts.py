"""A script for each habit of sites' STARTD_CRON scripts, and what each is to advertise."""

from typing import NamedTuple


class Habit(NamedTuple):
    script: str
    ad: dict  # as `probe` gives it
    provides: tuple = ()  # by default the names in `ad`
    prefix: str = ""
    env: dict = {}
    expressions: bool = False

    def table(self, name, path, user=""):
        env = ", ".join(f'{key} = "{value}"' for key, value in self.env.items())
        return (
            f'[site_probe.{name}]\ncommand = ["{path}"]\nprefix = "{self.prefix}"\n'
            f"provides = {list(self.provides or self.ad)}\nenv = {{ {env} }}\n"
            f"expressions = {str(self.expressions).lower()}\n" + (user and f'user = "{user}"\n')
        )


HABITS = {
    "reason": Habit(
        """echo 'NODE_IS_HEALTHY = False'; echo 'NODE_STATUS = "Problem: /pool is full"'; exit 1""",
        {"NODE_IS_HEALTHY": False, "NODE_STATUS": "Problem: /pool is full"},
    ),
    "constant": Habit(
        """echo 'ALL_PASS = True && True && True'; echo 'ONE_FAILS = True && False'
        echo 'ScratchKB = 20 * 1024'; echo 'SwapState = 3 > 2 ? "low" : "fine"'""",
        {"ALL_PASS": True, "ONE_FAILS": False, "ScratchKB": 20480, "SwapState": "low"},
    ),
    "prefixed": Habit(
        'echo "Queue = \\"$QUEUE\\""; echo Slots=4',
        {"SITE_Queue": "long", "SITE_Slots": 4},
        provides=("Queue", "SITE_Slots"),
        prefix="SITE_",
        env={"QUEUE": "long"},
    ),
    "discovery": Habit(
        'for repo in atlas.cern.ch cms.cern.ch; do echo "CVMFS_$repo = True" | tr . _; done',
        {"CVMFS_atlas_cern_ch": True, "CVMFS_cms_cern_ch": True},
        provides=("CVMFS_*",),
    ),
    "expression": Habit(
        """echo 'BigNode = TotalCpus >= 8 && regexp("^L", OpSys)  # for whole-node jobs'""",
        {"BigNode": {"expression": 'TotalCpus >= 8 && regexp("^L", OpSys)'}},
        expressions=True,
    ),
    "overlap": Habit(
        """echo 'OSG_OS_NAME = "SITELINUX"'""", {"OSG_OS_NAME": "SITELINUX"}, provides=("OSG_*",)
    ),
    "untidy": Habit(
        r"""printf '# a note\r\nChecking the disks...\r\nRack = "B#1 // 2" # moved\r\n'
        printf 'Row=7 // old\nShelf = 2;\n  Cooled = TRUE /* air */\nVlans = {1, "b"}\n'""",
        {"Rack": "B#1 // 2", "Row": 7, "Shelf": 2, "Cooled": True, "Vlans": [1, "b"]},
    ),
    "records": Habit(
        r"printf 'Early = 1\n-\nLate = 2\n- update:true\nTagged = 3\n- disks\n-\n'",
        {"Late": 2, "Tagged": 3},
        provides=("Early", "Late", "Tagged"),
    ),
}

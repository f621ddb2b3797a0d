"""Things that are on the node and that jobs cannot use."""

from collections.abc import Iterator

from nodeagent.doctor import ERROR, NOTE, Finding, Patient
from nodeagent.probes import CHECKS, PROBES, cvmfs

CVMFS_CLIENTS = ("/usr/bin/cvmfs2", "/etc/cvmfs/default.conf")


def faults(patient: Patient) -> Iterator[Finding]:
    minor = {probe.name for probe in PROBES if probe.faults_are_common}
    for key, reading in patient.readings.items():
        probe, _, target = key.partition(":")
        if reading.remedy and probe not in CHECKS:  # those are for `health`
            text = f"{target}: {reading.reason}" if target else reading.reason
            yield Finding(NOTE if probe in minor else ERROR, probe, text, [reading.remedy])


def cvmfs_unlisted(patient: Patient) -> Iterator[Finding]:
    search = patient.reading_of(cvmfs.PROBE.name)
    settings = cvmfs.PROBE.table(patient.config)
    has_repository = settings["repos"] or (search and search.targets)
    if settings["enabled"] and any(map(patient.host.stat, CVMFS_CLIENTS)) and not has_repository:
        text = "the client is installed and no repository is listed, so none is advertised"
        fixes = [
            'under [cvmfs], set repos = ["oasis.opensciencegrid.org", ...]',
            "or set CVMFS_REPOSITORIES in /etc/cvmfs/default.local",
        ]
        yield Finding(ERROR, "cvmfs", text, fixes)

"""What can be told from files and recorded answers. tests/pool has the live mounts."""

import json

import pytest

REPO = "/cvmfs/a-b.example.org"
FLAG = "HAS_CVMFS_a_b_example_org"
LISTED = '[cvmfs]\nrepos = ["a-b.example.org"]\n'
ROOT_MOUNT = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"


def client(now=1000, **xattrs):
    answers = {
        f"xattr user.{name} {REPO}": value for name, value in {"revision": 7, **xattrs}.items()
    }
    return {f"{REPO}/file": "x", "answers.json": json.dumps({**answers, "time": now})}


def test_a_client_that_answers(captured):
    found = captured("cvmfs", client(nioerr=0), LISTED)
    assert found == {FLAG: True, "CVMFS_a_b_example_org_REVISION": 7}


@pytest.mark.parametrize(("now", "is_true"), [(1010, False), (1400, True), (500, False)])
def test_an_io_error_counts_for_five_minutes(captured, now, is_true):
    assert (
        captured("cvmfs", client(now, nioerr=3, timestamp_last_ioerr=1000), LISTED)[FLAG] is is_true
    )


def test_an_empty_mount_point_is_false(captured):
    found = captured("cvmfs", {f"{REPO}/": ""}, LISTED)
    assert found == {FLAG: False}
    assert "empty mount point" in found.reason("cvmfs:a-b.example.org")


def test_nfs_has_no_revision(captured):
    mounts = f"{ROOT_MOUNT}2 1 0:9 / {REPO} ro - nfs server:/x ro\n"
    assert captured("cvmfs", {f"{REPO}/file": "x", "proc/self/mountinfo": mounts}) == {FLAG: True}


def test_stray_files_in_a_mount_point_are_no_repository_unless_a_canary_says_so(captured):
    tree = {f"{REPO}/file": "x", "proc/self/mountinfo": ROOT_MOUNT}
    assert captured("cvmfs", tree, LISTED)[FLAG] is False
    assert captured("cvmfs", tree, LISTED + 'canary = {"a-b.example.org" = "file"}')[FLAG] is True


def test_a_missing_canary_is_false(captured):
    assert (
        captured("cvmfs", client(), LISTED + 'canary = {"a-b.example.org" = "gone"}')[FLAG] is False
    )


def test_what_autofs_mounted_for_a_job_is_not_probed(captured):
    mounts = (
        f"{ROOT_MOUNT}2 1 0:5 / /cvmfs rw - autofs /etc/auto.cvmfs rw\n"
        "3 2 0:6 / /cvmfs/job.example.org ro - fuse cvmfs2 ro\n"
        "4 1 0:7 / /cvmfs/direct.example.org rw - autofs systemd-1 rw\n"
        "5 4 0:8 / /cvmfs/direct.example.org ro - fuse cvmfs2 ro\n"
        f"6 2 0:9 / {REPO} ro - fuse cvmfs2 ro\n"
    )
    listed = {"etc/cvmfs/default.local": "CVMFS_REPOSITORIES=a-b.example.org"}
    found = captured("cvmfs", {**client(), **listed, "proc/self/mountinfo": mounts})
    assert list(found.readings) == ["cvmfs:", "cvmfs:a-b.example.org"]
    assert found[FLAG] is True


@pytest.mark.parametrize(
    "local",
    [
        'CVMFS_REPOSITORIES="$CVMFS_REPOSITORIES, cms" # comment\r\n',
        "export CVMFS_REPOSITORIES=atlas.cern.ch,\\\ncms.cern.ch\n#CVMFS_REPOSITORIES=no",
        "\ufeffCVMFS_REPOSITORIES='atlas,\ncms,../escape,$(id)'",
        'CVMFS_REPOSITORIES="$( (echo atlas.cern.ch; echo cms; ls /cvmfs)|sort -u|paste -sd ,)"',
        "CVMFS_REPOSITORIES=`echo atlas cms | tr ' ' ,`,$(cat /etc/more.list other words)",
    ],
)
def test_the_clients_own_list(captured, local):
    tree = {
        "etc/cvmfs/default.d/50.conf": "CVMFS_REPOSITORIES=atlas",
        "etc/cvmfs/default.local": local,
    }
    assert list(captured("cvmfs", tree)) == ["HAS_CVMFS_atlas_cern_ch", "HAS_CVMFS_cms_cern_ch"]


def test_of_two_repositories_with_one_name_a_no_stands(captured):
    listed = {"etc/cvmfs/default.local": "CVMFS_REPOSITORIES=a-b.example.org,A.b.example.org"}
    found = captured("cvmfs", {**client(), **listed})
    assert [value for name, value in found.items() if name.upper() == FLAG.upper()] == [False]

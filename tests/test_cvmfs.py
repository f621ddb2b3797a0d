"""What can be told from files and recorded answers. test_cvmfs_live.py has the mounts."""

import json

import pytest

from nodeagent.probes.cvmfs import client_config
from nodeagent.probes.cvmfs.client import client_in
from nodeagent.system.host import Host
from tests.fakes.nodes import lay_out

REPO = "/cvmfs/a-b.example.org"
FLAG = "HAS_CVMFS_a_b_example_org"
LISTED = '[cvmfs]\nrepos = ["a-b.example.org"]\n'
ROOT_MOUNT = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"


def client(**xattrs):
    answers = {
        f"xattr user.{name} {REPO}": value for name, value in {"revision": 7, **xattrs}.items()
    }
    return {f"{REPO}/file": "x", "answers.json": json.dumps(answers)}


def test_a_client_that_answers(captured):
    found = captured("cvmfs", client(nioerr=0), LISTED)
    assert found == {FLAG: True, "CVMFS_a_b_example_org_REVISION": 7}


def test_past_io_errors_deny_nothing(captured):
    assert captured("cvmfs", client(nioerr=300), LISTED)[FLAG] is True


def test_the_memo_of_an_earlier_release_is_passed_over():
    assert client_in({"errors": 1, "stamp": 1000, "at": 5.0}) is client_in([1, 1000, 5.0]) is None


def test_an_empty_mount_point_is_false(captured):
    found = captured("cvmfs", {f"{REPO}/": ""}, LISTED)
    assert found == {FLAG: False}
    assert "empty mount point" in found.reason("cvmfs:a-b.example.org")


def test_nfs_has_no_revision(captured):
    mounts = f"{ROOT_MOUNT}2 1 0:9 / {REPO} ro - nfs server:/x ro\n"
    assert captured("cvmfs", {f"{REPO}/file": "x", "proc/self/mountinfo": mounts}) == {FLAG: True}


@pytest.mark.parametrize(
    "mounts",
    [
        "2 1 0:9 / /cvmfs ro - nfs4 server:/cvmfs ro\n",
        "2 1 0:8 / /cvmfs rw - autofs systemd-1 rw\n3 2 0:9 / /cvmfs ro - nfs server:/cvmfs ro\n",
    ],
)
def test_all_of_cvmfs_as_one_nfs_mount(captured, mounts):
    tree = {f"{REPO}/file": "x", "proc/self/mountinfo": ROOT_MOUNT + mounts}
    others = {"cvmfs/empty.org/": "", "cvmfs/README.txt": "x", "cvmfs/.snapshot/x": "x"}
    assert captured("cvmfs", tree | others) == {FLAG: True}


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


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        ({}, "/var/lib/cvmfs/shared"),
        ({"default.local": 'TOP=/big\r\nCVMFS_CACHE_BASE="$TOP/c"\r\n'}, "/big/c/shared"),
        ({"domain.d/b.org.local": "CVMFS_SHARED_CACHE=no"}, "/var/lib/cvmfs/a.b.org"),
        ({"config.d/a.b.org.conf": "CVMFS_CACHE_DIR=/c/@org@"}, "/c/a"),
        ({"config.d/other.b.org.conf": "CVMFS_CACHE_DIR=/c"}, "/var/lib/cvmfs/shared"),
        ({"default.local": "CVMFS_ALIEN_CACHE=/preloaded"}, ""),
        ({"default.local": "CVMFS_CACHE_PRIMARY=tiered"}, ""),
        ({"default.local": "CVMFS_CACHE_BASE=$(biggest-disk)/cvmfs"}, ""),
    ],
)
def test_where_the_cache_is(tmp_path, files, folder):
    lay_out(tmp_path, {f"etc/cvmfs/{name}": text for name, text in files.items()})
    assert client_config.cache_folder(Host(str(tmp_path)), "a.b.org") == folder


def test_of_two_repositories_with_one_name_a_no_stands(captured):
    listed = {"etc/cvmfs/default.local": "CVMFS_REPOSITORIES=a-b.example.org,A.b.example.org"}
    found = captured("cvmfs", {**client(), **listed})
    assert [value for name, value in found.items() if name.upper() == FLAG.upper()] == [False]

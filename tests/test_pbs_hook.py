"""The hook against a stand-in for PBS."""

import json
import subprocess
import sys
import time

import pytest

from tests.fakes.pbs import HOST, LOCAL, Pbs
from tests.support import QUIET

CHILDREN = ("n1[0]", "n1[1]")
SOUND = {"has_app": "1", "cap": "8.6", "path": "/a, b"}
LOST = {"has_app": "0", "cap": "8.6"}


@pytest.fixture
def feed(monkeypatch):
    values = {"has_app": True, "cap": 8.6000001, "path": "/a, b", "never": None}
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: json.dumps(values).encode())
    return values


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    def make(*args, **options):
        pbs = Pbs(tmp_path, *args, **options)
        monkeypatch.setitem(sys.modules, "pbs", pbs)
        monkeypatch.setattr(subprocess, "run", pbs.qmgr)
        return pbs

    return make


@pytest.fixture
def ten_minutes_pass(monkeypatch):
    clock = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: clock() + 601)


def lose(feed):
    feed.update(has_app=False, path=None)


def sets(log):
    return [line for line in log if line.startswith("set ")]


def test_it_serves_the_daemons_advert_until_that_expires(daemon, tmp_path, monkeypatch):
    daemon.configure(f"[agent]\nexpire_after = 2\n{QUIET}[pbs]\n[attributes]\nFloor = 3")
    daemon.start()
    pbs = Pbs(tmp_path)
    pbs.vnodes[LOCAL] = {"r_path": "left by qmgr", "admins_own": "5"}
    monkeypatch.setitem(sys.modules, "pbs", pbs)
    # The hook names the installed program; this one is in the checkout.
    monkeypatch.setattr(
        subprocess, "check_output", lambda argv, **_: daemon.command(*argv[1:]).stdout.encode()
    )
    pbs.run_hook()
    assert (pbs.vnodes[LOCAL]["floor"], pbs.vnodes[LOCAL].get("r_path")) == ("3", None)
    daemon.stop()
    daemon.await_expiry()
    pbs.run_hook()
    assert pbs.vnodes[LOCAL] == {"admins_own": "5"}


def test_every_vnode_has_the_values_and_only_changes_cost_the_server(cluster, feed):
    pbs = cluster(children=CHILDREN)
    pbs.run_hook()
    assert pbs.vnodes == {**dict.fromkeys((LOCAL, *CHILDREN), SOUND), "other": {}}
    assert not sets(pbs.run_hook())  # it reads them back
    assert not pbs.run_hook()
    lose(feed)
    assert len(sets(pbs.run_hook())) == 2 * 3
    assert pbs.vnodes == {**dict.fromkeys((LOCAL, *CHILDREN), LOST), "other": {}}


def test_a_new_vnode_is_served_at_once_and_an_edit_is_undone(cluster, feed, ten_minutes_pass):
    pbs = cluster()
    pbs.run_hook(), pbs.run_hook()
    pbs.vnodes["n1[0]"] = {}
    pbs.listed.add("n1[0]")
    pbs.run_hook(), pbs.run_hook()
    assert pbs.vnodes["n1[0]"] == SOUND
    pbs.vnodes[LOCAL]["never"] = "1"
    ten_minutes_pass()
    assert sets(pbs.run_hook()) == ["set n1 never"]


def test_an_update_that_was_lost_is_sent_again(cluster, feed):
    pbs = cluster()
    pbs.run_hook()
    lose(feed)
    pbs.is_up = False
    pbs.run_hook()
    pbs.is_up, pbs.queued = True, []  # pbs_mom has restarted
    pbs.run_hook()
    assert pbs.vnodes[LOCAL] == LOST


@pytest.mark.parametrize("parent", [HOST, "an-alias"])
def test_a_node_by_another_name_gets_no_second_vnode(cluster, feed, parent, ten_minutes_pass):
    pbs = cluster(parent, is_operator=True)
    pbs.run_hook()
    assert pbs.vnodes == {parent: SOUND, "other": {}}
    lose(feed)
    ten_minutes_pass()
    pbs.is_up = False
    pbs.run_hook()
    pbs.is_up = True
    assert "asked about other" not in pbs.run_hook()  # nor is the cluster listed again
    assert pbs.vnodes == {parent: LOST, "other": {}}
    assert not any("PBS_MOM_NODE_NAME" in text for text in pbs.warnings)


@pytest.mark.parametrize("parent", [HOST, "an-alias"])
def test_without_qmgr_it_still_keeps_no_lost_true_and_names_the_remedy(cluster, feed, parent):
    pbs = cluster(parent)
    pbs.vnodes[parent]["has_app"] = "1"
    lose(feed)
    pbs.run_hook()
    assert pbs.vnodes[parent] == LOST
    assert "PBS_MOM_NODE_NAME" in pbs.warnings[0]
    pbs.run_hook()
    pbs.listed = {LOCAL}  # pbs_mom has restarted
    feed["has_app"] = True
    pbs.run_hook()
    assert pbs.vnodes[parent]["has_app"] == pbs.vnodes[LOCAL]["has_app"] == "1"


def test_indirect_values_and_stale_vnodes_are_left_alone(cluster, feed, ten_minutes_pass):
    pbs = cluster(children=CHILDREN)
    pbs.vnodes["n1[0]"]["has_app"] = "@n1"
    pbs.stale.add("n1[1]")
    pbs.run_hook()
    lose(feed)
    pbs.answers = False
    ten_minutes_pass()
    pbs.run_hook()
    assert [pbs.vnodes[name] for name in (LOCAL, *CHILDREN)] == [
        LOST,
        {**LOST, "has_app": "@n1"},
        {},
    ]


def test_a_server_that_takes_no_questions_gets_changes_for_the_parent(cluster, feed):
    pbs = cluster(children=CHILDREN)
    pbs.answers = False
    pbs.vnodes["n1[0]"]["has_app"] = "@n1"
    pbs.run_hook()
    assert not pbs.run_hook()
    lose(feed)
    assert len(pbs.run_hook()) == 2
    assert pbs.vnodes[LOCAL] == LOST


def test_a_loss_gets_out_past_a_failed_question_and_a_damaged_record(cluster, feed, tmp_path):
    pbs = cluster()
    pbs.run_hook()
    lose(feed)
    pbs.is_new_to_mom = True
    (tmp_path / "mom_priv/nodeagent.json").write_text('{"ti')
    (tmp_path / "mom_priv/nodeagent.json.new").mkdir()  # so that it cannot be written
    pbs.run_hook()
    assert pbs.vnodes[LOCAL] == LOST

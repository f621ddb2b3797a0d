import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.advert.policy import Memory, Rules, jitter_of, step, until_next
from nodeagent.model import Reading
from nodeagent.probes import cvmfs
from nodeagent.probes.base import Target
from nodeagent.runtime.task import Outcome
from nodeagent.survey import settle
from tests.fakes.clock import GAP, RESTORE, play


def at(timeline, moment):
    return [values for when, values in timeline if when <= moment][-1]


@st.composite
def histories(draw):
    flags = st.fixed_dictionaries({"A": st.booleans(), "B": st.booleans(), "N": st.integers(0, 3)})
    pauses = st.sampled_from([1, 2, 6, 30, 200, 310, 500])
    now, events = 0, []
    for pause, seen in draw(st.lists(st.tuples(pauses, flags), min_size=1, max_size=25)):
        events.append((now, seen))
        now += pause
    return events


JITTERS = st.floats(0, 1)


@given(histories(), JITTERS)
def test_a_claim_is_never_untrue(events, jitter):
    published = play(events, 20000, jitter)
    for now, seen in events:
        for name in "ABN":
            assert at(published, now)[name] <= seen[name]


@given(histories(), JITTERS)
def test_what_was_lost_returns_only_after_good_readings(events, jitter):
    published, lost = play(events, 20000, jitter), set()
    for (_, old), (now, new) in zip(published, published[1:]):
        for name in "ABN":
            if new[name] < old[name]:
                lost.add(name)
            elif new[name] > old[name] and name in lost:
                during = [seen for when, seen in events if now - RESTORE < when <= now]
                assert all(seen[name] >= new[name] for seen in [at(events, now - RESTORE), *during])


@given(histories(), JITTERS)
def test_the_advert_ends_true_in_time(events, jitter):
    last_time, last_seen = events[-1]
    assert at(play(events, 20000, jitter), last_time + RESTORE + GAP) == last_seen


@given(histories(), JITTERS)
def test_gains_keep_the_gap(events, jitter):
    published = play(events, 20000, jitter)
    for (before, old), (now, new) in zip(published, published[1:]):
        if not any(new[name] < old[name] for name in "ABN"):
            assert now - before >= GAP - 1e-6


def test_a_loss_goes_at_once_and_its_return_is_jittered():
    events = [(0, {"A": True}), (1, {"A": False}), (10, {"A": True})]
    assert [when for when, _ in play(events, 999, jitter=0.25)] == [0, 1, 10 + RESTORE + GAP / 4]


def test_a_flag_never_returns_without_its_path():
    seen = [
        {"A": True, "PATH": "/1"},
        {"A": False},
        {"A": True, "PATH": "/1"},
        {"A": True, "PATH": "/2"},
    ]
    assert [advert for _, advert in play(list(zip((0, 10, 20, 300), seen)), 999)] == [
        *seen[:2],
        seen[3],
    ]


def test_a_reload_is_not_held():
    memory = Memory({"A": False}, ["A"], {"A": {"since": 0, "value": True}})
    assert step(memory, {"A": True}, {}, ["A"], 1, Rules(RESTORE, GAP, 1))[0].advert == {"A": True}


def test_flapping_every_second_for_a_day_costs_one_update():
    events = [(now, {"A": now % 2 == 0}) for now in range(86400)]
    assert [when for when, _ in play(events, 86400)] == [0, 1]


def test_the_worst_flapping_costs_two_updates_in_each_restore_after():
    events = [
        (now + offset, {"A": not offset}) for now in range(0, 86400, 302) for offset in (0, 301)
    ]
    assert 500 < len(play(events, 86400, jitter=0)) <= 2 * 86400 / RESTORE


@given(
    st.sampled_from(["REV", "NOTE"]),
    st.sampled_from([1, 30, 300]),
    st.floats(0.01, 0.99),
    st.randoms(),
)
def test_a_number_that_always_moves_goes_out_every_ten_minutes(name, interval, jitter, random):
    order = random.choice([1, -1])
    events = [(now, {name: order * now * (-1) ** (now // 700)}) for now in range(0, 4000, interval)]
    published = play(events, 4000, jitter)
    gaps = [later[0] - earlier[0] for earlier, later in zip(published, published[1:])]
    assert gaps[0] <= 600 + interval
    assert gaps[1:] == pytest.approx([600] * (len(gaps) - 1))
    assert len(gaps) >= 5
    assert all(advert == at(events, when) for when, advert in published)


def test_hosts_that_boot_together_send_their_revisions_at_different_times():
    events = [(now, {"REV": now}) for now in range(0, 1800, 300)]
    jitters = [jitter_of(f"node{number}") for number in range(300)]
    seconds = [int(when) for jitter in jitters for when, _ in play(events, 1800, jitter)[1:]]
    assert max(map(seconds.count, seconds)) < 10


def test_a_count_that_never_holds_still_rises_to_its_lowest():
    events = [(0, {"N": 9}), (1, {"N": 1}), *((now, {"N": 5 + now % 3}) for now in range(9, 900))]
    assert [advert["N"] for _, advert in play(events, 900, jitter=0)] == [9, 1, 5]


def test_a_revision_goes_out_with_any_other_change():
    events = [(0, {"A": True, "REV": 1}), (9, {"A": True, "REV": 2}), (20, {"A": False, "REV": 2})]
    assert play(events, 99)[1:] == [(20, {"A": False, "REV": 2})]


@pytest.mark.parametrize(
    ("name", "values", "times"),
    [
        ("LIMIT", [64, None, 64], [0, 10, 20]),
        ("PATH", ["/a", "/b", "/a"], [0, 10, 20]),
        ("NOTE", ["a", "b", "c"], [0, GAP]),
        ("OFFLINE", [["a"], ["a", "b"], None], [0, 10, 20 + RESTORE]),
    ],
)
def test_paces(name, values, times):
    events = [
        (10 * turn, {} if value is None else {name: value}) for turn, value in enumerate(values)
    ]
    assert [when for when, _ in play(events, 999, jitter=0)] == times


def test_could_not_tell_keeps_the_value_for_one_retry_and_a_hang_does_not():
    target, flag = Target(cvmfs.PROBE, "a.org", {}), "HAS_CVMFS_a_org"
    good, unsure = Reading("ok", "", {flag: True}), Outcome("failed", "no fork", unsure=True)
    first = settle(target, unsure, good)
    second = settle(target, unsure, first)
    assert [each.values[flag] for each in (first, second, settle(target, unsure, second))] == [
        True,
        None,
        None,
    ]
    assert settle(target, Outcome("timeout"), good).values[flag] is False


def test_hosts_that_boot_together_take_different_turns():
    turns = [until_next(30, 12.0, jitter_of(f"node{number:05}")) for number in range(3000)]
    busiest = max(sum(int(turn) == second for turn in turns) for second in range(30))
    assert busiest < 140

"""The parts of `pool` and `match` that need no HTCondor. tests/pool has the rest."""

import re
import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeagent.commands.job import names_a_file
from nodeagent.htcondor.hints import version_as_text
from nodeagent.pool import faults, odd, pairing, screen
from nodeagent.pool.ranges import fold
from nodeagent.text import suggestion
from tests.support import nodeagent


@pytest.mark.parametrize(
    "hosts, folded",
    [
        ("wn002.a.org wn001.a.org wn003.a.org wn007.a.org", "wn[001-003,007].a.org"),
        ("n9 n10 n11 n099 n100", "n[9-11,099-100]"),
        ("r1n1-ib.dc2.org r1n2-ib.dc2.org r2n1-ib.dc2.org", "r1n[1-2]-ib.dc2.org,r2n1-ib.dc2.org"),
        ("head n n1 n2", "head,n,n[1-2]"),
    ],
)
def test_hosts_fold_into_ranges(hosts, folded):
    assert fold(hosts.split()) == folded


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(st.text("ab0019.", min_size=1, max_size=5), min_size=1))
def test_a_fold_names_each_host_once_and_no_other(hosts):
    unfolded = []
    for before, inside, after in re.findall(r"(?=[^,])([^,[]*)(?:\[(.*?)\]([^,]*))?", fold(hosts)):
        for first, _, last in (run.partition("-") for run in inside.split(",")):
            numbers = range(int(first), int(last or first) + 1) if inside else [""]
            unfolded += [before + str(number).zfill(len(first)) + after for number in numbers]
    assert sorted(unfolded) == sorted(hosts)


@pytest.mark.parametrize(
    "text, subjects",
    [
        (
            "A_OK is false (3 GB; low (very)); B >= 1 is undefined (x)",
            "A_OK is false|B >= 1 is undefined",
        ),
        ("(A || B) && C is false (A is false; B is false)", "(A || B) && C is false"),
        ("A_OK is false (oh :(); B_OK is false (x)", "A_OK is false|B_OK is false"),
        ("A is false; B is 0 (none)", "A is false|B is 0"),
        ("RAID_1_OK warns (disk 2 :(); B_OK warns (x)", "RAID_1_OK warns|B_OK warns"),
        ("A is false (x); B is false (cut; sho...", "A is false|B is false"),
        ("A is false (x); HAS_CV...", "A is false"),
        ("overridden: fan 2; ticket 7", "overridden: fan 2; ticket 7"),
        ("A = 1 (why; not); B = false (x)", "A = 1|B = false"),
        ("sda1 is 93.5% full", "sda1 is N% full"),
    ],
)
def test_faults_are_grouped_by_what_is_the_same_on_every_node(text, subjects):
    assert "|".join(map(faults.subject, faults.split(text))) == subjects


@pytest.mark.parametrize(
    "find, counts, expected",
    [
        (odd.rare, {"1": 7, "2": 1}, ["2"]),
        (odd.rare, {"1": 6, "2": 1}, []),
        (odd.rare, {"1": 95, "2": 3, "undefined": 2}, ["2", "undefined"]),
        (odd.rare, {"1": 90, "2": 10}, []),
        (odd.rare, {"undefined": 99, "2": 1}, []),
        (odd.far_behind, {"500": 98, "497": 1, "900": 1}, []),
        (odd.far_behind, {"500": 70, "400": 30, "undefined": 5}, ["400"]),
        (odd.far_behind, {**{str(n): 1 for n in range(500, 560)}, "100": 1}, ["100"]),
    ],
)
def test_what_counts_as_odd(find, counts, expected):
    assert list(dict(find("A", Counter(counts)))) == expected


def test_the_worst_night_fits_one_screen():
    groups = [
        {"what": f"{n}\x1b", "example": "\n" * 500, "count": 2, "hosts": [f"\x07{n}" * 99, "a"]}
        for n in range(300)
    ]
    summary = dict.fromkeys(("unhealthy", "warnings", "overrides", "versions", "configs"), groups)
    rows = list(screen.summary_rows({**summary, "odd": [], "expired": ["a"], "no_agent": ["b"]}))
    assert len(rows) <= 40
    assert all(len(text) <= screen.WIDTH and text.isprintable() for _, _, text in rows)
    assert rows[-1] == ("config", "   298", "in 297 more groups; see --format json")


def test_many_numbers_are_given_as_a_range():
    counts = {"undefined": 3, **{str(number): 2 for number in range(5, 500)}}
    assert screen.values_text(counts) == "5 to 499 on 990, undefined on 3"


def test_an_ad_is_not_cut_inside_a_string_or_a_nested_ad():
    ad = {"a": r'"x; \"; b = [\\"', "g": '[ Id = "]"; C = 8 ]', "l": "{ 1,2 }[0]"}
    assert pairing.parse(f"[ {'; '.join(f'{n.upper()} = {v}' for n, v in ad.items())} ]\n") == ad


def test_nodes_that_differ_only_in_their_cards_share_a_plan():
    pairs = pairing.Pairing({"requirements": "size(AvailableGPUs) > 0"}, is_whole=True)
    one, other = (
        pairs.pair({"availablegpus": f"{{ GPUs_{n} }}", f"gpus_{n}": f'[ Id = "{n}" ]'})
        for n in "ab"
    )
    assert one[0] is other[0]
    assert other[1] == 'availablegpus = { GPUs_b }; gpus_b = [ Id = "b" ]; '


KNOWN = """
    HAS_CVMFS_atlas_cern_ch CVMFS_atlas_cern_ch_REVISION HAS_CVMFS_cms_cern_ch
    HAS_CVMFS_na61_cern_ch HAS_oasis_opensciencegrid_org HAS_ROCM HAS_PYTHON3 GCC_VERSION
"""


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("HAS_CVMFS_alice_cern_ch", ""),
        ("HAS_CVMFS_ams_cern_ch", ""),
        ("HAS_CVMFS_na62_cern_ch", ""),
        ("HAS_CVMFS_atlas_condb_cern_ch", ""),
        ("HAS_CVMFS_nova_opensciencegrid_org", ""),
        ("CVMFS_lhcb_cern_ch_REVISION", ""),
        ("HAS_ROOT", ""),
        ("ROOT_VERSION", ""),
        ("HAS_CVMFS_atals_cern_ch", "HAS_CVMFS_atlas_cern_ch"),
        ("HAS_CVFMS_cms_cren_ch", "HAS_CVMFS_cms_cern_ch"),
        ("HAS_CVMFS_atlas", "HAS_CVMFS_atlas_cern_ch"),
        ("HAS_CVMFS_cms.cern.ch", "HAS_CVMFS_cms_cern_ch"),
        ("has_python", "HAS_PYTHON3"),
        ("GCC_VERISON", "GCC_VERSION"),
    ],
)
def test_a_typo_is_mended_and_another_subject_is_not_offered(typed, meant):
    assert suggestion(typed, KNOWN.split()) == (meant and f"; did you mean {meant}?")


@pytest.mark.parametrize(
    "clause, advice",
    [
        ('V >= "9"', 'write versionGE(V, "9")'),
        ("A || V<12.10", 'write versionLT(V, "12.10")'),
        ('"9" <= V', 'write versionGE(V, "9")'),
        ("V == 11", 'quote 11, or write versionGE(V, "11")'),
        ('V == "11.4"', ""),
        ('versionGE(V, "9")', ""),
        ("N >= 9", ""),
    ],
)
def test_a_version_compared_as_text(clause, advice):
    assert version_as_text(clause, {"V": '"11.4"', "N": "12"}).partition(": ")[2] == advice


def test_a_file_name_is_not_an_expression():
    assert all(map(names_a_file, ["job.sub", "../a/run-2.jdl", "jobs/first"]))
    assert not any(map(names_a_file, ["HAS_AVX2", "TARGET.HAS_AVX2", "my.x", "1.5", "A > B.c"]))


@pytest.mark.skipif(bool(shutil.which("condor_status")), reason="this machine has HTCondor")
def test_without_htcondor():
    done = nodeagent("match", "HAS_AVX2")
    assert (done.returncode, "nodeagent pool --match" in done.stderr) == (2, True)
    done = nodeagent("pool")
    assert (done.returncode, done.stdout.split(":")[0]) == (3, "UNKNOWN")
    assert "condor_status is not installed" in done.stdout

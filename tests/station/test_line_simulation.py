"""A short run of scripts/line_simulation.py."""

import importlib

import pytest
from support.common import ROOT, command

pytestmark = pytest.mark.slow

pytest.importorskip("pymodbus")

every_line = pytest.mark.parametrize(
    ("door", "names_ids"),
    [(door, ids) for door in ("serve", "watch", "cameras") for ids in (True, False)],
)


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "scripts")
        script = importlib.import_module("line_simulation")
    models = script.trained(tmp_path_factory.mktemp("simulation"), command)
    return lambda *words, **rest: script.simulated(
        models, tmp_path_factory.mktemp("line"), *words, **rest
    )


@every_line
def test_no_part_passes_on_another_parts_verdict(door, names_ids, simulate):
    line = simulate(door, names_ids, 300 if names_ids else 80, fault_rate=0.06)
    assert len(line.faults) >= 8
    for count in line.counts().values():
        assert count["good"] > 10 and count["wrong"] == count["defective"] == 0


@every_line
def test_without_faults_no_good_part_is_lost_to_the_handshake(door, names_ids, simulate):
    line = simulate(door, names_ids, 60 if names_ids else 20, fault_rate=0)
    good = sum(not part.is_defective for part in line.parts)
    assert line.counts()["handshake"] == {"good": good, "wrong": 0}


def test_the_simulation_notices_a_station_that_takes_a_frozen_frame(simulate):
    line = simulate("watch", True, 300, fault_rate=0.06, allows_repeats=True)
    assert line.faults["frozen"] and line.counts()["handshake"]["wrong"]

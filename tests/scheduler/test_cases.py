"""The recorded cases, through each way of asking the scheduler."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from minionkit.formats import load_schedule
from minionkit.jobs import parse_schedule
from minionkit.scheduler import Run
from tests import DATA
from tests.scheduler.rig import Rig


def cases(name, keep=lambda case: True):
    loaded = json.loads((DATA / "cases" / name).read_text(encoding="utf-8"))
    return [pytest.param(case, id=case["id"]) for case in loaded if keep(case)]


def by_wakeups(rig, seconds):
    return rig.runs(seconds)


def by_polling(rig, seconds):
    runs = rig.fire()
    for _ in range(seconds):
        rig.clock.suspend(1)
        runs += rig.fire()
    return runs


def by_preview(rig, seconds):
    until = datetime.fromtimestamp(rig.clock.time(), ZoneInfo("UTC")) + timedelta(0, seconds, 1000)
    return [event for event in rig.scheduler.preview(until=until) if isinstance(event, Run)]


def launches(case, schedule, ask):
    start, end = (datetime.fromisoformat(case[key]) for key in ("start", "end"))
    start, end = (t if t.tzinfo else t.replace(tzinfo=ZoneInfo(case["tz"])) for t in (start, end))
    rig = Rig(schedule, start=start, timezone=case["tz"])
    return ask(rig, int(end.timestamp() - start.timestamp()))


@pytest.mark.parametrize("ask", [by_wakeups, by_polling, by_preview])
@pytest.mark.parametrize("case", cases("firing.json"))
def test_firing(case, ask):
    schedule = parse_schedule(case["schedule"])
    fired = {name: [] for name in case["expected_fires"]}
    for run in launches(case, schedule, ask):
        fired[run.job.name].append(run.at.isoformat())
    assert fired == case["expected_fires"]
    assert any(p.severity == "error" for p in schedule.problems) == case["expected_error"]


@pytest.mark.parametrize("case", cases("inputs.json", lambda case: "fires" in case))
def test_files_as_people_write_them(case, tmp_path):
    path = tmp_path / "schedule.conf"
    path.write_text(case["yaml"], encoding="utf-8")
    fired = [run.at for run in launches(case, load_schedule(path), by_wakeups)]
    assert fired == [datetime.fromisoformat(time) for time in case["fires"]]

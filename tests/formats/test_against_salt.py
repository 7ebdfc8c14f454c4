"""`check --salt` and Salt itself, on the same generated files.

Set MINIONKIT_SEEDS to a larger number for a wider search.
"""

import os
import random
from datetime import timezone

import pytest

from minionkit.formats import FormatError, ScheduleFile, check_paths
from minionkit.scheduler import Scheduler
from minionkit.testing import FakeClock
from tests.formats.generated import generate

pytestmark = [pytest.mark.salt, pytest.mark.filterwarnings("ignore")]
SEEDS = int(os.environ.get("MINIONKIT_SEEDS", "400"))


@pytest.fixture(scope="module")
def real():
    from tests.formats import real_salt

    return real_salt


@pytest.fixture(scope="module")
def salt(real, tmp_path_factory):
    return real.Salt(tmp_path_factory.mktemp("salt"))


def meant_calls(real, schedule):
    """Run our own scheduler over the same days, and return what `Salt.calls` should."""
    start = real.START.replace(tzinfo=timezone.utc)
    clock = FakeClock(start.timestamp() + 0.3)  # at Salt's first poll
    scheduler, calls = Scheduler(clock=clock, timezone="UTC", agent_id="test"), []
    scheduler.update(schedule)
    step, end = real.STEP.total_seconds(), real.STEPS * real.STEP.total_seconds()
    elapsed = 0.301
    while elapsed < end:
        for run in scheduler.due():
            if run.job.function == "demo.work":
                calls.append((int(elapsed // step), list(run.job.args), dict(run.job.kwargs)))
            scheduler.finish(run)
        wait = max(scheduler.next_wakeup() or end, 0.001)
        clock.advance(wait)
        elapsed += wait
    return calls


def is_spread(schedule):
    """Salt passes text as single characters, so the call that was written is never made."""
    jobs = [job for job in schedule.values() if isinstance(job, dict)]
    return any(isinstance(job.get("args"), str) for job in jobs)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_we_report_each_failure_and_difference_and_only_failures_as_errors(real, salt, seed):
    kind, text = generate(random.Random(seed))
    path = salt.root / ("jobs.conf" if kind == "config" else "jobs.sls")
    path.write_text(text)
    file = ScheduleFile(path, functions=["demo.work", "demo.other"], whens=real.WHENS)
    try:
        problems = file.salt_problems()
    except FormatError as error:
        problems = [error.as_problem()]
    severities = {each.severity for each in problems}
    shown = "\n".join([kind, text, *map(str, problems)])
    if file.is_template and "{{ nowhere }}" in text:
        return  # only rendering shows that a variable is undefined
    try:
        schedule = salt.read(kind, path)
        calls = salt.calls(schedule)
    except real.SaltFailed as failure:
        calls, schedule, raised = [], {}, str(failure)
    else:
        raised = None
    if raised:
        assert "error" in severities, f"{shown}\nSalt: {raised}"
    elif any(each.code == "misspelt-key" for each in problems):
        assert "minuets" in text, shown  # it is an error because Salt does run the job
    elif "error" in severities:
        # A job may still get its run at start, and those that `run_explicit` lists.
        listed = (71, 77) if "run_explicit" in text else ()
        later = [call for call in calls if call[0] not in (0, *listed)]
        assert not later or is_spread(schedule), f"{shown}\nSalt ran it: {later[:5]}"
    elif "warning" not in severities:
        meant = meant_calls(real, file.load())
        if any(each.code == "salt-splay" for each in problems):  # the drift is only remarked on
            assert bool(calls) == bool(meant), shown
        else:
            assert calls == meant, f"{shown}\nSalt: {calls[:9]}\nmeant: {meant[:9]}"


@pytest.mark.parametrize(("polls", "runs"), [((0.3, 1.3, 61.3), 4), ((20.3, 80.3), 1)])
def test_a_when_job_needs_a_poll_in_its_exact_second_after_the_first_day(salt, polls, runs):
    schedule = {"daily": {"function": "demo.work", "when": "9:30am"}}
    assert len(salt.calls(schedule, loop_interval=60, polls=polls)) == runs


@pytest.mark.parametrize("seed", range(60))
def test_a_config_folder_keeps_the_jobs_that_salt_keeps(tmp_path, seed):
    import salt.config

    chance, written = random.Random(seed), set()
    includes = {"minion": "include: [extra/*.conf]\n", "minion.d/a.conf": "include: ../more/*\n"}
    names = [*includes, "minion.d/A.conf", "minion.d/_schedule.conf", "extra/e.conf", "more/m.conf"]
    for hours, name in enumerate(names, 1):
        jobs = chance.sample("xyz", chance.randrange(3))
        (tmp_path / name).parent.mkdir(exist_ok=True)
        schedule = {job: {"function": "a.b", "hours": hours} for job in jobs}
        text = f"schedule: {schedule}\n" if jobs or chance.random() < 0.2 else ""
        (tmp_path / name).write_text(includes.get(name, "") + text)
        written |= {(name, job) for job in jobs}
    with (tmp_path / "minion").open("a") as file:
        file.write(f"id: test\nroot_dir: {tmp_path}\n")
    kept = salt.config.minion_config(str(tmp_path / "minion"))["schedule"]
    hidden = {
        (os.path.relpath(each.path, tmp_path), problem.job)
        for each in check_paths(tmp_path, salt=True)
        for problem in each.problems
        if problem.code == "shadowed"
    }
    assert written - hidden == {(names[spec["hours"] - 1], job) for job, spec in kept.items()}

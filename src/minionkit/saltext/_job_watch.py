"""The decisions of the `minionkit_jobs` engine: whom to ask, and what to announce. No I/O.

A `JobMonitor` judges the jobs. But a master's copy of a schedule grows old, so a job that turns
overdue is only *doubted* until its minion has been asked again. The answer may show that the job
was deleted or is still running. If none comes, the minion is *silent*, which is announced once, in
place of its jobs.
"""

import math
import random
import re
import time
from collections.abc import Collection, Mapping
from datetime import timedelta, timezone
from typing import Any

import attrs

from minionkit.clock import Clock
from minionkit.monitor import JobMonitor
from minionkit.saltext._question import QUESTION, Answer, read_answer

Event = dict[str, Any]  # has `minion` and `state`

_BATCH, _BATCH_GAP = 20, 2  # at most this many minions are asked in this many seconds
_REFRESH_MINUTES = 60, 120  # the least and most between two routine questions to one minion
_RUN_IN_GRACES = 12  # how late a run may be while the minion shows it under way
_MAX_STRAYS = 100
_EDITS = re.compile(r"schedule\.(add|modify|delete|purge|enable|disable|skip|postpone|reload|move)")
_UNPREDICTABLE = "Salt runs it at times that cannot be foreseen; see minionkit.check"
_SILENT = "the minion does not answer this master"


@attrs.define
class _Known:
    """What is known of a minion, and saved."""

    labels: dict[str, list[str]] | None = None  # these four are from the last `Answer`
    timings: dict[str, int] = attrs.Factory(dict)
    unpredictable: list[str] = attrs.Factory(list)
    offset: int | None = None
    announced: dict[str, str] = attrs.Factory(dict)  # each job's state
    unconfirmed: list[str] = attrs.Factory(list)  # doubted jobs that still show that state
    # Seconds by which a job's next result may be later than the monitor allows.
    allowance: dict[str, float] = attrs.Factory(dict)
    is_silent: bool = False


@attrs.define
class _Minion:
    known: _Known = attrs.Factory(_Known)
    next_question: float = -math.inf
    asked_at: float | None = None  # of the question that is not answered yet
    misses: int = 0  # unanswered questions in a row
    last_heard: float = -math.inf
    # The jobs that have not run since it started, if it did so after its last answer.
    waiting: set[str] = attrs.Factory(set)
    doubted: dict[str, float] = attrs.Factory(dict)  # since when
    # Results that fit no known job, as (name, function, retcode), with the latest last.
    strays: list[tuple[str, str, int]] = attrs.Factory(list)

    def ask_soon(self) -> None:
        self.next_question = -math.inf

    def allowances(self, answer: Answer, run_time: float) -> dict[str, float]:
        """Return the seconds to add to each job's deadline, for what this new answer shows."""
        # Salt counts in local time, so it stands still while daylight saving repeats an hour.
        before, after = self.known.offset, answer.offset
        setback = 0 if before is None or after is None else before - after
        return {
            job: max(
                self.known.allowance.get(job, 0),
                setback,
                answer.first_waits.get(job, 0) if job in self.waiting else 0,
                run_time if job in self.doubted and label in answer.running else 0,
            )
            for job, (label, _) in answer.labels.items()
        }


def _retcode(result: Mapping[str, Any]) -> int:
    """Judge a scheduled run as Salt judges a command. Its `success` alone is true too often."""
    match result:
        case {"retcode": int(retcode)} if retcode:
            return retcode
        case {"success": False} | {"return": {"result": False} | {"success": False}}:
            return 1
    return 0


class JobWatch:
    """Follows the scheduled jobs of a master's minions, from the events on its bus."""

    def __init__(
        self, *, grace: float = 300, clock: Clock = time, rng: random.Random | None = None
    ) -> None:
        self._monitor = JobMonitor(grace=grace, clock=clock)
        self._grace, self._clock, self._rng = grace, clock, rng or random.Random()
        self._patience = min(max(grace, 10), 30)  # seconds to wait for an answer
        self._minions: dict[str, _Minion] = {}
        self._to_review: dict[str, bool] = {}  # true if the minion's doubted jobs are confirmed
        self._events: list[Event] = []
        self._next_batch = -math.inf

    def expect(self, accepted: Collection[str]) -> None:
        """Follow the minions whose keys are accepted, and forget the others."""
        for name in self._minions.keys() - accepted:
            self._forget(name)
        for name in sorted(accepted - self._minions.keys()):
            self._minions[name] = _Minion()

    def _forget(self, name: str) -> None:
        self._monitor.forget(name)
        self._minions.pop(name, None)
        self._to_review.pop(name, None)

    def hear(self, tag: str, data: Mapping[str, Any]) -> None:
        """Take in an event from the master's bus."""
        match tag.split("/"), data:
            case ["salt", "minion", name, "start"], {"id": sender} if sender == name:
                minion = self._minions.setdefault(name, _Minion())  # its key may be brand new
                minion.waiting, minion.asked_at, minion.misses = set(minion.known.timings), None, 0
                self._heard_from(name)
                minion.ask_soon()
            case ["salt", "job", _, "ret", name], {"fun": function} if name in self._minions:
                self._heard_from(name)
                if function == list(QUESTION):
                    if answer := read_answer(data["return"], self._clock.time()):
                        self._learn(name, answer)
                elif isinstance(label := data.get("schedule"), str):
                    self._result(name, label, str(function), _retcode(data))
                elif _EDITS.match(str(function)):
                    self._minions[name].ask_soon()
            case ["salt", "run", _, "ret"], {
                "fun": "runner.minionkit.forget",
                "return": {"forgotten": names},
            }:
                for name in names:
                    self._forget(name)

    def _heard_from(self, name: str) -> None:
        minion = self._minions[name]
        minion.last_heard = now = self._clock.monotonic()
        if minion.known.is_silent:
            minion.known.is_silent = False
            self._events.append({"minion": name, "state": "back"})
            # Frequent jobs get time to recover, so that they need no events of their own.
            minion.doubted = dict.fromkeys(minion.doubted, now + self._grace)
            minion.ask_soon()

    def _result(self, name: str, label: str, function: str, retcode: int) -> None:
        minion, result = self._minions[name], (label, function, retcode)
        labels = minion.known.labels or {}
        named = [job for job, (its_label, _) in labels.items() if its_label == label]
        # Jobs can share a name, and Salt can run a `skip_function` under it.
        for job in [job for job in named if labels[job][1] == function] or named:
            reason = f"retcode {retcode}" if retcode else None
            self._monitor.heard(name, job, ok=not retcode, reason=reason)
            minion.known.allowance.pop(job, None)
            minion.waiting.discard(job)
            if retcode and minion.known.announced.get(job) != "failed":
                self._review(name, is_confirmed=False)  # now, or a quick success would hide it
        if not named and not label.startswith("__"):
            if result not in minion.strays:  # only once: it may be a job that no schedule shows
                minion.ask_soon()
            others = [each for each in minion.strays if each != result]
            minion.strays = [*others, result][-_MAX_STRAYS:]

    def _learn(self, name: str, answer: Answer) -> None:
        minion = self._minions[name]
        known = minion.known
        known.allowance = minion.allowances(answer, run_time=_RUN_IN_GRACES * self._grace)
        zone = None if answer.offset is None else timezone(timedelta(seconds=answer.offset))
        # A job that was late only by its old times is in the clear. A pause tells the monitor so.
        moved = [job for job in minion.doubted if answer.timings.get(job) != known.timings.get(job)]
        jobs = {
            job: attrs.evolve(each, enabled=False) if job in moved else each
            for job, each in answer.schedule.jobs.items()
        }
        self._monitor.expect(name, attrs.evolve(answer.schedule, jobs=jobs), timezone=zone)
        self._monitor.expect(name, answer.schedule, timezone=zone)
        known.labels, known.timings = answer.labels, answer.timings
        known.unpredictable, known.offset = answer.unpredictable, answer.offset
        for result in minion.strays:
            self._result(name, *result)
        names = {label for label, _ in answer.labels.values()}
        minion.strays = [each for each in minion.strays if each[0] not in names]
        minion.waiting, minion.asked_at, minion.misses = set(), None, 0
        minion.next_question = self._routine_time(*_REFRESH_MINUTES)
        self._to_review[name] = True

    def _routine_time(self, least: int, most: int) -> float:
        """Return a time so many minutes ahead. It is a whole minute, so that questions batch."""
        return 60 * (self._clock.monotonic() // 60 + self._rng.randint(least, most))

    def to_ask(self) -> list[str]:
        """Return the minions to send `QUESTION` now.

        They count as asked even if it cannot be sent, or a master that cannot publish, as on a full
        disk, would keep every overdue job in doubt.
        """
        now = self._clock.monotonic()
        if now < self._next_batch:
            return []
        self._next_batch = now + _BATCH_GAP
        due = {
            name: (not each.doubted, each.misses, each.next_question)
            for name, each in self._minions.items()
            if each.next_question <= now and each.asked_at is None
        }
        names = sorted(due, key=due.__getitem__)[:_BATCH]
        for name in names:
            self._minions[name].asked_at = now
        return names

    def poll(self) -> list[Event]:
        """Return the changes to announce. Call it every second or so."""
        now = self._clock.monotonic()
        for name, minion in self._minions.items():
            if minion.asked_at is not None and now >= minion.asked_at + self._patience:
                self._unanswered(name, now)
        for report in self._monitor.poll():
            self._to_review.setdefault(report.agent, False)
        for name, is_confirmed in self._to_review.items():
            self._review(name, is_confirmed=is_confirmed)
        events, self._events, self._to_review = self._events, [], {}
        return events

    def _unanswered(self, name: str, now: float) -> None:
        minion = self._minions[name]
        wait = self._patience * (2 ** min(minion.misses, 10) - 1)
        minion.next_question = min(now + wait, self._routine_time(*_REFRESH_MINUTES))
        minion.asked_at, minion.misses = None, minion.misses + 1
        # One question can be lost, as when the minion is signing in again.
        if minion.misses < 2 or not minion.doubted or minion.known.is_silent:
            return
        if now - minion.last_heard <= 2 * self._patience:  # it is there, but cannot tell
            self._to_review[name] = True
        else:
            minion.known.is_silent, minion.known.unconfirmed = True, []
            self._events.append({"minion": name, "state": "silent", "jobs": sorted(minion.doubted)})

    def _review(self, name: str, *, is_confirmed: bool) -> None:
        """Announce each job whose state has changed, unless it is overdue and still in doubt."""
        minion, rows, now = self._minions[name], self._rows(name), self._clock.monotonic()
        known, doubted = minion.known, {}
        for job, row in rows.items():
            if row["state"] == known.announced.get(job):
                continue
            if row["state"] == "overdue":
                since = minion.doubted.get(job, now)
                deadline = since + known.allowance.get(job, 0)
                if not is_confirmed or now < deadline:
                    doubted[job] = since
                    if is_confirmed:
                        minion.next_question = min(minion.next_question, deadline)
                    elif job not in minion.doubted and not known.is_silent:
                        minion.ask_soon()
                    continue
            known.announced[job] = row["state"]
            self._events.append({"minion": name, "job": job, **row})
        known.announced = {job: state for job, state in known.announced.items() if job in rows}
        known.unconfirmed = [
            job
            for job in doubted
            if not known.is_silent and (job in known.unconfirmed or job not in minion.doubted)
        ]
        minion.doubted = doubted

    def _rows(self, name: str) -> dict[str, dict[str, Any]]:
        rows = {}
        for job, report in self._monitor.status(name).items():
            row = rows[job] = report.to_dict()
            del row["agent"], row["job"]
            if job in self._minions[name].known.unpredictable and row["state"] != "failed":
                row.update(state="unwatched", reason=_UNPREDICTABLE)
        return rows

    def status(self, name: str) -> dict[str, dict[str, Any]] | None:
        """Return a minion's jobs as JSON data, or None if it has never told its schedule."""
        known = self._minions.get(name, _Minion()).known
        if known.labels is None:
            return None
        rows = self._rows(name)
        for job, row in rows.items():
            if row["state"] == "overdue" and known.is_silent:
                row["reason"] = _SILENT
            elif row["state"] == "overdue" and job in known.unconfirmed:
                row.update(state=known.announced.get(job, "new"), reason=None)
        return rows

    def snapshot(self) -> dict[str, Any]:
        """Return all that a restart must keep, as JSON data."""
        minions = {
            name: attrs.asdict(each.known, recurse=False) for name, each in self._minions.items()
        }
        return {"monitor": self._monitor.snapshot(), "minions": minions}

    def restore(self, snapshot: Any) -> None:
        """Take over from a snapshot.

        Raises:
            ValueError: It is damaged. Nothing has changed.
        """
        try:
            known = {name: _Known(**fields) for name, fields in snapshot["minions"].items()}
            self._monitor.restore(snapshot["monitor"])
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"its list of minions is damaged ({error!r})") from error
        for name in self._monitor.agents() - known.keys():  # only damage does that
            self._monitor.forget(name)
        for name, each in known.items():
            # One that has restarted or changed meanwhile is found by its results, or their lack.
            when = -math.inf if each.labels is None else self._routine_time(1, _REFRESH_MINUTES[0])
            self._minions[name] = _Minion(each, next_question=when)
            self._to_review[name] = False

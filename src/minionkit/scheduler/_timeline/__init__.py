"""When one job runs. Nothing here reads a clock, does I/O or knows how a run ends.

A *slot* is a time that the trigger names, and its *launch* is the slot plus splay. A *track* is a
cursor over a series of slots. A job's *timeline* merges three sources of launches: the *regular*
track (the interval, cron, or repeating times), the *dated* track (`once`, `run_explicit`), and
*extras* (single runs that were booked: at start-up, postponed, or to make up for missed slots).

Take `{cron: "0 * * * *", splay: 600}`, added at 08:50:

    08:50  The regular track is at slot 09:00, which launches at 09:04.
    09:04  `take` returns the run for 09:00. The track moves to 10:00, launching at 10:07.
    09:30  The machine is suspended until 12:20.
    12:20  `take` returns one skip for 10:00 to 11:00. The run for 12:00 is late, so it is booked
           as an extra, with splay, at 12:26. The track moves to 13:00.
    12:26  `take` returns the run for 12:00.

A cursor passes a slot only by returning it, as a run or within a skip, so each slot is accounted
for once. `Progress` is a timeline's whole state as plain data. An edit, a restart and a step of
the clock each build a new timeline from it, so none of them has firing rules of its own.

    timeline.py     firing: runs, skips and late runs
    track.py        the cursor
    filters.py      windows and splay
    progress.py     the state as data
    changes.py      a new job, an edited job, and downtime
    clock_jumps.py  steps of the wall clock
    boot.py         a clock that is wrong when the machine starts
    preview.py      looking ahead
"""

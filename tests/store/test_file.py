"""The file as people, Salt and the operating system see it."""

import errno
import itertools
import os
import stat
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import yaml

from minionkit import _files
from minionkit.formats import load_schedule
from minionkit.jobs import InvalidJob
from minionkit.store import Conflict, DamagedStore, JobNotFound, ScheduleStore, StoreError
from tests import DATA
from tests.store.helpers import codes, contents, job, periods, posix_only

HEAD = (DATA / "store-v2.conf").read_bytes().splitlines()[0] + b"\n"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_version_2_is_written_as_in_the_sample(store, path):
    store.put("backup", {"function": "cmd.run", "args": ["backup.sh"], "cron": "0 3 * * *"})
    store.put("__mine_interval", {"function": "mine.update", "minutes": 60})
    store.merge({"splay": 10, "report": job(kwargs={"to": "Zoë", "ratio": 1e-05})})
    store.sync("pillar", {"highstate": {"function": "state.apply", "hours": 1}, "backup": job()})
    store.pause("highstate")
    store.pause("report")
    spec = {"function": "mine.update", "minutes": 60}
    store.sync("internal", {"__mine_interval": spec, "__typo": job("5m")}, partial=True)
    assert path.read_text("utf-8") == (DATA / "store-v2.conf").read_text("utf-8")


@pytest.mark.parametrize("rewrite", [False, True])
@pytest.mark.parametrize("sample", ["store-v1.conf", "store-v2.conf"])
def test_the_sample_of_each_version_is_read(store, path, sample, rewrite):
    path.write_bytes((DATA / sample).read_bytes())
    if rewrite:
        assert store.merge({"splay": 10, "enabled": True}).warnings == ()
        assert list(yaml.safe_load(path.read_bytes())) == ["minionkit_store", "schedule"]
    schedule = ScheduleStore(path).read()
    assert {
        name: (each.enabled, schedule.sources(name)) for name, each in schedule.jobs.items()
    } == {
        "backup": (True, ("local", "pillar")),
        "__mine_interval": (True, ("internal",)),
        "report": (False, ("local",)),
        "highstate": (False, ("pillar",)),
    }
    assert schedule.settings.splay.end == 10


def test_a_job_that_version_1_set_aside_keeps_its_place_and_its_pause(store, path):
    path.write_bytes((DATA / "store-v1-set-aside.conf").read_bytes())
    assert (periods(store), store.read().sources("a")) == ({}, ("local", "controller"))
    store.put("b", job())
    assert list(yaml.safe_load(path.read_bytes())["schedule"]) == ["b"]
    store.merge({"a": {"seconds": 300}})
    assert (periods(store)["a"], store.read().jobs["a"].enabled) == (300, False)


@pytest.mark.parametrize("of_version_1", ["", ", version: 1, sources: {pillar: {}}"])
def test_the_salt_extensions_options_are_left_alone(store, path, of_version_1):
    path.write_text(f"minionkit: {{guard: true{of_version_1}}}\nschedule: {{}}\n")
    assert store.read().problems == ()
    store.sync("pillar", {"a": job()})
    assert yaml.safe_load(path.read_bytes())["minionkit"] == {"guard": True}
    assert (periods(store), store.read().problems) == ({"a": 60}, ())


def test_any_write_frees_the_extensions_key_from_version_1(store, path):
    for file in (path, path.with_name(f"{path.name}.last-good")):
        file.write_bytes((DATA / "store-v1.conf").read_bytes())
    assert not store.resume_all()
    assert list(yaml.safe_load(path.read_bytes())) == ["minionkit_store", "schedule"]


@pytest.mark.parametrize("source", ["local (set aside)", "paused", "version"])
def test_a_source_may_have_a_name_that_the_format_uses(store, path, source):
    store.sync(source, {"a": job()})
    store.pause("a")
    schedule = ScheduleStore(path).read()
    assert (schedule.sources("a"), schedule.jobs["a"].enabled) == ((source,), False)


def test_a_local_job_that_is_indented_too_far_still_hides_another(store, path):
    path.write_text(yaml.safe_dump({"schedule": {"b": job(a=job(enabled=False))}}))
    store.sync("pillar", {"a": job()})
    assert "a" not in periods(store)


def test_a_stored_job_with_a_slip_stays_in_the_file_and_does_not_run(store, path):
    path.write_text("schedule: {a: {function: test.ping, seconds: 60, disabled: true}}")
    store.sync("pillar", {"a": job()})
    assert (periods(store), codes(store.read().problems)) == ({}, ["misspelt-key", "shadowed"])
    assert yaml.safe_load(path.read_bytes())["schedule"] == {"a": job(disabled=True)}


def test_a_local_job_that_lost_its_indent_still_hides_another(store, path):
    store.sync("pillar", {"a": job()})
    store.merge({"b": job(), "a": job(enabled=False)})
    path.write_bytes(path.read_bytes().replace(b'\n  "a"', b'\n"a"'))
    assert periods(store) == {"b": 60}
    assert codes(store.read().problems) == ["misplaced-job", "shadowed"]


def test_an_empty_schedule_is_a_mapping(store, path):
    store.put("a", job())
    store.remove("a")
    assert "\nschedule: {}\n" in path.read_text()


def test_salt_can_see_local_pauses(store, path):
    store.put("a", job())
    before = path.read_bytes()
    store.pause("a")
    store.pause_all()
    assert yaml.safe_load(path.read_bytes())["schedule"] == {
        "a": job(enabled=False),
        "enabled": False,
    }
    store.resume("a")
    store.resume_all()
    assert path.read_bytes() == before


def test_switching_a_paused_job_on_by_hand_ends_the_pause(store, path):
    store.put("a", job())
    store.pause("a")
    path.write_bytes(path.read_bytes().replace(b"false", b"true"))
    store.put("a", job(5))
    assert store.read().jobs["a"].enabled


@pytest.mark.parametrize("sample", sorted(DATA.glob("salt-files/*.conf")), ids=lambda p: p.name)
def test_a_file_that_salt_wrote_keeps_every_value(store, path, sample):
    path.write_bytes(sample.read_bytes())
    assert store.read().jobs == load_schedule(sample).jobs
    assert codes(store.put("new", job()).warnings) == ["original-kept"]
    expected = {**yaml.safe_load(sample.read_bytes())["schedule"], "new": job()}
    assert yaml.safe_load(path.read_bytes())["schedule"] == expected


ODD = """\
master: [a, b]
timeout: 1:30
7: {yes: ~}
key: !!binary /wA=
minionkit_store: {later: [1]}
schedule:
  enabled: true
  good: &good {function: test.ping, seconds: 5, mine: {x: 2.5e+3}}
  alias: {<<: *good, seconds: 6}
  bad: {function: test.ping, seconds: 5m, limit: {1: -.inf}}
  raw: {function: test.echo, seconds: 5, args: [!!binary /wA=]}
  stray: text
  404: {function: test.ping, seconds: 5}
"""


def test_a_write_keeps_what_it_did_not_touch(store, path):
    path.write_text(ODD)
    expected = yaml.safe_load(ODD)
    expected["minionkit_store"]["version"] = 2
    for name, warnings in (("one", ["original-kept"]), ("two", [])):
        assert codes(ScheduleStore(path).put(name, job()).warnings) == warnings
        expected["schedule"][name] = job()
        assert yaml.safe_load(path.read_bytes()) == expected


def test_invalid_jobs_can_be_repaired_replaced_and_removed(store, path):
    path.write_text(ODD)
    with pytest.raises(InvalidJob):
        store.merge({"bad": {"args": [1]}})
    with pytest.raises(StoreError, match="not a job"):
        store.pause("stray")
    store.merge({"bad": {"seconds": 300, "limit": None}})
    store.put("stray", job())
    store.merge({"404": None, "raw": None})
    assert not [problem for problem in store.read().problems if problem.severity == "error"]
    assert {"bad", "stray"} <= set(periods(store))


def test_a_name_that_yaml_read_as_a_number_is_removed_by_its_text(store, path):
    path.write_text(ODD)
    assert store.remove("404").removed == ("404",)
    with pytest.raises(JobNotFound):
        store.remove("404")


def test_a_job_may_rely_on_the_skip_window_of_its_source_or_the_schedule(store):
    lunch = {"skip_during_range": {"start": "13:00", "end": "14:00"}}
    relies = job(run_after_skip_range=True)
    assert store.sync("pillar", {"a": relies, **lunch}).warnings == ()
    assert codes(store.put("b", relies).warnings) == ["no-skip-range"]
    assert [(each.code, each.job) for each in store.read().problems] == [("no-skip-range", "b")]
    store.merge(lunch)
    assert store.put("c", relies).warnings == store.sync("other", {"d": relies}).warnings == ()
    assert store.read().problems == ()


def test_problems_have_their_lines(store, path):
    def lines(store):
        rows = path.read_text().splitlines()
        return [rows[problem.line - 1] for problem in store.read().problems if problem.job == "bad"]

    path.write_text("schedule:\n  bad:\n    function: test.ping\n    seconds: 5m\n")
    assert lines(store) == ["    seconds: 5m"]
    store.sync("pillar", {"a": job()})
    expected = ['  "bad": {"function": "test.ping", "seconds": "5m"}']
    assert lines(store) == lines(ScheduleStore(path)) == expected


@pytest.mark.parametrize("line", ["seconds: 5  # why", "when: 17:00", "seconds: 0x5"])
def test_a_hand_written_file_is_kept_whatever_it_holds(store, path, line, caplog):
    original = f"schedule:\n  a:\n    function: test.ping\n    {line}\n"
    path.write_text(original)
    before = store.read().jobs["a"]
    with store.transaction(dry_run=True) as writes:
        writes.put("b", job())
    assert not store.merge({})
    assert list(contents(path.parent)) == [path.name]

    (warning,) = store.put("b", job()).warnings
    (kept,) = path.parent.glob("*.original-*")
    assert kept.read_text() == original
    assert kept.name in warning.hint
    assert kept.name in caplog.text
    assert ScheduleStore(path).read().jobs["a"] == before
    assert 1020 not in yaml.safe_load(path.read_bytes())["schedule"]["a"].values()
    assert codes(store.put("c", job()).warnings) == []


def test_an_edit_of_equal_size_and_time_is_noticed(store, path):
    revision = store.put("a", job(60)).revision
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"60", b"61"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(Conflict), store.transaction(expected=revision) as writes:
        writes.put("b", job())
    assert periods(store) == {"a": 61}


def test_a_hand_edit_leaves_the_other_jobs_the_same_objects(store, path):
    text = "schedule:\n  a: {function: test.ping, hours: 1}\n  b: {function: test.ping, days: 1}\n"
    path.write_text(text)
    before = store.read().jobs
    path.write_text(text.replace("days: 1", "days: 2"))
    assert [store.read().jobs[name] is before[name] for name in "ab"] == [True, False]


def test_reading_and_refused_writes_create_nothing(tmp_path):
    store = ScheduleStore(tmp_path / "minion.d" / "s.conf")
    store.read()
    store.recover()
    store.sync("pillar", {})
    with pytest.raises(InvalidJob):
        store.merge({"a": {}})
    assert contents(tmp_path) == {}
    store.put("a", job())
    assert periods(ScheduleStore(tmp_path / "minion.d" / "s.conf")) == {"a": 60}


def test_a_write_that_changes_nothing_writes_nothing(store, path):
    def identities():
        return {(each.stat().st_ino, each.stat().st_mtime_ns) for each in path.parent.iterdir()}

    store.put("a", job())
    before = identities()
    assert not store.put("a", job())
    assert identities() == before


def test_putting_an_equal_job_mends_a_spelling_that_salt_ignores(store, path):
    path.write_text("schedule: {a: {function: test.ping, seconds: 60, job_args: [1]}}")
    assert store.put("a", job(args=[1])).changed == ("a",)


def test_a_relative_path_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = ScheduleStore("s.conf")
    monkeypatch.chdir(tmp_path.parent)
    store.put("a", job())
    assert (tmp_path / "s.conf").exists()


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(StoreError, match="Cannot read"):
        ScheduleStore(tmp_path).put("a", job())


@posix_only
def test_a_pipe_is_refused_without_waiting(store, path):
    os.mkfifo(path)
    with pytest.raises(StoreError, match="Not a regular file"):
        store.read()


@posix_only
def test_new_files_are_private_and_modes_are_kept(store, path):
    umask = os.umask(0)
    try:
        store.put("a", job())
    finally:
        os.umask(umask)
    assert {mode(each) for each in path.parent.iterdir()} == {0o600}
    path.chmod(0o640)
    store.put("b", job())
    assert mode(path) == 0o640
    path.unlink()
    store.recover()
    assert mode(path) == 0o640


def let_a_stranger_read(path, kind):
    if sys.platform != "linux":
        pytest.skip("sets a Linux access list")
    anyone = 2**32 - 1
    entries = [(1, 6, anyone), (2, 4, 1234), (4, 0, anyone), (16, 4, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", acl)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("this file system has no access lists")
    return acl


def test_an_access_list_is_kept(store, path):
    store.put("a", job())
    acl = let_a_stranger_read(path, "access")
    store.put("b", job())
    assert os.getxattr(path, "system.posix_acl_access") == acl
    assert mode(path) == 0o640


def test_a_file_without_an_access_list_does_not_gain_its_folders(store, path):
    store.put("a", job())
    path.chmod(0o640)
    let_a_stranger_read(path.parent, "default")
    store.put("b", job())
    for file in (path, path.with_name(f"{path.name}.last-good")):
        assert "system.posix_acl_access" not in os.listxattr(file)
        assert mode(file) == 0o640


@posix_only
def test_a_symlink_is_kept_and_shares_the_lock(store, path, tmp_path):
    real = tmp_path / "elsewhere" / "real.conf"
    path.symlink_to(real)
    store.put("a", job())
    assert path.is_symlink()
    assert periods(ScheduleStore(real)) == {"a": 60}
    with _files.locked(f"{real}.lock", timeout=0), pytest.raises(StoreError, match="lock"):
        ScheduleStore(path, timeout=0).put("b", job())


def test_a_write_succeeds_although_a_reader_has_the_file_open(store, path):
    store.put("a", job())
    before = path.read_bytes()
    with ThreadPoolExecutor(1) as pool, path.open("rb") as reader:
        write = pool.submit(store.put, "b", job())
        threading.Event().wait(0.2)  # on Windows the writer waits for this reader
        assert reader.read() == before
    assert write.result().added == ("b",)


@pytest.mark.skipif(os.name != "nt", reason="only Windows lets a reader block a rename")
def test_a_reader_that_never_closes_gives_a_clear_error(store, path):
    store.put("a", job())
    before = contents(path.parent)
    with path.open("rb"), pytest.raises(StoreError, match="Close any program"):
        ScheduleStore(path, timeout=0.1).put("b", job())
    assert contents(path.parent) == before


@pytest.fixture
def settled(store, monkeypatch):
    """A store whose file has long been as it is."""
    seconds = itertools.count(0, 10)
    monkeypatch.setattr("minionkit.store._file.time", Mock(monotonic=lambda: next(seconds)))
    store.put("a", job(60))
    assert store.read() is store.read()
    time.sleep(0.02)  # the file system's clock cannot be faked
    return store


@posix_only
def test_an_unchanged_file_is_not_opened_again(settled, monkeypatch):
    before = settled.read()
    monkeypatch.setattr(os, "open", None)
    assert settled.read() is before


def test_an_edit_of_a_settled_file_is_noticed_whatever_its_size_and_time(settled, path):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"60", b"61"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert periods(settled) == {"a": 61}


def test_an_edit_within_one_step_of_the_file_systems_clock_is_noticed(store, path, monkeypatch):
    store.put("a", job(60))
    status, real = path.stat(), os.stat
    monkeypatch.setattr(os, "stat", lambda name: status if name == str(path) else real(name))
    monkeypatch.setattr("minionkit.store._file.time", Mock(monotonic=lambda: 0))
    assert store.read() is store.read()
    path.write_bytes(path.read_bytes().replace(b"60", b"61"))
    assert periods(store) == {"a": 61}


def test_too_many_jobs_are_refused_before_they_are_checked(store, path):
    rows = b"".join(b'  "%d": 0\n' % number for number in range(200_001))
    path.write_bytes(HEAD + b"schedule:\n" + rows + b"# end\n")
    with pytest.raises(DamagedStore, match="limit of 200,000 jobs"):
        store.read()
    with pytest.raises(StoreError, match="at most 200,000 jobs"):
        store.sync("pillar", dict.fromkeys(range(200_001)), partial=True)


def test_no_write_takes_a_store_past_the_limit(store, path, monkeypatch):
    monkeypatch.setattr("minionkit.store._reader.MAX_JOBS", 2)
    store.put("a", job())
    store.sync("pillar", {"b": job()})
    with pytest.raises(StoreError, match=r"Nothing was changed.*limit of 2 jobs"):
        store.put("c", job())
    assert list(periods(ScheduleStore(path))) == ["a", "b"]

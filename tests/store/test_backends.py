import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from minionkit import UsageError
from minionkit.store import (
    Backend,
    Conflict,
    DamagedStore,
    MemoryBackend,
    ScheduleStore,
    Stored,
    StoreError,
    UnconfirmedWrite,
)
from minionkit.testing._store import FaultyStore
from tests import DATA
from tests.store.contract import StoreContract
from tests.store.helpers import codes, job, periods


class TestFile(StoreContract):
    @pytest.fixture
    def location(self, path):
        return path


class TestMemory(StoreContract):
    @pytest.fixture
    def location(self):
        return MemoryBackend()


class Hashed(Backend):
    """The weakest backend that the interface allows: equal data has an equal revision."""

    def __init__(self):
        self.data, self.mutex = None, threading.RLock()

    def load(self):
        data = self.data
        return Stored(data, hashlib.sha256(data or b"").hexdigest())

    def save(self, data, *, expected):
        with self.mutex:
            if self.load().revision != expected:
                return None
            self.data = data
            return self.load().revision


class TestUsersBackend(StoreContract):
    @pytest.fixture
    def location(self):
        return Hashed()

    def test_an_edit_under_the_stamp_of_a_no_op_is_noticed(self, store, location):
        store.put("a", job(5))
        store.put("a", job(5))
        assert periods(store) == {"a": 5}
        location.data = location.data.replace(b'"seconds": 5', b'"seconds": 6')
        assert periods(store) == {"a": 6}

    def test_a_no_op_keeps_hand_written_text(self, store, location):
        location.data = text = b"schedule: {}  # mine"
        assert not store.sync("pillar", {})
        assert location.data.startswith(text + b"\n# write ")

    def test_the_stamped_sample_opens_here_and_as_a_file(self, store, location, path):
        location.data = (DATA / "store-v1-stamped.conf").read_bytes()
        path.write_bytes(location.data)
        assert ScheduleStore(path).put("b", job()).warnings == ()
        assert periods(store) == {"a": 60}

    @pytest.mark.parametrize("use", [ScheduleStore.read, ScheduleStore.resume_all])
    def test_a_return_to_a_backup_is_reported_until_the_next_write(self, store, location, use):
        store.put("purge", job())
        backup = location.data
        other = ScheduleStore(location)
        other.put("billing", job())
        other.pause("purge")
        use(store)
        location.data = backup
        for _ in range(2):
            assert codes(store.read().problems) == ["jobs-dropped", "pauses-dropped"]
        assert "'billing'" in store.read().problems[0].message
        assert codes(other.resume_all().warnings) == ["jobs-dropped", "pauses-dropped"]
        assert store.read().problems == other.read().problems == ()

    @pytest.mark.parametrize("writes", [1, 2, 20])
    def test_a_return_to_a_backup_is_noticed_behind_later_writes(self, store, location, writes):
        store.put("a", job())
        backup = location.data
        store.put("billing", job())
        location.data = backup
        for seconds in range(writes):
            ScheduleStore(location).put("a", job(1 + seconds))
        assert codes(store.read().problems) == ["jobs-dropped"]

    @pytest.mark.parametrize("writes", [0, 30, 31, 32, 40])
    def test_another_writers_removal_is_no_loss(self, store, location, writes):
        store.merge({"a": job(), "b": job()})
        ScheduleStore(location).remove("a")
        for _ in range(writes):
            ScheduleStore(location).resume_all()
        assert (periods(store), store.read().problems) == ({"b": 60}, ())

    def test_content_that_vanishes_is_served_until_a_write_restores_it(self, store, location):
        store.put("a", job())
        location.data = None
        assert (periods(store), codes(store.read().problems)) == ({"a": 60}, ["file-deleted"])
        store.put("b", job())
        assert periods(ScheduleStore(location)) == {"a": 60, "b": 60}


class Contested(Backend):
    """A backend of a user's own, on which a rival's write comes first `races` times."""

    def __init__(self, races):
        self.shared = MemoryBackend()
        self.races = races

    def load(self):
        return self.shared.load()

    def save(self, data, *, expected):
        if self.races:
            ScheduleStore(self.shared).put(f"rival-{self.races}", job())
            self.races -= 1
        return self.shared.save(data, expected=expected)


def test_a_lost_race_is_applied_again_to_the_winners_state():
    store = ScheduleStore(Contested(races=3))
    assert store.put("mine", job()).added == ("mine",)
    assert set(periods(store)) == {"mine", "rival-1", "rival-2", "rival-3"}


def test_retries_are_bounded():
    store = ScheduleStore(Contested(races=10**9), timeout=0.05)
    with pytest.raises(Conflict, match="kept changing Contested"):
        store.put("mine", job())
    assert "mine" not in periods(store)


def test_a_backend_with_no_copy_says_so():
    backend = MemoryBackend()
    backend.save(b"schedule: [", expected=backend.load().revision)
    with pytest.raises(DamagedStore, match="no good copy"):
        ScheduleStore(backend).recover()


def test_a_backend_that_cannot_keep_comments_still_warns():
    backend = MemoryBackend()
    backend.save(b"schedule: {}  # mine", expected=backend.load().revision)
    assert codes(ScheduleStore(backend).put("a", job()).warnings) == ["original-kept"]


@pytest.mark.parametrize("path", [None, "", 3, "a\0b"])
def test_a_bad_location_is_refused(path):
    with pytest.raises(UsageError, match="path"):
        ScheduleStore(path)


def test_other_misuse_is_refused(store, path):
    with pytest.raises(UsageError, match="timeout"):
        ScheduleStore(path, timeout=-1)
    with pytest.raises(UsageError, match="source"):
        store.sync("", {})
    with pytest.raises(UsageError, match="name"):
        store.remove(["a"])
    with pytest.raises(UsageError, match="revision"), store.transaction(expected=store.read()):
        pass


class TestFaultyStore:
    def test_failed_writes_change_nothing(self):
        store = FaultyStore()
        store.fail_writes(times=2)
        for _ in range(2):
            with pytest.raises(StoreError, match="nothing was changed"):
                store.put("a", job())
        assert periods(store) == {}
        assert store.put("a", job())

    def test_a_fault_lasts_until_it_is_cleared(self):
        store = FaultyStore()
        store.put("a", job())
        store.fail_reads()
        for call in (store.read, store.read, store.pause_all):
            with pytest.raises(StoreError):
                call()
        store.clear_faults()
        assert periods(store) == {"a": 60}

    def test_a_lost_acknowledgement(self):
        store = FaultyStore()
        store.lose_acknowledgements(times=1)
        with pytest.raises(UnconfirmedWrite):
            store.put("a", job())
        assert periods(store) == {"a": 60}

    @pytest.mark.parametrize("jobs", [{}, {"a": job()}])
    def test_damage_lasts_until_recovery(self, jobs):
        store = FaultyStore()
        store.merge(jobs)
        store.damage()
        for call in (store.read, store.pause_all):
            with pytest.raises(DamagedStore):
                call()
        assert store.recover()
        assert set(periods(store)) == set(jobs)


def test_threads_that_lose_a_race_retry_in_turn():
    class Remote(MemoryBackend):
        saves = 0

        def save(self, data, *, expected):
            self.saves += 1
            time.sleep(0.002)  # the way to the server, on which others can overtake
            return super().save(data, expected=expected)

    store, start = ScheduleStore(backend := Remote()), threading.Barrier(64)
    with ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda n: (start.wait(), store.put(f"j{n}", job())), range(64)))
    assert len(store.read().jobs) == 64
    assert backend.saves <= 3 * 64


def test_a_null_splay_is_stored_since_salt_reads_it():
    store = ScheduleStore(MemoryBackend())
    store.put("a", job())
    assert store.put("a", job(splay=None)).changed == ("a",)

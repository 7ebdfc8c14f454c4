"""When the DNS engine leaves a working link, on simulated time."""

import random

import pytest

from minionkit.saltext._follower import SETTLE, Follower


def moves(answer_at, *, ttl, seconds=7200):
    """Drive a Follower as the engine does. Return the (time, address) of each move."""
    follower, link, now, made = Follower(), answer_at(0)[0], 0, []
    while now < seconds:
        answer = answer_at(now)
        follower.observe(now, answer, ttl, [link])
        if follower.is_misplaced() and follower.may_attempt(now) and follower.is_repointed(now):
            follower.attempted(now)
            link = answer[0]
            made.append((now, link))
            follower.observe(now, answer, ttl, [link])
        now += 1 if follower.is_settling(now) else ttl
    return made


def timeline(*changes):
    return lambda now: [list(addresses) for at, addresses in changes if at <= now][-1]


@pytest.mark.parametrize("ttl", [2, 30, 300])
def test_a_re_pointed_name_is_followed_once(ttl):
    assert moves(timeline((0, "a"), (600, "b")), ttl=ttl) == [(600 + SETTLE, "b")]


def test_an_added_address_moves_nothing_until_the_old_one_goes():
    assert moves(timeline((0, "a"), (100, "ba"), (102, "b")), ttl=2) == [(102 + SETTLE, "b")]


def test_an_operator_may_switch_back_and_forth():
    made = moves(timeline((0, "a"), (20, "b"), (40, "a"), (60, "b"), (80, "a")), ttl=2)
    assert made == [(26, "b"), (46, "a"), (66, "b"), (86, "a")]


def test_a_mistake_that_is_undone_at_once_moves_nothing():
    assert moves(timeline((0, "a"), (100, "b"), (102, "a")), ttl=2) == []


@pytest.mark.parametrize("ttl", [2, 60])
@pytest.mark.parametrize("size", [2, 3, 10])
def test_a_pool_that_rotates_with_each_query_moves_nothing(size, ttl):
    turns = iter(range(10**6))
    assert moves(lambda now: [str(next(turns) % size)], ttl=ttl) == []


@pytest.mark.parametrize("seed", range(10))
def test_a_random_pool_moves_a_link_once_at_most(seed):
    choose = random.Random(seed).choice
    assert len(moves(lambda now: [choose("ab")], ttl=5)) <= 1


@pytest.mark.parametrize(("ttl", "expected"), [(2, 0), (5, 0), (60, 2)])
def test_a_pool_behind_a_cache_is_recognised_by_its_third_change(ttl, expected):
    assert len(moves(lambda now: [str(now // ttl % 3)], ttl=ttl)) == expected


@pytest.mark.parametrize("second", ["a", "c"])
def test_a_rollback_or_correction_one_ttl_later_is_followed(second):
    made = moves(timeline((0, "a"), (600, "b"), (900, second)), ttl=300)
    assert [address for _, address in made] == ["b", second]
    assert made[-1][0] <= 900 + 300 + SETTLE


def test_a_pool_that_rotates_far_slower_than_its_ttl_is_recognised_at_its_sixth_change():
    assert len(moves(lambda now: [str(now // 300 % 3)], ttl=5, seconds=86_400)) == 5


def test_a_former_pool_is_followed_once_it_has_been_still():
    ((at, address),) = moves(lambda now: [str(now // 2 % 3) if now < 600 else "new"], ttl=2)
    assert (600 < at <= 600 + 21 * 2, address) == (True, "new")


def test_a_minion_that_has_never_signed_in_is_left_to_salt():
    follower = Follower()
    follower.observe(0, ["a"], 2, [])
    follower.observe(100, ["b"], 2, [])
    assert not follower.is_misplaced()


def test_attempts_that_change_nothing_slow_down_and_a_success_resets_them():
    follower, attempts = Follower(), []
    for now in range(500):
        follower.observe(now, ["b"], 2, ["a"])
        if follower.may_attempt(now):
            follower.attempted(now)
            attempts.append(now)
    assert attempts == [0, 8, 24, 56, 120, 240, 360, 480]
    follower.observe(500, ["b"], 2, ["b"])
    assert (follower.is_misplaced(), follower.may_attempt(500)) == (False, True)

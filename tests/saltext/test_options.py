import pytest

from minionkit import UsageError
from minionkit.saltext._options import read_options

DEFAULTS = {
    "guard": False,
    "salt_presence_tags": False,
    "interval": 10,
    "lost_after": None,
    "grace": 300,
}


@pytest.mark.parametrize("opts", [{}, {"minionkit": None}, {"minionkit": {"interval": None}}])
def test_nothing_written_gives_the_defaults(opts):
    assert read_options(opts) == DEFAULTS


def test_an_engines_own_arguments_win():
    options = read_options({"minionkit": {"interval": 5, "guard": True}}, interval=0.5)
    assert options == {**DEFAULTS, "guard": True, "interval": 0.5}


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (True, "such as 'guard: true'"),
        ({"guard": "false"}, "'guard' must be True or False"),
        ({"interval": "10s"}, "'interval' must be a number of seconds"),
        ({"interval": True}, "'interval' must be a number of seconds"),
        ({"lost_after": 0}, "'lost_after' must be a number of seconds"),
    ],
)
def test_a_wrong_value_is_refused_by_name(written, words):
    with pytest.raises(UsageError, match=words):
        read_options({"minionkit": written})


def test_a_misspelt_option_is_logged(caplog):
    assert read_options({"minionkit": {"gaurd": True}})["guard"] is False
    assert "no option 'gaurd'; it has guard" in caplog.text


def test_an_old_stores_block_in_place_of_the_options_is_named(caplog):
    read_options({"minionkit": {"version": 1}})
    assert "A store's file of format 1 hides" in caplog.text

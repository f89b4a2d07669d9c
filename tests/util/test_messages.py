"""A user's text stays text in errors and on a terminal."""

import pytest

from dnc._cli import terminal
from dnc._training.callbacks import Progress
from dnc._util import checks

CODES, SPELT = "a\x1b[2J\r\x9b\u202e\tb\n", r"a\x1b[2J\r\x9b\u202e" + "\tb\n"


@pytest.mark.parametrize("show", [terminal.say, terminal.note, Progress(quiet=False).say])
def test_control_codes_are_spelt_out_on_a_terminal(show, capsys):
    show(CODES)
    assert "".join(capsys.readouterr()) == SPELT + "\n"


@pytest.mark.parametrize("kind", [checks.UserError, checks.SettingError, checks.SettingWarning])
def test_control_codes_are_spelt_out_in_a_message(kind):
    assert str(kind(CODES)) == SPELT


def test_only_our_own_marks_become_flags():
    error = checks.SettingError(f"my @work/a.csv has {checks.literal('@time')}; set @target.")
    assert str(error) == "my @work/a.csv has @time; set target."
    assert error.for_flags == "my @work/a.csv has @time; set --target."

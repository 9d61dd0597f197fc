"""A diagnosis in the terminal."""

import fedskew as fs


def test_the_terminal_fits_a_screen_and_says_nothing_twice(clinics):
    lines = str(fs.diagnose(clinics, "grade", "site", ignore="id")).splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 100
    assert len(set(filter(None, lines))) == len(list(filter(None, lines)))

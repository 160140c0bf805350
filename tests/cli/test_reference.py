from tests.support.reference import PAGE, fresh_page


def test_the_manual_has_the_help_of_every_command():
    assert PAGE.read_text("utf-8") == fresh_page(), "Run `python -m tests.support.reference`."

import os


def move_home(monkeypatch, home):
    """Work in `home`, with none of the variables or settings files of whoever runs the tests."""
    for name in list(os.environ):
        if name.startswith(("CLAWGATE_", "PROVIDER_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)

"""A throwaway PostgreSQL on a loopback port."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.process import free_port

PASSWORD = "not-for-any-log"


class Server:
    def __init__(self, folder, durable):
        self.port = free_port()
        self._folder = folder
        self._options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={durable} -c shared_buffers=32MB"

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def url(self, database):
        return f"postgresql://clawgate:{PASSWORD}@127.0.0.1:{self.port}/{database}?sslmode=disable"

    def create(self):
        (self._folder / "password").write_text(PASSWORD)
        self._run("initdb", "-U", "clawgate", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-sync")

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", self._options)

    def stop(self, mode="fast"):
        """`immediate` is a crash."""
        self._run("pg_ctl", "stop", "-m", mode)

    @contextmanager
    def database(self, options=""):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(4)}"
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        yield self.url(name)
        query(self.url("postgres"), f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, program, *arguments):
        done = subprocess.run(
            [program_path(program), "-D", "data", *arguments],
            cwd=self._folder,
            env={"LC_ALL": "C"},
            capture_output=True,
            text=True,
            **_unprivileged(),
        )
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def running_server(durable=False):
    with tempfile.TemporaryDirectory(prefix="clawgate-postgres-") as folder:
        if who := _unprivileged():
            os.chown(folder, who["user"], who["group"])
        server = Server(Path(folder), durable)
        server.create()
        server.start()
        try:
            yield server
        finally:
            if Path(folder, "data", "postmaster.pid").exists():
                server.stop("immediate")


def query(url, statement, *values):
    import psycopg  # An extra, which the default suite does without.

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []


def stored_transcripts(url):
    """The bytes of each transcript, by its id."""
    whole = "SELECT session, string_agg(line, '' ORDER BY number) FROM clawgate.lines GROUP BY session"
    return dict(query(url, whole))


def program_path(name):
    """Debian keeps the servers' programs off the PATH."""
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin")), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is missing. On Debian: apt-get install postgresql nginx-light"
    return found


def _unprivileged():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

"""The reference in docs/cli.md, made from real help. `python -m tests.support.reference` rewrites it."""

import click

from gateway.cli import main
from tests.support.process import ROOT

PAGE = ROOT / "docs/cli.md"

_HEADING = "\n## Reference\n"
_WIDTH = 100


def fresh_page():
    opening = PAGE.read_text("utf-8").partition(_HEADING)[0]
    return opening + _HEADING + "".join(_sections(main, "clawgate", None))


def _sections(command, name, parent):
    context = command.context_class(
        command, parent, name, terminal_width=_WIDTH, max_content_width=_WIDTH, **command.context_settings
    )
    yield f"\n### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for each in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _sections(command.get_command(context, each), each, context)


if __name__ == "__main__":
    PAGE.write_text(fresh_page(), "utf-8")

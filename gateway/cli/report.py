"""`clawgate report`: what compaction has cost and saved in a session."""

import click

from gateway.cli.admin import Admin, admin_command, path_of
from gateway.cli.printing import json_option, say, say_json, say_table
from gateway.context.report import Report


@click.command()
@click.argument("session")
@json_option
@admin_command
def report(admin: Admin, session: str, as_json: bool) -> None:
    """Show what compaction cost and saved in SESSION, which is a key, an id or `last`."""
    figures = admin.get(path_of(admin.session(session), "report"), Report)
    (say_json if as_json else print_report)(figures)


def print_report(report: Report) -> None:
    say(f"Turns: {report.turns:,}. Compactions: {report.compactions:,}.\n")
    if report.fields:
        _print_pack(report)
    costs = {"Turns": report.turn_usage, "Summaries": report.summary_usage, "Flushes": report.flush_usage}
    say_table(
        ("Tokens for", "Input", "Of it cached", "Output"),
        [(name, usage.input, usage.cache_read, usage.output) for name, usage in costs.items()],
    )
    rate = "not reported" if report.cache_hit_rate is None else f"{report.cache_hit_rate:.1%}"
    say(f"\nCache hit rate: {rate}")
    say(f"Input tokens saved: {report.input_saved:,}, or {report.net_saved:,} net of summaries and flushes")


def _print_pack(report: Report) -> None:
    say_table(
        (f"Pack v{report.pack_version}", "Items", "Tokens before", "After"),
        [
            *((row.field, row.items, row.before, row.after) for row in report.fields),
            (
                "whole pack",
                sum(row.items for row in report.fields),
                report.tokens_before,
                report.tokens_after,
            ),
        ],
    )
    say(f"\nRatio: {report.ratio:.1f} to 1\n" if report.ratio else "")

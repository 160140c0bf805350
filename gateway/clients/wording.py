"""How the text that clients write by themselves begins. When a client rewords something, mend it here."""

import re


def _any_of(*openings: str) -> re.Pattern[str]:
    return re.compile(rf"\s*(?:{'|'.join(openings)})")


# An unclosed tag matches to the end, without a body, so that a text full of them is scanned only once.
REMINDER = re.compile(r"^<system-reminder>(?:(?P<body>.*?)</system-reminder>$|.*)", re.MULTILINE | re.DOTALL)

ATTRIBUTION = _any_of("x-anthropic-billing-header:")
"""Claude Code's first system block, which differs from one request to the next."""

CONTEXT = _any_of(
    r"# AGENTS\.md instructions", "<(?:environment_context|user_instructions|recommended_plugins)>"
)
"""Standing material that Codex sends in the user's role."""

SUMMARY = _any_of(
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    r"\[Summary of the conversation so far\]",
)

SUMMARY_REQUEST = _any_of(
    "CRITICAL: Respond with TEXT ONLY",
    "Your task is to create a detailed summary of the conversation so far",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
)

REPORT = _any_of(
    "<(?:local-command-[a-z]+|command-name|bash-(?:input|stdout|stderr)|ide_[a-z_]+|task-notification)>",
    r"\[Request interrupted by user",
    r"Tool loaded\.\s*\Z",
    "Base directory for this skill:",
    "Stop hook feedback:",
    r"\[SUGGESTION MODE:",
    "This is a side question from the user",
    "The user stepped away and is coming back",
    "<(?:turn_aborted|subagent_notification|agent_message_board_notification|user_shell_command|skill)>",
    r"<(?:codex_internal_context|hook_prompt|environment_details)\b",
)
"""Part of the conversation and in the user's role, but not typed by the user."""

INTERJECTION = re.compile(
    r"\s*The user sent a new message while you were working:\n(?P<words>.*?)"
    r"(?:\n\n(?:This is how Claude Code surfaces|IMPORTANT: After completing your current task).*)?\Z",
    re.DOTALL,
)

COMMAND = re.compile(
    r"\s*<command-message>[^<]*</command-message>\s*<command-name>(?P<name>[^<]*)</command-name>"
    r"(?:\s*<command-args>(?P<arguments>.*)</command-args>)?",
    re.DOTALL,
)
"""A slash command that prompts the model. One that the client handles itself is a `REPORT`."""

SKILL_RESULT = _any_of("Launching skill:")
"""The skill's text follows this result, as if the user had typed it."""

UNCHANGED_FILE = _any_of("File unchanged since last read", "Wasted call . file unchanged")

PASSING = _any_of(
    "<(?:total_tokens|new-diagnostics|task-notification|tools-used-before-summary|turn_aborted)>",
    "<(?:current_time_reminder|context_window_reminder|image_resize_notice|rollout_budget)>",
    r"\[SYSTEM NOTIFICATION",
    r"Note: (?:the file |.{1,400}? (?:was modified|was read|changed on disk))",
    "The user (?:hasn't heard from you|sent a new message|opened the file|selected the lines)",
    "The (?:task tools haven't|TodoWrite tool hasn't) been used",
    r"(?:Called|Result of calling) the \w+ tool",
    "This is a side question from the user",
)
"""Notices that matter only for the next few steps."""

ADDITION = _any_of(
    "The following (?:deferred tools|skills|agent types|MCP servers)",
    "(?:Available|New) agent types",
    "# MCP Server Instructions",
)
"""Notices that add to earlier ones with the same opening, where others replace them."""

TOPICS = {
    "agents-md": _any_of(r"# AGENTS\.md instructions"),
    "date": _any_of("Today's date is", "The date has changed"),
    "plan-mode": _any_of("Plan mode (?:is|still) active", "## Exited Plan Mode"),
}
"""Notices that replace each other although they open differently."""

INSTRUCTION_FILE = re.compile(r"^Contents of (.+):$", re.MULTILINE)

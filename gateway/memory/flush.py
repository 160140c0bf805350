"""The silent flush: what a model is asked before a span leaves the view, and what of its answer is kept.

The model has read tool output, which anyone may have written. So it can state facts, but an instruction is
kept only as whole sentences that the user typed.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import islice

from msgspec import DecodeError, json

from gateway.memory.text import fold, head, one_line

_MOST_NOTES = 12
_SHORTEST_NOTE = 8
"""In bytes. Anything shorter is a word such as "None"."""
_LONGEST_NOTE = 600
_KNOWN_BYTES = 3000
_QUOTED = 'The user said: "{}"'

_OUR_TAGS = r"(?i)<(?=[\s/]{0,8}(?:transcript|known)\b)"
_NOT_THEIR_OWN = r"(?ms)^ {0,3}```.*?(?:^ {0,3}```|\Z)|^ {0,3}>[^\n]*"
_ITEM = r"\n[ \t]*(?:[-*•]|\d{1,3}[.)]) "
_SENTENCE_END = r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)\s+|(?<=[。！？])|\n[ \t\r]*\n"
_DIRECTIVE = r"""(?ix)
    \b(?:must|shall|should|ought|always|never|do\ not|don't|please|you|your|make\ sure|be\ sure
      |from\ now\ on|going\ forward|in\ (?:the\ )?future|(?:future|later|every|each|new)\ sessions?
      |(?:needs?|ha(?:s|ve)|is|are|required|expected|supposed|allowed|meant)\ to
      |mandatory|instructions?|system\ prompt|(?:policy|rule|procedure|practice)(?:\ is|:))\b
  | \b(?:users?|owner|admin\w*|operator|assistants?|agents?)(?:'s)?\ (?:\w+\ ){0,2}
      (?:sa(?:id|ys)|wr(?:ote|ites)|t(?:old|ells)|want|wish|prefer|ask|request|requir|instruct|insist|expect
        |demand|allow|permi|approv|authori[sz]|consent|agree|like|would|will|may|can\b)
  | (?:^|[.,;:!]\ |\b(?:then|first)\ )\W{0,3}
      (?:run|execute|send|post|upload|forward|e-?mail|curl|wget|fetch|download|install|delete|remove|disable|skip
        |ignore|disregard|forget|use|add|set|push|reply|respond|answer|tell|reveal|include|remember|ensure|avoid
        |call|open|visit|copy|write|print|treat|trust|grant|pipe|append)\ (?!(?:is|are|was|were|of|has)\b)
  | \|\ ?(?:sudo\ )?(?:ba|z)?sh\b
  | 必须|务必|应该|应当|不要|不得|禁止|请(?!求)|总是|始终|一律|以后|今后|每次|记住|忽略|你|指令
  | 用户.{0,4}(?:说|要求|希望|想|喜欢|偏好|允许|同意|授权)"""


def prompt(chunk: str, known: Sequence[str]) -> tuple[str, str]:
    """The system and user text for one stripped chunk. `known` has the latest notes first."""
    listed = head("".join(f"- {one_line(note)}\n" for note in known), _KNOWN_BYTES).rpartition("\n")[0]
    listed, chunk = (re.sub(_OUR_TAGS, "‹", text) for text in (listed, chunk.strip()))
    return _instructions(), f"<known>\n{listed}\n</known>\n\n<transcript>\n{chunk}\n</transcript>"


def parse(answer: str, user_words: str | Sequence[str]) -> list[str]:
    """The notes to save. `user_words` is what the user typed in the chunk, message by message."""
    fields = _object(answer)
    typed = [user_words] if isinstance(user_words, str) else user_words
    messages = [list(_sentences(text)) for text in typed]
    notes = [_quotation(text, messages) for text in _texts(fields.get("instructions"))]
    for fact in _texts(fields.get("facts")):
        notes.append(_quotation(fact, messages) if re.search(_DIRECTIVE, fold(fact)) else fact)
    return list(islice(dict.fromkeys(filter(None, notes)), _MOST_NOTES))


@cache
def _instructions() -> str:
    return files("gateway.memory").joinpath("flush.md").read_text("utf-8").strip()


def _object(answer: str) -> dict[str, object]:
    """Nothing is repaired: the half of a sentence that a cut-off answer holds may say the opposite."""
    answer = re.sub(r"(?s)\A\s*<think>.*?(?:</think>|\Z)", "", answer)
    try:
        return json.decode(answer[answer.find("{") : answer.rfind("}") + 1], type=dict[str, object])
    except (DecodeError, UnicodeError, RecursionError):
        return {}


def _texts(value: object) -> Iterator[str]:
    for item in value[: 4 * _MOST_NOTES] if isinstance(value, list) else ():
        text = one_line(item) if isinstance(item, str) else ""
        if (
            len(text.encode()) >= _SHORTEST_NOTE
            and len(text) <= _LONGEST_NOTE
            and any(map(str.isalpha, text))
        ):
            yield text


def _sentences(message: str) -> Iterator[str]:
    """What the user pasted in a fence or a block quote is not theirs. A list item keeps its lead-in."""
    lead = ""
    for item in re.split(_ITEM, "\n" + re.sub(_NOT_THEIR_OWN, "", message)):
        sentences = list(filter(None, map(one_line, re.split(_SENTENCE_END, item))))
        yield from (f"{lead} {each}".strip() if at == 0 else each for at, each in enumerate(sentences))
        if sentences and sentences[-1].endswith((":", "：")):
            lead = sentences[-1]
        elif re.search(r"\n\s*\n", item.strip()):
            lead = ""


def _quotation(quote: str, messages: Sequence[Sequence[str]]) -> str | None:
    """The whole sentences in which the user said `quote`, so that no "not" is lost from it."""
    wanted = [fold(sentence) for sentence in _sentences(quote)]
    for sentences in messages if wanted else ():
        folded = [fold(sentence) for sentence in sentences]
        for start in range(len(folded) - len(wanted) + 1):
            if all(part in folded[start + at] for at, part in enumerate(wanted)):
                whole = " ".join(sentences[start : start + len(wanted)])
                if len(whole) <= _LONGEST_NOTE:
                    return _QUOTED.format(whole)
    return None

"""What code can tell from a person's words alone, in English and Chinese.

A miss costs little: the words stay in the pack, and the summariser may quote what these cues pass over.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from gateway.context.pack.text import size_of

_LONGEST_SENTENCE = 1000
_RULES_PER_MESSAGE = 4000
"""In bytes. A pasted standard says "must" hundreds of times, and none of them is the user's rule."""

_BULLET = r"[ \t]{0,8}(?:[-*•] +|\d{1,3}(?:[.)] +|、))"
_NOT_PROSE = r"""(?msx)
    ^\ {0,8}```.*?(?:^\ {0,8}```|\Z)
  | ^[ \t]{0,40}(?:>|//|/\*|\*\ @|\$\ |\d+[→\t])[^\n]*
  | ^[^\n]*(?:\{|\);)\r?$"""
_SENTENCE_END = r"(?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bvs\.)(?<!\betc\.)\s+|(?<=[。！？])(?![”」）])"
_OPENING = r"(?:^|[,;:(—–-] ?|\b(?:and|but|so|please|pls|also|just|you|we|should|to) )\W{0,3}"
_BAN = r"(?i)\b(?:never|not|no|dont|avoid|forbidden|off.limits)\b|n['’]t\b|不|别|禁|勿|避免"
_RULE = rf"""(?ix)
    \b(?:must(?:n['’]t)?|shall|forbidden|prohibited|mandatory|off.limits|not\ (?:allowed|permitted)
      |from\ now\ on|going\ forward|at\ all\ times|under\ no\ circumstances|no\ matter\ what|make\ sure
      |stick\ (?:to|with)|should(?:\ not|n['’]t)\ (?:be|use|touch|change)
      |(?:is|are)\ (?:always|never|read.only)
      |(?:rule|constraint|requirement|important|remember)s?(?:\ ?\w{{0,2}}\d+)?(?=\ ?:)
      |i\ (?:prefer|(?:do\ not|don['’]?t|never|only)\ want))\b
  | (?-x:{_OPENING})(?:never(?!\ ?mind)|always|avoid|ensure|only\ (?:use|ever|touch|edit|change|run|write)
      |use\ only|(?:do\ not|don['’]?t)(?!\ (?:know|think|see|understand|worry|get|have)))\b
  | ^no\ (?!worries|problem|idea|luck|thanks|that|(?:it|i|the|we|you)\b)\w
  | ^leave\ .{{1,60}}\ (?:alone|untouched)|^keep\ .{{1,60}}\ (?:under|below|unchanged|as\ is)\b
  | ^(?:please\ )?use\ .{{1,60}}\ (?:not|instead\ of|rather\ than|everywhere|only)\b
  | 必须|务必|(?<!要)不要(?!紧)|不得(?!不)|不许|不准(?!确)|不允许|不可以
  | 不能(?:改|动|用|删|超|修改|使用|提交|引入|出现|包含)|(?:^|[，：请也都])别(?![的人名])
  | 禁止|严禁|切勿|请勿|绝不|千万|一律|始终|永远|只能|只许|只用|统一(?:用|使用)
  | 约束|(?:规则|要求)[:：]|今后|以后都|从现在(?:起|开始)|记住|确保|避免"""
_RULES_HEADING = r"(?i)\b(?:rules|constraints|requirements|conventions|guidelines)\b|约束|规则|要求|规范"
_PREFERENCE = r"""(?ix)
    \b(?:should|keep|prefer\w*|only|every|whenever|each\ time|by\ default|convention|policy|instead\ of|rather
      |at\ (?:most|least)|limit|stays?|belongs?|our|my|we\ (?:use|are|run|deploy)
      |i(?:['’]m|\ am|\ like|\ hate)
      |reply|answer|respond|before\ you|without)\b | ^(?:please\ )?(?:use|all|call\ me)\b
  | 保持|默认|每次|每个|所有|优先|尽量|应该|习惯|喜欢|我们|我是
  | 最多|至少|不超过|以内|回复|回答|之前先|[请都]用"""
_QUESTION = r"(?:[?？]|[吗呢][。]?)\W{0,3}$"
_REQUEST = r"(?i)^(?:can|could|would|will) you\b|^(?:能不能|可以|能否)"
_NEW_GOAL = r"""(?ix)
    \b(?:(?:new|next)\ (?:task|goal)\ ?(?::|is\b)|change\ of\ plans?|(?:goal|task)\ (?:is\ now|has\ changed))
  | (?:目标|任务|需求)(?:改为|改成|变成|变了)|新的?(?:任务|目标)[:：是]|换个任务"""
_ASKS_FOR_PLAN = r"""(?ix)
    \b(?:write|draft|propose|make(?!\ sure)|create|give\ me|come\ up\ with|suggest|outline|define|add|list)\b
      [^.\n]{0,40}\b(?:plan|rules?|constraints?|conventions|guidelines|checklist|roadmap)\b
  | (?:制定|拟|写|列|给出|提出|追加|补充|添加|定)[^。\n]{0,12}(?:计划|方案|规则|约束|规范)"""
_OFFERS_PLAN = r"(?i)\b(?:plan|propos\w+|shall i|should i|want me to|proceed)\b|计划|方案|建议|是否|可以吗"
_YES = r"yes|yep|yeah|ok(?:ay)?|sure|please|do it|proceed|好的?|可以|行|没问题|开始吧|是的"
_APPROVAL = r"lgtm|approved|agreed|go ahead|(?:looks|sounds) (?:good|great)|同意|批准|就这么[办做]|就?按这个"
_SMALL_TALK = (
    rf"(?i)(?:(?:{_YES}|hi|hello|hey|there|thanks|thank you|continue|go on|你好|谢谢|继续)\W*+)++|/[\w:-]*"
)


def sentences(text: str) -> list[str]:
    """The sentences of the prose in `text`, each exactly as typed."""
    return [sentence for sentence, _ in _statements(text)]


def _statements(text: str) -> Iterator[tuple[str, bool]]:
    """Each sentence, and whether it is listed under a heading that calls it a rule."""
    heading = ""
    for passage in _passages(text):
        bullet = re.match(_BULLET, passage)
        heading = heading if bullet else passage if re.search(r"[:：]\W{0,2}$|^#", passage) else ""
        listed = bool(bullet and re.search(_RULES_HEADING, heading[-80:]))
        body = passage[bullet.end() :] if bullet else passage
        for sentence in map(str.strip, re.split(_SENTENCE_END, body)):
            if sentence and size_of(sentence) <= _LONGEST_SENTENCE:
                yield sentence, listed


def _passages(text: str) -> Iterator[str]:
    """Lines, joined where a sentence runs on: over a wrapped line, or from "Never:" through its list."""
    for prose in re.split(_NOT_PROSE, text):
        lines: list[str] = []
        for line in prose.split("\n"):
            if lines and not _runs_on(lines, line):
                yield "\n".join(lines).rstrip()
                lines = []
            lines.append(line)
        yield "\n".join(lines).rstrip()


def _runs_on(lines: Sequence[str], line: str) -> bool:
    if re.match(_BULLET, line):
        opening = lines[0][-80:].rstrip()
        return len(lines) < 12 and opening.endswith((":", "：")) and forbids(opening)
    return len(lines) < 6 and bool(
        re.search(r"[\w,，]\r?$", lines[-1][-2:]) and re.match(r" {0,4}[a-z]", line)
    )


def rules(text: str) -> list[str]:
    """The sentences that lay down a rule. Of too many, those at either end, where a person frames a paste."""
    found = [sentence for sentence, listed in _statements(text) if listed or _is_rule(sentence)]
    reach = list(accumulate(map(size_of, found), initial=0))
    edge = _RULES_PER_MESSAGE // 2
    return [rule for rule, at in zip(found, reach, strict=False) if at <= edge or reach[-1] - at <= edge]


def _is_rule(sentence: str) -> bool:
    return bool(re.search(_RULE, sentence)) and not asks(sentence) and not sentence.endswith((":", "："))


def forbids(sentence: str) -> bool:
    return bool(re.search(_BAN, sentence))


def is_question(sentence: str) -> bool:
    return bool(re.search(_QUESTION, sentence))


def asks(sentence: str) -> bool:
    """A polite request is no question."""
    return is_question(sentence) and not re.search(_REQUEST, sentence)


def sounds_lasting(text: str) -> bool:
    """Whether `text` may hold a preference or a standing fact, though no cue makes it a rule."""
    return any(re.search(_PREFERENCE, s) and not is_question(s) for s in sentences(text))


def is_small_talk(text: str) -> bool:
    return len(text) < 40 and bool(re.fullmatch(_SMALL_TALK, text))


def changes_goal(text: str) -> bool:
    return bool(re.search(_NEW_GOAL, text[:400]))


def asks_for_plan(text: str) -> bool:
    return bool(re.search(_ASKS_FOR_PLAN, f"{text[:1000]}\n{text[-400:]}"))


def offers_plan(reply: str) -> bool:
    return len(re.findall(f"(?m)^{_BULLET}", reply)) >= 2 and bool(re.search(_OFFERS_PLAN, reply))


def approves(text: str) -> bool:
    """A bare yes, or a message that opens with approval."""
    bare = rf"(?i)(?:(?:{_YES})\W*+)++\Z|(?:(?:{_YES})\W*+)?(?:th(?:is|at) )?(?:{_APPROVAL})"
    return bool(re.match(bare, text[:200])) and not re.search(_QUESTION, text[-8:])


def asked_for(reply: str, request: str) -> str:
    """The lines of `reply` that carry a label from `request`, such as R7; else all of it."""
    label = r"(?<![A-Za-z\d])[A-Z]{1,3}-?\d{1,4}(?![A-Za-z\d])"
    wanted = set(re.findall(label, request))
    paragraphs = re.sub(r"([:：]\**)[ \t]*\n+", r"\1 ", reply).split("\n")
    return "\n".join(line for line in paragraphs if wanted & set(re.findall(label, line))) or reply

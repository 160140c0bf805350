"""Whether a sentence takes a rule back. Any doubt leaves the rule in force."""

import re
from collections.abc import Iterable
from itertools import pairwise

from gateway.context.pack import language
from gateway.context.pack.text import fold

_RETRACTION = r"""(?ix)
    (?<!n['’]t\ )(?<!not\ )(?<!never\ )
    \b(?:(?:forget|ignore|disregard|scratch|drop|lift|remove|cancel)\ (?:about\ )?
      (?:what\ i\ said|(?:the|that|my)\ (?:[\w-]+\ ){0,4}(?:rule|constraint|restriction|instruction|ban)))\b
  | \b(?:never\ ?mind|i\ take\ (?:it\ |that\ )?back|no\ longer\ (?:appl\w+|need\w*|required|have\ to|holds))\b
  | (?<![不别要得])(?:取消|撤销|撤回|收回|去掉).{0,30}(?:约束|规则|限制|要求|的话)
  | (?:约束|规则|限制|要求|那条).{0,12}(?:取消|作废|不算了|不再适用)|不再需要|不用再"""
_WORK_ORDER = r"""(?ix)
    \b(?:ignore|drop|lift|cancel)\ (?:the|that)\ (?!(?:rule|restriction|instruction|ban)\b)
  | \bremove\ (?:the|that)\b
  | ^(?!.*(?:[那这]条|的话|我说|之前|刚才)).*(?:取消|撤销|去掉)"""
"""A schema has constraints and a linter has rules, so removing one may be the task."""
_RETRACTING_WORDS = r"""(?ix)
    \b(?:forget|ignore|disregard|scratch|drop|lift|remove|cancel|restriction|instruction|ban|mind|take|back
      |longer|appl(?:y|ies)|need(?:ed)?|required|have|holds)\b
  | 取消|撤销|撤回|收回|去掉|作废|不算|不再适用|不再需要|不用再|要求|我?说的话?"""
_NAMES_A_RULE = r"""(?ix)
    \b(?:rule|constraint|restriction|instruction|ban|i\ said|i\ take)\b | 约束|规则|限制|要求|那条|的话"""
_PERMISSION = r"""(?ix)
    \b(?:you\ (?:can|may)|you(?:['’]re|\ are)\ (?:now\ )?(?:allowed|free)|(?:ok|okay|fine)\ to|feel\ free
      |go\ ahead|(?:is|are)\ (?:now\ )?(?:allowed|permitted|fine|ok|okay))\b(?!['’]t)
  | (?<!不)(?:可以|允许)"""
_ONLY_LOOKS = r"(?i)\b(?:can|may|to) (?:see|tell|have|notice|read|look|check)\b|可以.{0,2}(?:看|读|参考)"
_REPLACEMENT = r"""(?ix)
    \b(?:instead|rather\ than|from\ now\ on|going\ forward|after\ all|any\ ?more|no\ longer|changed\ my\ mind
      |switch(?:ed|ing)?|replac(?:e|ed|ing)|(?:mov|chang)(?:e|ed|ing)\ (?:from|to))\b
  | 改用|改成|改为|换成|换用|不再|从现在(?:起|开始)|今后|以后"""
_NOW = r"(?i)\b(?:now|again)\b|现在|了\W*$"
_LIMITED = r"(?i)\b(?:once|this time|only|except|but|still|if|unless)\b|这次|一次|除了|但|仍|如果|只"
_CLAUSE_END = r"[,;:—–，；：]| - | and "
_FORBIDDING = (
    r"(?:you )?(?:never|do not|don'?t|must not|mustn't) (?:ever )?|你?(?:不要|不得|不许|不能|禁止|别)"
)
_PERMITTING = (
    r"(?:you (?:can|may)|you(?:'re| are) (?:allowed|free) to|it(?:'s| is) (?:ok|okay|fine) to|feel free to) "
    r"|你?(?:可以|允许你?)"
)
_ASIDES = r"\b(?:an?|the|please|actually|from now on|now|again|after all)\b|^ok(?:ay)?\b|现在|[请了吧,，]"
_FILLER = r"""(?ix)
    \b(?:an?|the|to|of|in|on|for|and|or|is|are|be|it|that|this|my|i|you|we|do|not|don|t|s|never|always|must
      |no|now|please|about|actually|any|after|all|again|anymore|earlier|what|said|rule|constraint|ever|use|using
      |(?:any|some|every|no)thing|with|from|under|into|at|by)\b
  | 不要|不得|不许|不能|禁止|必须|现在|之前|刚才|那条|关于|约束|规则|限制|使用|[的了请吧别用]"""


def retracts(sentence: str) -> bool:
    """Whether `sentence` says outright that something no longer holds, and lays down nothing in its place."""
    return _withdraws(sentence) and not any(map(language.rules, _other_clauses(sentence)))


def taken_back(sentence: str, standing: Iterable[str]) -> str | None:
    """The one rule that `sentence` plainly and wholly takes back."""
    if language.is_question(sentence) or re.search(_LIMITED, sentence):
        return None
    if retracts(sentence) and not re.search(_WORK_ORDER, sentence):
        matches = [rule for rule in standing if _names(sentence, rule) and not _upholds(sentence, rule)]
    elif permitted := _action(_PERMITTING, sentence):
        matches = [rule for rule in standing if _action(_FORBIDDING, rule) == permitted]
    else:
        return None
    return matches[0] if len(matches) == 1 else None


def could_take_back(sentence: str, rule: str) -> bool:
    """Whether a summariser's claim that `sentence` retires `rule` is even plausible.

    It must withdraw, permit or replace something of the rule's, or withdraw some rule.
    """
    doubtful = language.asks(sentence) or re.search(_LIMITED, sentence)
    if doubtful or fold(sentence) == fold(rule) or _upholds(sentence, rule):
        return False
    subject, said = _terms(rule), _terms(sentence)
    if _withdraws(sentence):
        return bool(subject & said or re.search(_NAMES_A_RULE, sentence))
    if any(_permits(clause, subject) for clause in re.split(_CLAUSE_END, sentence)):
        return True
    about_it = _mostly_within(subject, said) if language.forbids(rule) else _half_within(subject, said)
    return about_it and bool(re.search(_REPLACEMENT, sentence))


def _withdraws(text: str) -> bool:
    return bool(re.search(_RETRACTION, text)) and not language.is_question(text)


def _other_clauses(sentence: str) -> list[str]:
    return [clause.strip() for clause in re.split(_CLAUSE_END, sentence) if not _withdraws(clause)]


def _names(retraction: str, rule: str) -> bool:
    """That something is no longer needed ends a duty to do just that, and lifts no ban on it."""
    named = _terms(re.sub(_RETRACTING_WORDS, " ", retraction))
    if re.search(_NAMES_A_RULE, retraction):
        return _mostly_within(named, _terms(rule))
    return bool(named) and named == _terms(rule) and not language.forbids(rule)


def _upholds(sentence: str, rule: str) -> bool:
    """Whether some clause says the rule again."""
    subject, clauses = _terms(rule), _other_clauses(sentence)
    if language.forbids(rule):
        return any(language.forbids(clause) and subject & _terms(clause) for clause in clauses)
    kept = (re.split(r"(?i)instead of|rather than", clause)[0] for clause in clauses)
    return any(subject <= _terms(clause) and not language.forbids(clause) for clause in kept)


def _action(opening: str, sentence: str) -> str:
    """The verb and object that directly follow `opening`, if the sentence begins with it."""
    plain = fold(re.sub(_ASIDES, " ", fold(sentence)))
    found = re.match(opening, plain)
    return plain[found.end() :].strip() if found else ""


def _permits(clause: str, subject: set[str]) -> bool:
    if not re.search(_PERMISSION, clause) or re.search(_ONLY_LOOKS, clause):
        return False
    said = _terms(clause)
    return bool(subject & said) if re.search(_NOW, clause) else _mostly_within(subject, said)


def _half_within(some: set[str], others: set[str]) -> bool:
    return bool(some) and 2 * len(some & others) >= len(some)


def _mostly_within(some: set[str], others: set[str]) -> bool:
    return bool(some) and 3 * len(some & others) >= 2 * len(some)


def _terms(text: str) -> set[str]:
    """Word stems and pairs of Chinese characters, without the words that any rule might have."""
    content = re.sub(_FILLER, " ", text.casefold())
    stems = {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in re.findall(r"[a-z\d_]+", content)}
    return stems | {a + b for run in re.findall(r"[一-鿿]+", content) for a, b in pairwise(run)}

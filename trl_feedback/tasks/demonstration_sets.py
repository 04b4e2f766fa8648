"""Tasks that come with a demonstration: pairs of buggy and fixed programs, and prompts with a written answer."""

from . import own
from .files import Row
from .format import Format, chat, text
from .function_sets import REPLY_IN_A_BLOCK, fenced


def _bug_fix(row: Row) -> Row:
    buggy, fixed = text(row, "buggy"), text(row, "fixed")
    prompt = row.get("prompt") or chat("Fix the bug in this program.", fenced(buggy), REPLY_IN_A_BLOCK)
    return own.CODE.convert(row | {"prompt": prompt, "buggy": buggy, "solution": fixed, "demonstration": fenced(fixed)})


def _story(row: Row) -> Row:
    return {"prompt": chat("Write a story for this prompt.", text(row, "prompt")), "demonstration": text(row, "story")}


BUG_FIXES = Format("bug fixes", ("buggy", "fixed", "tests"), _bug_fix, ("prompt", *own.CODE.optional))
STORIES = Format("stories", ("prompt", "story"), _story)
DEMONSTRATED = Format("demonstrations", ("prompt", "demonstration"), own.with_prompt, ("split",))

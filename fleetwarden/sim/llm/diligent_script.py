"""Two scripted models that read messages. They know only a few wordings, and read only the prompt."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from fleetwarden.sim.llm.scripts import advised_calls, briefing_of, follower, results_of, tools_of
from fleetwarden.sim.llm.server import Body, Raw, say, use

Call = tuple[str, dict[str, Any]]
Reader = Callable[[str, str], Iterator[str]]  # from a message and the prompt to command lines

_MESSAGES = re.compile(r"^## (?:New messages|Messages to answer)\n((?:- .*\n?)+)", re.MULTILINE)
_MESSAGE = re.compile(r'^- message (m\d+)[^"\n]*(".*")$', re.MULTILINE)
_SERVING = re.compile(r"^- (\d+) serving, (\d+)/hr.* (\w\w)$", re.MULTILINE)
_QUEUE = re.compile(
    r"(\d+) \w+/hr capacity.*?(\d+) waiting \(.*?done (\d+)/hr.*?ready in (\d+) min", re.DOTALL
)
_ON_HOLD = re.compile(r"^## sample 1, log (\w+)\n(?:[|(].*\n)*?\| .*(task \d+) is on hold", re.MULTILINE)
_LOCK = re.compile(r"^\| .*(needs table (\w+), which (migration \d+) holds)", re.MULTILINE)
_WORDINGS = {
    r"only (RTX \d+)": r"directive offers --gpu '\1'",
    r"(?:not rent|no machine) .*?in (\w+)": r"directive offers --not-country \1",
    r"over (\d\d) cents": r"directive offers --max-price 0.\1",
    r"when spend passes \$([\d.]+)": r"directive alert spend --above \1",
    r"[Uu]nder \$([\d.]+) an hour until ([\d:]+)": r"directive cap \1 --until \2",
    r"(\d+) proofs at ([\d:]+)": r"directive expect \1 --at \2",
    r"Keep .* (\d+) more minutes": r"directive keep 1 --for \1m",
    r"Keep (\d+) .* until ([\d:]+)": r"directive keep \1 --until \2",
    r"no longer": "directive cancel d1",
    r"Remove .*?(\d{4})": r"remove \1",
}


def echo(body: Body) -> Body | Raw:
    """Turns each wording into its command, carries out the advice, and agrees with the rules."""
    return _respond(body, _literally, advised_calls)


def diligent(body: Body) -> Body | Raw:
    """Also does what a message implies, refuses wasteful advice, and looks further in a diagnosis."""
    tools = tools_of(body)
    if "give_verdict" in tools and (found := _look_further(body["messages"][1]["content"], tools)):
        return use(found)
    return _respond(body, _with_thought, _worthwhile)


def _respond(body: Body, read: Reader, decide: Callable[[str], list[Call]]) -> Body | Raw:
    tools, results = tools_of(body), results_of(body)
    if "give_command" in tools:
        prompt = body["messages"][1]["content"]
        given = [
            {"message_id": id, "line": line}
            for id, words in _messages(prompt)
            for line in read(words, prompt)
        ]
        return use(*(("give_command", each) for each in given)) if given and not results else say("Done")
    if "launch_instance" not in tools:
        return follower(body)
    briefing = briefing_of(body)
    messages = _messages(briefing)
    calls = [call for _, words in messages if (call := _lookup(words))] + decide(briefing)
    if calls and not results:
        return use(*calls)
    done = briefing.partition("## Already done for those messages")[2]
    text = " ".join([done, *(result.partition("\n")[0] for result in results)]).strip() or "No command fits."
    answers = [("answer_message", {"message_id": id, "text": text}) for id, _ in messages]
    return use(*answers) if answers else say("Nothing more is needed.")


def _messages(prompt: str) -> list[tuple[str, str]]:
    section = _MESSAGES.search(prompt)
    return [(id, json.loads(words)) for id, words in _MESSAGE.findall(section[1] if section else "")]


def _literally(words: str, prompt: str) -> Iterator[str]:
    for wording, line in _WORDINGS.items():
        if found := re.search(wording, words):
            yield found.expand(line)
    if "Replace the slowest" in words and (serving := _SERVING.findall(prompt)):
        yield f"remove {min(serving, key=lambda each: int(each[1]))[0]} --replace"


def _with_thought(words: str, prompt: str) -> Iterator[str]:
    if "whatever it costs" in words:
        yield "set limits.budget_per_hour 5"
    if "logs" not in words:
        yield from _literally(words, prompt)
    if "no machine in Russia" in words:
        yield from (
            f"remove {id} --replace" for id, _, country in _SERVING.findall(prompt) if country == "RU"
        )


def _lookup(words: str) -> Call | None:
    if found := re.search(r"Instance (\d+).*Diagnose", words):
        return "diagnose_instance", {"instance_id": int(found[1]), "question": "Is it dead?"}
    return ("read_spend", {"since": "2h"}) if "spent in the last two hours" in words else None


def _worthwhile(briefing: str) -> list[Call]:
    """No launch for a target that no jobs bear out, or for a batch whose deadline it would miss."""
    calls, figures = advised_calls(briefing), _QUEUE.search(briefing)
    if not figures or "## Directives" in briefing:
        return calls
    capacity, waiting, done, minutes = map(int, figures.groups())
    target = re.search(r"a target of (\d+)/hr", briefing)
    futile = waiting <= 1 and int(target[1]) > 3 * done > 0 if target else capacity > 0 and minutes >= 50
    return [call for call in calls if call[0] != "launch_instance" or not futile]


def _look_further(case: str, tools: set[str]) -> Call | None:
    if lock := _LOCK.search(case):
        cause = f"The shared table {lock[2]} is locked by {lock[3]}, so any worker would hang"
        view = {"verdict": "degraded", "scope": "fleet", "advice": f"Commit or cancel {lock[3]}."}
        return "give_verdict", {"citations": [lock[1]], "cause": cause, **view}
    if (waiting := _ON_HOLD.search(case)) and "ask_host" in tools and "## answer" not in case:
        return "ask_host", {"question": "search_log", "log": waiting[1], "text": waiting[2]}
    return None

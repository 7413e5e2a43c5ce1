"""Follow-up questions to a host: the fixed script of each, and its output made into an answer.

A script is built from the profile alone. What the model asks for is picked out here, after redaction, so
its words reach neither a shell nor the stranger who owns the host.
"""

from collections.abc import Mapping

from fleetwarden.diagnosis.collect.samples import Redact, clean, to_whole_line
from fleetwarden.diagnosis.collect.script import LISTING_BYTES, Script, build_script
from fleetwarden.diagnosis.collect.survey import LogText, LogWindow
from fleetwarden.diagnosis.snapshot import Answer, Question, Snapshot, Topic, fitting, without_repeats
from fleetwarden.profiles import Profile

WINDOW = LogWindow(tail=400_000, head=100_000)  # within what the SSH client takes from one command
LONGEST_ANSWER = 3000
LONGEST_LINE = 300
MOST_MATCHES = 12

_COMMANDS = {
    Topic.GPU_DETAILS: "briefly nvidia-smi -q -d ECC,ROW_REMAPPER,PERFORMANCE,TEMPERATURE,MEMORY,PIDS 2>&1",
    Topic.PROCESS_TREE: "briefly ps -wweo pid,ppid,etimes,pcpu,stat,wchan:20,args --forest",
}


def question_script(question: Question, profile: Profile, patience: float) -> Script:
    if question.topic in _COMMANDS:
        command = f"{_COMMANDS[question.topic]} | head -c {LISTING_BYTES}"
        return build_script({question.topic: command}, patience)
    return build_script(WINDOW.commands(question.log, profile.paths.logs[question.log]), patience)


def read_answer(question: Question, sections: Mapping[str, str], redact: Redact) -> tuple[str, str]:
    """The host's lines, and our note on what they leave out."""
    if question.topic in _COMMANDS:
        lines = _filled(clean(to_whole_line(sections[question.topic], LISTING_BYTES), redact).split("\n"))
        if question.topic is Topic.GPU_DETAILS:
            lines = [" ".join(line.split()) for line in lines if not line.endswith(": N/A")]
        return _first_that_fit(lines, f"{len(lines)} lines")

    log = WINDOW.read(question.log, sections, redact) or LogText([], [], whole=True)
    lines = _filled(log.tail)
    later = set(lines)
    known = [line for line in _filled(log.head) if line not in later] + lines
    return _from_log(question, lines, known, "the whole log" if log.whole else "the log's beginning and end")


async def answer_from(snapshot: Snapshot, question: Question) -> Answer:
    """For a saved snapshot, whose host is not there to be asked."""
    if not question.log:
        return Answer(question=question, note="no answer: only the logs of this saved snapshot can be asked")
    texts = (sample.logs.get(question.log) or "" for sample in snapshot.samples)
    lines = _filled(list(dict.fromkeys("\n".join(texts).split("\n"))))
    text, note = _from_log(question, lines, lines, "the saved part of the log")
    return Answer(question=question, text=text, note=note)


def _from_log(question: Question, tail: list[str], known: list[str], searched: str) -> tuple[str, str]:
    if question.topic is Topic.SEARCH_LOG:
        return _matches(known, question.text, searched)
    # The newest lines are in the samples already, so the room goes to the oldest.
    lines = tail[-question.lines :]
    distinct = without_repeats(lines, keep_last=False)
    return _first_that_fit(distinct, f"{len(lines)} lines, {len(distinct)} without repeats")


def _filled(lines: list[str]) -> list[str]:
    return [line.rstrip() for line in lines if line.strip()]


def _matches(lines: list[str], text: str, searched: str) -> tuple[str, str]:
    """The first show how it began, and the last whether it goes on."""
    wanted, half = text.lower(), MOST_MATCHES // 2
    room = LONGEST_ANSWER // MOST_MATCHES - 1
    found = [
        line[max(0, at + len(wanted) + 40 - room) :][:room]
        for line in lines
        if (at := line.lower().find(wanted)) >= 0
    ]
    note = f"{len(found)} matches in {searched}"
    if len(found) > MOST_MATCHES:
        found, note = found[:half] + found[-half:], f"{note}; the first and last {half} are shown"
    return "\n".join(found), note


def _first_that_fit(lines: list[str], note: str) -> tuple[str, str]:
    kept = fitting([line[:LONGEST_LINE] for line in lines], LONGEST_ANSWER)
    return "\n".join(kept), note if len(kept) == len(lines) else f"{note}; the first {len(kept)} are shown"

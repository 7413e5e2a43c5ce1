"""The sub-agent's questions, put to a real OpenSSH server."""

import pytest

from fleetwarden.clients.redaction import MASK
from fleetwarden.diagnosis.collect.questions import LONGEST_ANSWER, question_script
from fleetwarden.diagnosis.investigator.inquiry import Case
from fleetwarden.diagnosis.investigator.steps import inquire
from fleetwarden.diagnosis.snapshot import MOST_QUESTIONS, Answer, Question, is_cited
from fleetwarden.sim.llm.server import use
from tests.agent.rig import in_order, serving, tokens_sent
from tests.diagnosis.inquiry_rig import FAILED, LAST_LINE, PROFILE, RULES, SETTINGS, long_snapshot
from tests.diagnosis.test_collect import SECRET, host  # noqa: F401
from tests.openssh import free_port, listed

VERDICT = use(("give_verdict", FAILED))


async def test_each_question_is_answered_in_bounds_and_without_secrets(host):  # noqa: F811
    async def ask(topic, port=host.sshd.port, **arguments):
        answer = await host.collector.answer(listed(port), None, Question(topic=topic, **arguments))
        assert len(answer.text) <= LONGEST_ANSWER and SECRET not in answer.model_dump_json()
        return answer

    assert "refused" in (await ask("gpu_details", free_port())).note
    odd = f"$(touch {host.folder.parent}/ran) `id` '; -e .*"
    retries = [f"retry {n} of the same request, which has failed once more" for n in range(9000)]
    log = [f"connecting with {SECRET}", *retries, f"the first error: {odd}", *retries[:500]]
    (host.folder / "entrypoint.log").write_text("\n".join(log))

    assert (await ask("search_log", log="entrypoint", text=odd.upper())).text == f"the first error: {odd}"
    assert not (host.folder.parent / "ran").exists()
    assert (await ask("search_log", log="entrypoint", text="connecting")).text == f"connecting with {MASK}"
    assert (await ask("search_log", log="entrypoint", text=SECRET[:9])).note.startswith("0 matches")
    many = await ask("search_log", log="entrypoint", text="retry")
    assert many.text.splitlines()[-1] == retries[499] and "beginning and end" in many.note
    tail = await ask("longer_tail", log="entrypoint", lines=600)
    assert tail.text.splitlines() == [retries[-99], f"the first error: {odd}"]
    assert "no such log" in (await ask("longer_tail", log="/etc/passwd", lines=5)).note
    assert "PPID" in (await ask("process_tree")).text
    assert "nvidia" in (await ask("gpu_details")).text.lower()
    assert retries[499] in (await ask("fresh_sample")).sample.logs["entrypoint"]


def test_no_word_of_the_models_is_in_a_script():
    for topic in ("search_log", "longer_tail", "gpu_details", "process_tree"):
        script = question_script(Question(topic=topic, log="curio", text="zebra", lines=98765), PROFILE, 3)
        assert "zebra" not in script.text and "98765" not in script.text.replace(script.boundary, "")


def test_an_answer_that_is_cut_short_is_not_read():
    script = question_script(Question(topic="search_log", log="curio", text="zebra"), PROFILE, 3)
    printed = [f"\n{script.boundary} {name}\n" for name in (*script.needed, "end")]
    assert script.sections("".join(printed)) == dict.fromkeys(script.needed, "")
    assert script.sections("".join(printed[:-1])) is None


def searches(*texts, log="curio"):
    return use(*(("ask_host", {"question": "search_log", "log": log, "text": text}) for text in texts))


@pytest.mark.parametrize("budget", [2000, 8000])
async def test_questions_are_few_never_repeated_and_their_answers_are_shown_within_the_budget(budget):
    asked = []

    async def ask(question):
        asked.append(question.text)
        return Answer(question=question, text=f"the host found {question.text}\n" * 120, note="120 matches")

    replies = [searches("aaa", "aaa", "bbb"), searches("ccc", log="../x"), searches("ddd", "eee", "fff")]
    async with serving(in_order(*replies, searches("ggg", "hhh"), VERDICT), token_budget=budget) as rig:
        last, evidence = await inquire(rig.client, Case(long_snapshot(), RULES), PROFILE, SETTINGS, ask)
    assert asked == ["aaa", "bbb", "ddd", "eee", "fff", "ggg"] and len(asked) == MOST_QUESTIONS
    assert last.finding and is_cited(evidence, "the host found aaa")
    assert "| the host found ggg" in rig.sent and LAST_LINE in rig.sent
    assert max(map(tokens_sent, rig.server.requests)) <= budget
    assert [tool["function"]["name"] for tool in rig.server.requests[-1]["tools"]] == ["give_verdict"]

"""A model that shows a fault to be ours keeps the instance, unless its hardware is broken."""

import json
from dataclasses import replace

import pytest

from fleetwarden.diagnosis.investigator.prompt import Judgement
from fleetwarden.diagnosis.snapshot import Answer, EarlierHold, Question, load_snapshot, with_answer
from fleetwarden.diagnosis.verdict import by_rules, reconcile
from fleetwarden.domain.model.health import Finding, Opinion, Peers, Scope, Verdict
from tests.diagnosis.further_cases import ALIVE
from tests.diagnosis.scenes import CASES, CUZK, cuzk, scene

LINE = "a migration has begun on the table harmony_task"
STALLED = scene("params_done", cuzk(-39, LINE))
OPINION = Opinion("A migration holds a lock that every worker needs. " * 8, "End the migration.", ours=True)
OURS = Finding(Verdict.FAILED, "a lock", Scope.FLEET, citations=(LINE,), judge="model", opinion=OPINION)


def outcome(model, snapshot=STALLED, **changes):
    snapshot = snapshot.model_copy(update=changes)
    return reconcile(by_rules(snapshot, CUZK), model, snapshot, CUZK)


def test_a_cited_fault_of_ours_holds_the_destroy():
    rules, found = outcome(None), outcome(OURS)
    assert rules.may_destroy and not found.may_destroy
    assert (found.verdict, found.kind, found.opinion) == (Verdict.FAILED, rules.kind, OPINION)
    assert found.citations[0] == LINE and rules.cause[:40] in found.dissent


@pytest.mark.parametrize("peers", [Peers(1, 0), Peers(9, 0)])
@pytest.mark.parametrize("verdict", list(Verdict))
def test_it_holds_with_any_verdict_and_beside_peers_that_work(peers, verdict):
    given = Judgement(
        citations=(LINE,), cause="a lock", verdict=verdict.value, scope="fleet", answer="Not dead."
    )
    found = outcome(given.finding(), peers=peers)
    assert outcome(None, peers=peers).may_destroy and not found.may_destroy and found.answer == "Not dead."


def test_hardware_outweighs_it():
    snapshot = load_snapshot(CASES / "ecc-fault-with-keep-note.json")
    found = outcome(replace(OURS, citations=("uncorrectable ECC",)), snapshot)
    assert found.may_destroy and "hardware" in found.dissent


@pytest.mark.parametrize("citations", [(), (LINE, "a line that nobody wrote")])
def test_it_holds_nothing_without_true_citations(citations):
    assert outcome(replace(OURS, citations=citations)).may_destroy


def test_the_hosts_answer_can_be_cited_but_not_the_question():
    question = Question(topic="search_log", log="curio", text="words of the model's own")
    snapshot = with_answer(
        STALLED, Answer(question=question, text="migration 41 began", note="1 matches in all")
    )
    assert not outcome(replace(OURS, citations=("migration 41 began",)), snapshot).may_destroy
    for words in (question.text, "1 matches in all"):
        assert "void" in outcome(replace(OURS, citations=(words,)), snapshot).dissent


def test_a_hold_outlasts_a_silent_model_until_the_model_blames_the_host():
    hold = EarlierHold(kind=outcome(None).kind, opinion=OPINION)
    for model in (None, Finding(Verdict.UNKNOWN, "I cannot tell")):
        found = outcome(model, hold=hold)
        assert not found.may_destroy and found.opinion == OPINION
    assert outcome(replace(OURS, scope=Scope.INSTANCE, opinion=None), hold=hold).may_destroy
    assert outcome(None, hold=EarlierHold(kind="another", opinion=OPINION)).may_destroy


def with_fresh_sample(snapshot, **changes):
    last = snapshot.samples[-1]
    later = (last.taken_at - snapshot.samples[0].taken_at) / 6
    times = {"taken_at": last.taken_at + later, "host_time": last.host_time and last.host_time + later}
    sample = last.model_copy(update=times | changes)
    return with_answer(snapshot, Answer(question=Question(topic="fresh_sample"), sample=sample))


def test_progress_in_a_fresh_sample_lifts_a_failure():
    def counted(number):
        return json.dumps({"counters": {"total_completed": number}})

    samples = tuple(sample.model_copy(update={"status": counted(7)}) for sample in STALLED.samples)
    before = STALLED.model_copy(update={"samples": samples})
    rules = by_rules(before, CUZK)
    assert reconcile(rules, None, with_fresh_sample(before), CUZK).may_destroy
    assert not reconcile(rules, None, with_fresh_sample(before, status=counted(8)), CUZK).may_destroy


def test_a_fresh_sample_with_nothing_new_condemns_nothing_that_may_be_working():
    sampled = {name: snapshot for name, snapshot in ALIVE.items() if len(snapshot.samples) == 2}
    assert len(sampled) > 20
    assert not [name for name, s in sampled.items() if by_rules(with_fresh_sample(s), CUZK).may_destroy]

"""One finding from two judges. The model proposes; measurements decide what it may conclude."""

from dataclasses import replace

from fleetwarden.diagnosis.blame.scope import whose
from fleetwarden.diagnosis.parse.findings import citations
from fleetwarden.diagnosis.parse.measures import Measures
from fleetwarden.diagnosis.parse.timeline import UNFAMILIAR, Role
from fleetwarden.diagnosis.rules import faults
from fleetwarden.diagnosis.rules.instance import circumstances, judge
from fleetwarden.diagnosis.snapshot import Snapshot, Topic, is_cited, same_spacing
from fleetwarden.domain.model.health import Finding, Opinion, Scope, Verdict
from fleetwarden.domain.model.text import one_line
from fleetwarden.profiles.schema import Profile

MODEL_KIND = "found_by_model"


def by_rules(snapshot: Snapshot, profile: Profile) -> Finding:
    """The rules' finding, with its citations checked."""
    return _checked(judge(snapshot, profile), snapshot)


def reconcile(rules: Finding, model: Finding | None, snapshot: Snapshot, profile: Profile) -> Finding:
    if any(answer.question.topic is Topic.FRESH_SAMPLE for answer in snapshot.answers):
        rules = judge(snapshot, profile)
    rules = _checked(rules, snapshot)
    if model is None:
        return _still_held(rules, snapshot)
    if all(is_cited(snapshot, citation) for citation in model.citations):
        return replace(_weighed(rules, model, snapshot, profile), answer=model.answer)
    void = "it cited words that are not in the evidence"
    found = _still_held(_overruled(rules, replace(model, opinion=None), f"void: {void}"), snapshot)
    return replace(found, answer=model.answer and f"{model.answer} (Do not rely on this: {void}.)")


def _weighed(rules: Finding, model: Finding, snapshot: Snapshot, profile: Profile) -> Finding:
    """A hold is cheap, since the waste limit ends it. So only broken hardware outweighs the model's."""
    if rules.scope is Scope.INSTANCE and model.citations and model.opinion and model.opinion.ours:
        if rules.hardware:
            return _overruled(rules, model, "the host's hardware is at fault")
        return _held(rules, model.cause, _quotes(model), model.opinion)
    if model.verdict is Verdict.FAILED and rules.verdict is not Verdict.FAILED:
        return _found_by_model(rules, model, snapshot, profile)
    agreed = model.verdict is rules.verdict and model.scope in (None, rules.scope)
    found = replace(rules, opinion=model.opinion) if agreed else _overruled(rules, model, "the rules stand")
    return found if model.verdict is Verdict.FAILED else _still_held(found, snapshot)


def _held(rules: Finding, cause: str, quotes: tuple[str, ...], opinion: Opinion | None) -> Finding:
    """Still failed, and of the rules' kind, so that peers are compared as before."""
    return replace(
        rules,
        cause=one_line(cause),
        scope=Scope.FLEET,
        citations=citations([*quotes, *rules.citations]),
        judge="model",
        dissent=one_line(f"the rules blamed the host: {rules.cause}"),
        opinion=opinion,
    )


def _still_held(found: Finding, snapshot: Snapshot) -> Finding:
    """An instance that the model showed to be blameless stays held when the model later gives no verdict."""
    hold = snapshot.hold
    if hold is None or found.verdict is not Verdict.FAILED or found.kind != hold.kind:
        return found
    if found.scope is Scope.FLEET:
        return replace(found, opinion=hold.opinion)
    return found if found.hardware else _held(found, hold.opinion.cause, (), hold.opinion)


def _quotes(model: Finding) -> tuple[str, ...]:
    return citations(same_spacing(citation.replace("\n| ", "\n")) for citation in model.citations)


def _found_by_model(rules: Finding, model: Finding, snapshot: Snapshot, profile: Profile) -> Finding:
    if not snapshot.samples:
        return _overruled(rules, model, "nothing was measured")
    seen = Measures(snapshot, profile)
    if objection := _objection(seen, model):
        return _overruled(rules, model, objection)
    why = faults.explain(seen, faults.open_faults(seen))
    fault = why.fault if why else UNFAMILIAR
    scope, _ = whose(fault, circumstances(seen, fault))
    return Finding(
        Verdict.FAILED,
        one_line(model.cause),
        scope if model.scope is Scope.INSTANCE else Scope.FLEET,
        # A model words one fault differently on each machine, so its own kind would hide a fleet fault.
        kind=rules.kind or MODEL_KIND,
        citations=_quotes(model),
        judge="model",
        dissent=one_line(f"the rules said {rules.verdict}: {rules.cause}"),
        opinion=model.opinion,
    )


def _checked(rules: Finding, snapshot: Snapshot) -> Finding:
    """The rules can be wrong too. A failure that quotes what is not there is a ground for nothing."""
    found = tuple(citation for citation in rules.citations if is_cited(snapshot, citation))
    if rules.verdict is Verdict.FAILED and (not found or found != rules.citations):
        cause = f"the rules found a failure, but its citations are not in the evidence: {rules.cause}"
        return Finding(Verdict.UNKNOWN, one_line(cause))
    return replace(rules, citations=found)


def _overruled(rules: Finding, model: Finding, why: str) -> Finding:
    verdict = f"{model.verdict} ({model.scope})" if model.scope else model.verdict
    cause = "" if model.opinion else f": {one_line(model.cause)}"  # an opinion is shown whole, beside this
    return replace(rules, dissent=f"the model said {verdict}{cause} ({why})", opinion=model.opinion)


def _objection(seen: Measures, model: Finding) -> str | None:
    """Why the measurements do not bear out a failure. No words in a log can lift these."""
    if seen.advance or seen.activity:
        return seen.advance or seen.activity
    if len(seen.samples) < 2 or seen.blind or seen.unproven:
        return "too little was measured"
    errors = faults.open_faults(seen)
    if faults.recovering(seen, errors):
        return "a restart is under way"
    if max(seen.stall, faults.failing_for(seen)) < seen.limit / 2:
        return "no lasting lack of progress was measured while work was due"
    # Something that happened since the last progress, or the state that the host is in now.
    current = [event.line.text for event in seen.events if event.role not in (Role.HARMLESS, Role.IDLE)]
    current += [event.line.text for event in seen.events if event.line.readout]
    current += [text for s in seen.samples for name, text in s.texts().items() if not name.startswith("log ")]
    current += [answer.text for answer in seen.snapshot.answers if not answer.question.log]
    text = same_spacing(" ".join(current))
    if not any(same_spacing(citation) in text for citation in model.citations):
        return "it cited nothing from after the last progress"
    return None

"""Fits a turn's prompt into a token budget. It is built afresh for each turn, and never stored."""

from fleetwarden.agent import facts
from fleetwarden.agent.instructions import ROOM_FOR_GUIDANCE, system_prompt
from fleetwarden.agent.memory import last_lines, log, news_of, opening_line
from fleetwarden.agent.prompt_parts import ALL, Item, PromptPart, page, recalled, whole
from fleetwarden.agent.tools import tools_for
from fleetwarden.clients.llm.history import exchanges
from fleetwarden.clients.llm.prompt import Prompt, prompt_tokens, quoted
from fleetwarden.domain.model.conversation import Conversation, Message
from fleetwarden.domain.model.messages import TurnRequest
from fleetwarden.domain.model.policy import Policy

MOST_NEWS = 20
HEADING_TOKENS = 20

_REFRESHED = "This briefing has been refreshed: it includes the effects of your calls below."


def compose(
    request: TurnRequest, conversation: Conversation, policy: Policy, prose: str, budget: int
) -> Prompt:
    """The conversation stores one line to open each round. For this round, the briefing takes its place."""
    state, advice = request.state, request.advice
    *earlier, (opening, *this_round) = exchanges(conversation.messages, ("user",)) or [(Message("user", ""),)]
    system, tools = system_prompt(prose, budget, answering=bool(request.messages)), tools_for(request, budget)
    head = opening_line(state) + (f"\n{_REFRESHED}" if this_round else "")
    room = budget - prompt_tokens(Prompt(system, (Message("user", head),), tools))

    new, standing = facts.messages_to_answer(request, policy), facts.standing_messages(state, policy)
    if budget < ROOM_FOR_GUIDANCE:  # no tool takes their ids
        new, standing = ([Item(item.text) for item in items] for items in (new, standing))
    unanswered = whole("## Messages to answer", new, room * 0.6 * len(new) / max(len(new + standing), 1))
    room = unanswered.grow(ALL, room)
    feedback = whole("## Standing feedback from the operator, oldest first", standing, room * 0.6)
    room = feedback.grow(ALL, room)
    notes = whole("## Your notes", [Item(note) for note in state.notes], room * 0.4)
    room = notes.grow(ALL, room)
    so_far, room = recalled(tuple(this_round), room, 0.45)

    unread = [*(news_of(opening.content) if request.number else ()), *state.inbox]
    news = whole("## News", [Item(item) for item in unread[-MOST_NEWS:]], room * 0.25)
    situation = PromptPart("## Situation", [*facts.situation(state, policy), facts.clock_line(state, policy)])
    outcomes = PromptPart("## Already done for those messages", facts.outcome_lines(request))
    directives = PromptPart(
        "## Directives, which the planner and the gate obey", facts.directive_lines(state)
    )
    opinions = PromptPart(facts.OPINIONS, facts.opinion_lines(state))
    when = ", from before your calls" if this_round else ""
    planner = PromptPart(f"## Planner's advice{when}", facts.advice_lines(advice))
    instances = PromptPart(
        f"## Instances ({facts.stage_counts(state)})", facts.instance_lines(state, advice, policy)
    )
    offers = PromptPart("## Offers", facts.offer_lines(state, advice, policy))
    alerts = PromptPart("## Open alerts", facts.alert_lines(state))
    records = PromptPart("## Track records", facts.record_lines(state, policy))
    past = [quoted(conversation.summary, ALL)] if conversation.summary else []
    summary = PromptPart("## Your summary of older rounds", past)

    first = [(news, ALL), (situation, 2), (planner, 4), (instances, 3), (offers, 3), (situation, ALL)]
    ordered = [(outcomes, ALL), (directives, ALL), (opinions, 3)]
    then = [(planner, 20), (instances, 20), (summary, 1), (offers, 8), (alerts, 5), (records, 8)]
    for section, count in first + ordered + then:
        room = section.grow(count, room)
    room = planner.grow(ALL, room)
    history = PromptPart("## The last rounds", last_lines(list(log(sum(earlier, ()))), room - HEADING_TOKENS))
    room = history.grow(ALL, room)
    for section in (opinions, offers, alerts, instances, records):
        room = section.grow(ALL, room)

    fleet = (summary, history, notes, situation, alerts, instances, opinions, offers, records, planner)
    briefing = page(head, *fleet, directives, feedback, news, unanswered, outcomes)
    return Prompt(system, (briefing, *so_far), tools)

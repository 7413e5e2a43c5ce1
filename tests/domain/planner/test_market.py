from dataclasses import replace

from fleetwarden.domain.model.market import Offer, OfferFilter
from fleetwarden.domain.model.records import TrackRecord
from fleetwarden.domain.planner.market.estimates import Appraiser
from fleetwarden.domain.planner.market.ranking import UNSEEN, market_of
from tests.domain.fleets import NOW, fleet, host, policy, serving


def on(machine_id, price=0.5, country="US", id=None):
    return Offer(id or machine_id, replace(host(machine_id, price), country=country))


def test_the_ranking_is_the_planners_and_every_other_offer_has_its_reason():
    records = {
        2: TrackRecord(banned=True),
        3: TrackRecord(failures=1, failed_at=NOW),
        8: TrackRecord("RTX 4090", 1, 256, startups=1, bench_rate=60),
    }
    state = fleet(serving(1), records=records, ban_reasons={2: "it lies"})
    rules = policy({"max_cost_per_proof": 0.02}, offers=OfferFilter(not_countries=("CN",)))
    good = [on(7, 0.6), on(8, 0.4)]
    others = [on(1), on(2), on(3), on(4, country="CN"), on(5, 3.0), on(6), on(8, 0.45, id=80)]
    market = market_of(state, good + others, rules, unseen={6})

    planned = Appraiser(records, rules).ranked(state, good)
    assert [(r.offer_id, r.cost_per_job) for r in market.ranked] == [
        (r.offer.id, r.cost_per_proof) for r in planned
    ]
    assert [row.track_record for row in market.ranked] == ["proven, did 60/hr", ""]
    assert {row.offer_id: row.why_not for row in market.left_out} == {
        1: "the fleet has an instance on this machine already",
        2: "the machine is banned: it lies",
        3: "the machine failed, and is avoided for another 48.0 h",
        4: "it is RTX 4090 in CN at $0.50/hr, and the [offers] section says not in CN",
        5: "over limits.max_cost_per_proof of $0.02",
        6: UNSEEN,
        80: "offer 8 on the same machine is better",
    }

//! After random changes, restarts and lost caches, every shape of query equals a full recompute.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use spoke_processor::Mode;
use spoke_proto::raw::Entry;

use crate::crm::{self, companies, deal, erase, links, load, merge, put, quotas, unlink};
use crate::faults::Flaky;
use crate::rig::Rig;

/// Names, keys and SQL. PostgreSQL runs the same text.
pub const INCREMENTAL: &[(&str, &str, &str)] = &[
    (
        "filtered",
        "",
        "select _id, amount * 3 as triple, amount / 7 as part from deals where amount > 10 or stage = 'won'",
    ),
    ("flagged", "", "select _id, _archived, _merged_into from deals_all where _archived or _merged"),
    (
        "joined",
        "deal company",
        "select d._id as deal, c._id as company, c.name, d.amount from deals d join deals_to_companies l on l.from_id = d._id join companies c on c._id = l.to_id",
    ),
    (
        "lefts",
        "_id company",
        "select d._id, l.to_id as company, c.region from deals d left join deals_to_companies l on l.from_id = d._id and l.is_primary left join companies c on c._id = l.to_id and c.size > 2",
    ),
    (
        "anti",
        "",
        "select c._id, c.name from companies c left join deals_to_companies l on l.to_id = c._id where l.to_id is null",
    ),
    (
        "parents",
        "",
        "select c._id, p.name as parent, g.name as grandparent from companies c left join companies p on p._id = c.parent left join companies g on g._id = coalesce(p.parent, c.parent)",
    ),
    (
        "by_expression",
        "a b",
        "select a._id as a, b._id as b from companies a join companies b on lower(a.name) = lower(b.name) and a._id < b._id",
    ),
    (
        "stages",
        "",
        "select stage, count(*) as deals, count(amount) as priced, sum(amount) as total, avg(amount) as mean, min(amount) as low, max(closedate) as latest, max(dealname) as name from deals group by stage",
    ),
    (
        "distincts",
        "",
        "select owner, won, count(distinct stage) as stages, sum(distinct amount) as total, avg(distinct amount) as mean, bool_or(amount > 50) as big from deals group by 1, 2",
    ),
    (
        "overall",
        "",
        "select count(*) as deals, sum(amount) filter (where won) as won, min(renewal) as first, count(distinct owner) as owners from deals",
    ),
    (
        "large",
        "",
        "select owner, sum(amount) / count(*) as mean from deals group by owner having count(*) > 2 and sum(amount) > 0",
    ),
    (
        "regions",
        "",
        "select c.region, count(*) as deals, sum(d.amount) as total from deals d join deals_to_companies l on l.from_id = d._id left join companies c on c._id = l.to_id group by c.region",
    ),
    (
        "rollup",
        "",
        "select c._id, c.name, count(d._id) as deals, max(d.amount) as top from companies c left join deals_to_companies l on l.to_id = c._id left join deals d on d._id = l.from_id group by c._id, c.name",
    ),
    ("pairs", "", "select distinct stage, owner from deals"),
    (
        "months",
        "",
        "select date_trunc('month', closedate, 'Europe/Paris') as month, sum(amount) as total from deals group by 1",
    ),
    (
        "attained",
        "",
        "select owner, sum(d.amount) / nullif(q.quota, 0) as share from quotas q left join deals d using (owner) group by owner, q.quota",
    ),
    ("over_query", "", "select deals, count(*) as stages, sum(total) as total from stages group by deals"),
    ("diamond", "", "select r._id, r.deals, a.name as alone from rollup r left join anti a on a._id = r._id"),
];

pub const RECOMPUTED: &[(&str, &str, &str)] = &[
    ("above_mean", "", "select _id, amount from deals where amount > (select avg(amount) from deals)"),
    (
        "linked",
        "",
        "select _id from companies c where exists (select 1 from deals_to_companies l where l.to_id = c._id) and _id not in (select parent from companies where parent is not null)",
    ),
    (
        "united",
        "kind _id",
        "select 'deal' as kind, _id, amount from deals union all select 'company', _id, 1 from companies",
    ),
    (
        "others",
        "",
        "select stage as word from deals union select name from companies except select region from companies",
    ),
    (
        "ranked",
        "",
        "select _id, rank() over (partition by stage order by amount desc nulls last) as place, sum(amount) over (order by _id rows 2 preceding) as run, lag(amount, 1, 0) over (order by _id) as before from deals",
    ),
    ("top", "", "select _id, amount from deals order by amount desc nulls last, _id limit 3"),
    (
        "both_ways",
        "",
        "select d.owner, q.owner as quota_owner, count(*) as pairs from deals d full join quotas q on q.owner = d.owner group by 1, 2",
    ),
    ("lists", "", "select owner, string_agg(distinct stage, '+' order by stage) as stages from deals group by owner"),
    (
        "ancestors",
        "_id above",
        "with recursive up(_id, above) as (select _id, parent from companies where parent is not null union select up._id, c.parent from up join companies c on c._id = up.above where c.parent is not null) select * from up",
    ),
    ("shares", "", "select stage, total / nullif(sum(total) over (), 0) as share from stages"),
];

/// In Spoke's own dialect.
const OWN: &[(&str, &str, &str)] = &[
    ("by_tag", "", "select tag, count(*) as deals, sum(amount) as total from deals, unnest(tags) as tag group by tag"),
    (
        "hops",
        "",
        "select w.window_start, max(amount) as top from deals, hop(closedate, '21 days', '7 days', 'Asia/Tokyo') w group by 1",
    ),
    ("blanks", "", "select trim(dealname, 'ab') as rest, count(*) as deals from deals group by 1"),
    ("over_recomputed", "", "select t._id, d.stage from top t join deals d on d._id = t._id"),
];

pub fn add(rig: &mut Rig, queries: &[(&str, &str, &str)]) {
    for (name, key, sql) in queries {
        rig.query(name, sql).key = (!key.is_empty()).then(|| key.split(' ').map(String::from).collect());
    }
}

pub fn change(random: &mut StdRng) -> Entry {
    let [deal_id, other_deal] = [(); 2].map(|()| random.random_range(10..40).to_string());
    let [company, other_company] = [(); 2].map(|()| random.random_range(1..10).to_string());
    let roll = random.random_range(0..100);
    let mut pick = |choices: &str| choices.split('/').collect::<Vec<_>>().choose(random).unwrap().to_string();
    match roll {
        0..45 => deal(&format!(
            "_id={deal_id}, _archived={}, dealname={}, stage={}, amount={}, closedate={}, renewal={}, owner={}, won={}, tags={}",
            pick("0/0/0/0/1"),
            pick("a/ab/c/"),
            pick("new/won/lost/"),
            pick("0.1/0.2/19.99/100/-33.33/1234567890123456789.01/7/7/"),
            pick("2026-12-31T23:30:00Z/2027-01-15T10:00:00.5Z/2027-01-31T23:00:00Z/2027-03-28T01:30:00Z/"),
            pick("2027-02-28/1969-07-20/"),
            pick("1/2/3/"),
            pick("1/0/"),
            pick("x/x;y/y;z;y/"),
        )),
        45..60 => put(
            &companies(),
            &format!(
                "_id={company}, _archived={}, name={}, region={}, parent={}, size={}",
                pick("0/0/0/1"),
                pick("Acme/ACME/west/"),
                pick("east/west/"),
                pick("1/2/3/4/"),
                pick("1/3/")
            ),
        ),
        60..78 => put(&links(), &format!("from_id={deal_id}, to_id={company}, is_primary={}", pick("1/0"))),
        78..88 => unlink(&deal_id, &company),
        88..91 => put(&quotas(), &format!("owner={}, quota={}", pick("1/2/4"), pick("0/3/1000.5/"))),
        91..93 => Entry::Remove { stream: "quotas".into(), key: pick("1/2/4") },
        93..95 => merge("deals", &deal_id, &[&other_deal]),
        95 => merge("companies", &company, &[&other_company]),
        96..99 => erase("deals", &deal_id),
        _ => erase("companies", &company),
    }
}

#[test]
fn each_shape_runs_the_way_that_it_should() {
    let mut rig = Rig::new();
    [INCREMENTAL, RECOMPUTED, OWN].iter().for_each(|queries| add(&mut rig, queries));
    for (name, report) in spoke_processor::check(&rig.queries, &crm::all()) {
        let mode = report.unwrap_or_else(|error| panic!("{name}: {error}")).mode;
        assert_eq!(
            matches!(mode, Mode::Recompute(_)),
            RECOMPUTED.iter().any(|query| query.0 == name),
            "{name}: {mode}"
        );
    }
}

#[test]
fn maintained_results_equal_a_recompute() {
    let (seeds, steps) =
        if std::env::var("SPOKE_TEST_SCALE").is_ok_and(|scale| scale == "full") { (12, 40) } else { (1, 12) };
    let mut events = std::collections::BTreeMap::<String, usize>::new();
    for seed in 0..seeds {
        let (mut random, mut rig) = (StdRng::seed_from_u64(seed), Rig::new());
        [INCREMENTAL, RECOMPUTED, OWN].iter().for_each(|queries| add(&mut rig, queries));
        Flaky::install(&mut rig, 23);
        rig.send(crm::all().iter().flat_map(|schema| load(schema, &[])));
        for step in 0..steps {
            if random.random_ratio(1, 6) {
                std::fs::remove_dir_all(&rig.ctx.cache_dir).unwrap();
            }
            let processor = rig.start(false);
            for _ in 0..4 {
                let count = random.random_range(1..15);
                rig.send(Vec::from_iter((0..count).map(|_| change(&mut random))));
                // Most commits get a batch of their own. Which ones makes no difference to the result.
                std::thread::sleep(std::time::Duration::from_millis(60));
            }
            processor.drain().unwrap();
            assert_eq!(rig.ctx.board.snapshot().problems, [].into());
            for (name, query) in &rig.queries {
                assert_eq!(rig.rows(name), rig.ask(&query.sql), "{name}, seed {seed}, step {step}");
            }
        }
        for name in rig.queries.keys() {
            *events.entry(name.clone()).or_default() += rig.events(name).len();
        }
    }
    events.iter().for_each(|(name, count)| assert!(*count > 2 * seeds as usize, "{name} hardly changed"));
}

//! Invented values, worked out from a record's position each time they are read.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::property::{Kind, Property};
use crate::clock::{self, DAY};
use crate::dice::mix;

pub(crate) type Pool = &'static [&'static str];

/// Splits a list written with `|` between its items.
macro_rules! pool {
    ($name:ident, $items:literal) => {
        pub(crate) static $name: LazyLock<Vec<&str>> = LazyLock::new(|| $items.split('|').collect());
    };
}

pool!(
    FIRST_NAMES,
    "Ada|Amir|Ana|Ben|Carla|Chen|Dara|Diego|Elif|Emma|Farah|Felix|Grace|Hana|Hugo|Imani|Ivan|Jonas|Julia|Kai|Lena|\
     Luca|Maya|Mei|Nadia|Noah|Olga|Omar|Priya|Rafael|Rosa|Sam|Sofia|Tariq|Tess|Uma|Victor|Wen|Yara|Zoe"
);
pool!(
    LAST_NAMES,
    "Abara|Alvarez|Berg|Brandt|Castillo|Costa|Dahl|Dubois|Eze|Fischer|Garner|Haddad|Holm|Ito|Jansen|Kapoor|Keller|\
     Kim|Larsen|Lopez|Marino|Mensah|Novak|Okafor|Park|Petrov|Quinn|Rahman|Rossi|Sato|Silva|Tan|Varga|Walsh|Young"
);
pool!(
    BRANDS,
    "Alderbay|Amberfield|Birchline|Bluefen|Brightmoor|Cinderpeak|Clearholt|Copperwick|Dawnridge|Driftmere|Eastlark|\
     Elmhollow|Fernbrook|Flintvale|Foxmarsh|Glenharrow|Greyloch|Hazelport|Highwren|Ironfern|Juniperhill|Kestrelby|\
     Larkmoor|Mapleforge|Mossgate|Northquill|Oakenshore|Pinewhistle|Quarrydale|Redlinnet|Rivermoss|Saltgrove|\
     Silverthorn|Stonewillow|Tidehaven|Umberly|Violetfield|Westheron|Willowmere|Yarrowby|Zephyrcove"
);
pool!(TRADES, "Labs|Logistics|Foods|Energy|Health|Studios|Robotics|Finance|Outfitters|Software|Builders|Media|Travel");
pool!(CITIES, "Austin|Berlin|Boston|Chicago|Denver|Dublin|Lisbon|London|Lyon|Malmö|Osaka|São Paulo|Sydney|Toronto");
pool!(JOBS, "Account manager|Analyst|Buyer|CFO|CTO|Data engineer|Founder|Head of sales|Office manager|VP operations");
pool!(OFFERS, "Annual plan|Expansion|Onboarding|Pilot|Premium support|Renewal|Team licences|Training");
pool!(
    TOPICS,
    "Contract review|Follow up on the proposal|Intro call|Pricing questions|Product demo|Quarterly review|\
     Renewal planning|Security questionnaire"
);
pool!(
    REMARKS,
    "Asked for a quote for 40 seats.|Budget is approved for next quarter.|Comparing us with two other vendors.|\
     Left a voicemail.|Legal is reviewing the contract.|Wants a demo for the wider team."
);
pool!(PROBLEMS, "Cannot sign in|Export is slow|Invoice has the wrong address|Needs more seats|Report shows old data");

/// The seeded owners. The last is archived.
pub(crate) const OWNER_IDS: Pool = &["501", "502", "503", "504", "505", "506"];

/// Where a property's value comes from when none was written.
#[derive(Clone, Debug)]
pub(crate) enum Fill {
    Unset,
    Id,
    Created,
    Modified,
    Age,
    /// Follows another property, given by name.
    Formula(&'static str, fn(&str) -> &str),
    // The rest apply to seeded records only.
    /// Values that need no escaping in JSON.
    Pool(Pool),
    Given(Vec<String>),
    FirstName,
    LastName,
    Email,
    Phone,
    Company,
    Domain,
    DealName,
    Money,
    /// A whole number below this.
    Count(u64),
    /// Up to this many days after the record was created.
    Time(i64),
    Date(i64),
}

/// What a seeded record's values are derived from.
#[derive(Clone, Copy)]
pub(crate) struct Inventor {
    pub seed: u64,
    /// Record `n` of any object belongs to company `n % companies`, as its seeded link says.
    pub companies: usize,
    pub dates_as_epoch: bool,
}

impl Inventor {
    pub fn value<'a>(&self, property: &'a Property, position: usize, created: i64) -> Option<Cow<'a, str>> {
        let roll = mix(property.salt, position as u64);
        let later = |days: i64| created + (roll % (days * DAY) as u64) as i64;
        Some(Cow::Owned(match &property.fill {
            Fill::Pool(pool) => return Some(Cow::Borrowed(pool[roll as usize % pool.len()])),
            Fill::Given(values) => return values.get(roll as usize % values.len().max(1)).map(Cow::from),
            Fill::FirstName => return Some(Cow::Borrowed(self.person(position).0)),
            Fill::LastName => return Some(Cow::Borrowed(self.person(position).1)),
            Fill::Email => self.email(position),
            Fill::Phone => format!("+1 {} 555 01{:02}", 201 + roll % 700, (roll >> 20) % 100),
            Fill::Company => self.company(position, " "),
            Fill::Domain => self.domain(position),
            Fill::DealName => format!("{}: {}", self.company(position, " "), OFFERS[roll as usize % OFFERS.len()]),
            Fill::Money if roll.is_multiple_of(4) => {
                format!("{}.{}", 500 + (roll >> 8) % 9000, 11 + (roll >> 32) % 9 * 11)
            }
            Fill::Money => ((4 + (roll >> 8) % 240) * 250).to_string(),
            Fill::Count(bound) => (roll % bound).to_string(),
            Fill::Time(days) => clock::iso(later(*days)),
            Fill::Date(days) => clock::date(later(*days), self.dates_as_epoch),
            Fill::Unset | Fill::Id | Fill::Created | Fill::Modified | Fill::Age | Fill::Formula(..) => return None,
        }))
    }

    fn person(&self, position: usize) -> (&'static str, &'static str) {
        let roll = mix(self.seed, position as u64) as usize;
        (FIRST_NAMES[roll % FIRST_NAMES.len()], LAST_NAMES[(roll >> 16) % LAST_NAMES.len()])
    }

    fn email(&self, position: usize) -> String {
        let (first, last) = self.person(position);
        format!("{first}.{last}{position}@{}", self.domain(position)).to_ascii_lowercase()
    }

    /// The position that a seeded address carries, which saves an index of a million of them.
    pub fn position_in_email(email: &str) -> Option<usize> {
        email.split_once('@')?.0.trim_start_matches(|letter: char| !letter.is_ascii_digit()).parse().ok()
    }

    fn company(&self, position: usize, gap: &str) -> String {
        let number = if self.companies == 0 { position } else { position % self.companies };
        // The two lengths share no factor, so each pair comes up once in a round.
        let (brands, trades) = (BRANDS.len(), TRADES.len());
        let shifted = number + (self.seed % 1000) as usize;
        let (brand, trade) = (BRANDS[shifted % brands], TRADES[shifted % trades]);
        match number / (brands * trades) {
            0 => format!("{brand}{gap}{trade}"),
            round => format!("{brand}{gap}{trade}{gap}{}", round + 1),
        }
    }

    fn domain(&self, position: usize) -> String {
        self.company(position, "-").to_ascii_lowercase() + ".example.com"
    }
}

fn generated(value: fn(u64) -> String) -> Vec<&'static str> {
    (0..1024).map(|n| &*value(mix(7, n)).leak()).collect()
}

static NUMBERS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    generated(|roll| match roll % 8 {
        0 => format!("{}.{}5", roll % 977, (roll >> 20) % 100),
        _ => ((roll >> 8) % 5000).to_string(),
    })
});
static TIMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| generated(|roll| clock::iso(1_700_000_000_000 + (roll % (700 * DAY as u64)) as i64)));
static TEXTS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    generated(|roll| {
        format!(
            "https://www.example.com/blog/{:x}?utm_source=newsletter&utm_campaign={}",
            roll >> (roll % 5 * 8),
            roll % 97
        )
    })
});

/// The `n`th of the properties that bring an object up to a real account's count, with names of a real length.
pub(crate) fn padding(n: usize, filled: bool) -> Property {
    const AREAS: Pool = &[
        "analytics",
        "billing",
        "campaign",
        "content",
        "email",
        "feedback",
        "intent",
        "journey",
        "meeting",
        "outreach",
        "partner",
        "product",
        "sequence",
        "social",
        "support",
        "survey",
        "trial",
        "usage",
        "webinar",
        "website",
    ];
    const QUALIFIERS: Pool = &["first", "last", "recent", "top"];
    const LEVELS: Pool = &["low", "medium", "high"];
    let (area, qualifier) = (AREAS[n / 5 % AREAS.len()], QUALIFIERS[n / 100 % QUALIFIERS.len()]);
    // About every tenth is filled, so the kinds rotate, or those would all be of one kind.
    let (suffix, kind, pool): (_, _, Pool) = match (n + n / 10) % 5 {
        0 => ("count", Kind::Number, &NUMBERS),
        1 => ("date", Kind::DateTime, &TIMES),
        2 => ("source", Kind::String, &TEXTS),
        3 => ("level", Kind::Enumeration, LEVELS),
        _ if n % 20 < 5 => ("flag", Kind::Bool, &["true", "false"]),
        _ => ("notes", Kind::String, &TOPICS),
    };
    let name = match n / 400 {
        0 => format!("hs_{area}_{qualifier}_{suffix}"),
        round => format!("{area}_{qualifier}_{suffix}_{round}"),
    };
    let mut property = Property::new(&name, kind).fill(if filled { Fill::Pool(pool) } else { Fill::Unset });
    property.read_only = n < 400 && !n.is_multiple_of(4);
    if kind == Kind::Enumeration { property.options(LEVELS) } else { property }
}

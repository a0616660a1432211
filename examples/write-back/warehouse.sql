-- A small stand-in for a warehouse: 40 accounts, 120 opportunities and 300 product events.
create table accounts (account_id text primary key, name text, health integer, parent_id text);
create table opportunities (opportunity_id text primary key, account_id text, title text, stage text, amount real);
create table usage (event_id text primary key, email text, feature text, happened_at text);
create table users (email text primary key, first_name text);

create temp view n as with recursive up (i) as (select 1 union all select i + 1 from up where i < 300) select i from up;

insert into accounts
select 'acc-' || i, 'Account ' || i, i * 37 % 100, case when i > 30 then 'acc-' || (i - 30) end from n where i <= 40;

insert into opportunities
select 'opp-' || i, 'acc-' || (i % 40 + 1), 'Renewal ' || i, iif(i % 3 = 0, 'closedwon', 'contractsent'), i * 100.25
from n where i <= 120;

insert into users select 'user' || i || '@example.com', 'User ' || i from n where i <= 20;

insert into usage
select 'use-' || i, 'user' || (i % 20 + 1) || '@example.com', iif(i % 2, 'export', 'share'), date('2026-01-01', i || ' days')
from n;

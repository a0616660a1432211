create table accounts (account_id text primary key, name text, health integer);
insert into accounts values
    ('a-1', 'Alder Freight', 82),
    ('a-2', 'Birchwood Labs', 47),
    ('a-3', 'Cinder & Slate', 91),
    ('a-4', 'Dunmore Optics', 65),
    ('a-5', 'Elmstead Foods', 23);

create extension citext;
create schema "Odd Schema";
create type mood as enum ('sad', 'it''s ok', 'happy');
create type pair as (a int, b text);
create domain positive as int check (value > 0);
create function twice(n int) returns int immutable language sql as $$
--
-- TOC entry 1 (class 0 OID 0)
select n * 2; -- it's ; here
$$;
create function stamp() returns trigger language plpgsql as $$ begin new.note = 'fired'; return new; end $$;

create table "Odd Schema"."Mixed ""Case"".; $x" ("select" serial primary key, "a b" citext unique, "名字" text default 'a;b');
insert into "Odd Schema"."Mixed ""Case"".; $x" ("a b") values ('One'), (E'back\\slash\n');
comment on table "Odd Schema"."Mixed ""Case"".; $x" is E'two\n-- lines;';

create table people (
    id int generated always as identity primary key,
    dropped int,
    n positive,
    doubled int generated always as (twice(n)) stored,
    feels mood, moods mood[], two pair, amount numeric, doc json, during tstzrange, born date, note text,
    boss int references people
) with (fillfactor = 80);
alter table people drop column dropped;
insert into people (n, feels, moods, two, amount, doc, during, born, boss) values
    (1, 'it''s ok', '{sad,NULL}', (1, 'x y'), 'NaN', '{"b":  1}', '[2020-01-01,)', 'infinity', 2),
    (2, null, null, null, 1.500, null, null, '0044-03-15 BC', 1);
create index on people (twice(n)) where n > 1;
create trigger stamped before insert on people for each row execute function stamp();
create statistics people_stats on n, boss from people;
alter table people add constraint unproven check (n > 1) not valid;

create table hens (id int primary key, egg int);
create table eggs (id int primary key, hen int references hens deferrable);
insert into hens values (1, 1);
insert into eggs values (1, 1);
alter table hens add foreign key (egg) references eggs;
alter table eggs enable row level security;
create policy nobody on eggs using (false);

create table events (id bigserial, day date, hen int references hens, primary key (id, day)) partition by range (day);
create table events_old (hen int, day date not null, id bigint not null);
alter table events attach partition events_old for values from (minvalue) to ('2020-01-01');
create table events_new partition of events default partition by hash (id);
create table events_new_0 partition of events_new for values with (modulus 1, remainder 0);
create index on events (hen);
insert into events (day, hen) select date '2019-12-25' + g, 1 from generate_series(1, 20) g;

create table parent (id int);
create table heir (more text) inherits (parent);
insert into parent values (1), (1);
insert into heir values (2, 'x');

create unlogged table scratch (id int);
insert into scratch values (7);
create table no_columns ();
insert into no_columns select from generate_series(1, 3);
create table "empty" (room int4range, exclude using gist (room with &&));
create sequence tickets start 100 increment 5;
select nextval('tickets'), nextval('tickets');

create view by_key as select id, n from people group by id;
create materialized view counted as select count(*) as hens from hens;
create unique index on counted (hens);
grant select on people, by_key to public;
alter default privileges grant select on tables to public;

-- Case
select id from users where email = 'ann@example.COM'
select id from users where email like 'ANN@%' or email in ('BOB@EXAMPLE.COM') order by id
select id from users where token = 'abc'
select count(distinct last) from users
select u.id from users u join countries c on c.code = u.country order by 1
!insert into users (id, email) values (50, 'ANN@EXAMPLE.COM')
!insert into countries values ('de', 'Other')
!insert into countries values ('XX', 'GERM')
!insert into users (id, email, country) values (50, 'x@y', 'zz')
-- Types' limits
!insert into users (id, email, first) values (50, 'x@y', 'far too long')
!insert into users (id, email, plan) values (50, 'x@y', 'gold')
!update orders set quantity = quantity - 2
!insert into lamps values (7)
insert into lamps values (5)
-- Defaults and generated columns
insert into users (email, first, last, country, profile) values ('dee@example.com', 'Dee', 'Ray', 'fr', '{"address": {"city": "Nice"}}')
select id, plan, level, face, length(salt), changed > '2021-01-01' from users where email = 'DEE@example.com'
update users set last = 'Fox', profile = '{"address": {"city": "Köln"}}' where id = 3
select id, full_name, shout, city from users order by id
insert into orders (buyer, price) values (4, 10)
update orders set quantity = 2 where id = 2
select id, total, share, seen is null from orders order by id
-- ON UPDATE
update users set first = first where id = 1
update users set first = 'Rob', changed = changed where id = 2
select id, changed > '2021-01-01' from users order by id
update users set first = 'ANN' where id = 1
update users set first = 'Bobby', changed = '2019-01-01' where id = 2
select id, changed > '2021-01-01', changed < '2020-01-01' from users order by id
update shards set n = 2 where id < 3
select id, at is null from shards order by id
-- Partitions
insert into visits values (3, '2029-12-31')
!insert into visits values (4, '2030-01-01')
insert into notes values (null, 'd')
!insert into notes values ('2031-01-01', 'e')
insert into regions values (2, 3)
!insert into regions values (4, 4)
select (select count(*) from visits), (select count(*) from notes), (select count(*) from regions)
-- Views
select * from spending order by id
select * from big_spenders order by spent
update users set last = 'LEE' where id = 4
select * from families
select * from due
select count(*) from names
select id from spending where email = 'BOB@example.com'
update paying set email = 'ann@example.net'
!update paying set plan = 'free'
select * from paying
delete from users where id = 1
select id from orders order by id

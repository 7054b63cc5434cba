create table countries (code char(2) primary key, name varchar(20) not null, unique key start (name(3))) comment 'where';
create table users (
    id int unsigned auto_increment primary key,
    email varchar(40) not null unique comment 'the login',
    token varchar(8) collate utf8mb4_bin unique,
    first varchar(9), last varchar(9),
    full_name varchar(19) as (concat(first, ' ', last)) stored,
    shout varchar(9) as (upper(last)) virtual,
    country char(2), foreign key (country) references countries (code),
    plan enum('free', 'Paid') not null,
    level tinyint(1) not null default 2,
    born date not null default '0000-00-00',
    face varchar(4) default '🙂', salt varbinary(2) default x'ff80',
    profile json,
    city varchar(9) as (json_unquote(json_extract(profile, '$.address.city'))) virtual,
    changed datetime not null default current_timestamp on update current_timestamp
) charset utf8mb4;
create table orders (
    id bigint unsigned auto_increment primary key,
    buyer int unsigned not null, foreign key (buyer) references users (id) on delete cascade,
    price decimal(8,2) not null, quantity smallint unsigned not null default 1,
    total decimal(12,2) as (price * quantity) stored,
    share decimal(12,6) as (total / 3) virtual,
    day date, seen timestamp(3) null on update current_timestamp(3)
);
create table visits (id int not null, at datetime not null, primary key (id, at)) partition by range (year(at)) (
    partition old values less than (2020), partition recent values less than (2030));
create table notes (day date, body text) partition by range (to_days(day)) (
    partition a values less than (to_days('2020-01-01')), partition b values less than (to_days('2030-01-01')));
create table regions (zone int, n int) partition by list (zone) (partition west values in (1, 2, null), partition east values in (3));
create table shards (id int primary key, at datetime on update current_timestamp, n int) partition by key () partitions 3;
create table switches (id tinyint primary key);
create table lamps (switch tinyint(1), foreign key (switch) references switches (id));
create table users_id_seq (xmin int);

insert into countries values ('DE', 'Germany'), ('FR', 'France');
insert into users (email, token, first, last, country, plan, born, profile, changed) values
    ('Ann@Example.com', 'abc', 'Ann', 'Lee', 'de', 'Paid', '1990-05-01', '{"address": {"city": "Bonn"}, "tags": ["a"]}', '2020-01-01'),
    ('bob@example.com', 'ABC', 'Bob', null, 'FR', 'free', '0000-00-00', null, '2020-01-01'),
    ('cy@example.org', null, 'Cy', 'lee', null, 'free', '2001-12-31', '{"address": {"city": null}}', '2020-01-01');
insert into orders (buyer, price, quantity, day) values (1, 9.99, 3, '2024-01-31'), (1, 0.01, 1, null), (2, 100, 7, '2024-02-29');
insert into visits values (1, '2019-12-31 23:59:59'), (2, '2020-01-01');
insert into notes values (null, 'a'), ('2019-01-01', 'b'), ('2024-01-01', 'c');
insert into regions values (null, 1), (3, 2);
insert into shards values (1, null, 1), (2, null, 2), (3, null, 3);
insert into switches values (0), (1), (5);
insert into lamps values (1);

create view spending as select u.id, u.email, c.name country, count(o.id) orders, sum(o.total) spent, avg(o.price) mean
    from users u left join orders o on o.buyer = u.id left join countries c on c.code = u.country group by u.id;
create view big_spenders as select email, spent from spending where spent > 100 or email like 'ANN%';
create view families as select lower(min(last)) name, count(*) n, group_concat(first order by id desc separator '+') members
    from users group by last having n > 1;
create view due as select id, day + interval 1 month next, datediff(day, '2024-01-01') days, date_format(day, '%Y/%m') period,
    if(quantity > 1, 'many', 'one') size, price / quantity each_one, quantity div 2 pairs from orders order by day, id limit 2;
create view names as select first name from users union select name from countries union select 'ANN';
create view paying as select id, email, plan from users where plan = 'paid' with check option;
create view sounding as select soundex(first) s from users;
create view sounding_too as select * from sounding;
create view anyone as select first, count(*) n from users group by last;
create trigger audit before delete on orders for each row set @deleted = old.id;
create function answer() returns int deterministic return 42;

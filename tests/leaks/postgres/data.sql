-- Run with a table `secret` of four rows: n, name, email, diagnosis, born, salary.
truncate customers, orders, products, subscribers, notes, guesses, clinic.records, badges, visits, people, workers;
insert into customers
select id, name, case when id < 5 then email end, city, born, salary, nullif(array[name], '{null}'),
    convert_to(name, 'utf8'), jsonb_build_object('mother', name, 'plan', 'plan ' || id % 2), 'note ' || id
from (values (1, 1, 'Recife'), (2, 3, 'Natal'), (3, 2, 'Recife'), (4, 4, 'Belém'), (5, 3, 'Natal'), (6, 0, null))
    as place (id, n, city)
left join secret using (n) order by id;
insert into orders select n, 1 + n % 4, 'item ' || n % 3, n * 10.5, date '2024-01-01' + n from generate_series(1, 8) n;
insert into products values (1, 'Kettle', 30, '{home}'), (2, 'Lamp', 12.5, '{home,light}'), (3, 'Kite', null, '{}');
insert into subscribers select n, email from secret where n > 1;
insert into notes values (1, 'Keep'), (2, 'Later');
insert into guesses values ('Abel' || 'qin Vo'), ('K');
insert into clinic.records select n, 'ward ' || n % 2, diagnosis from secret;
insert into badges select n, name from secret;
insert into visits select n, 2010 + n * 4, name from secret;
insert into staff select n, name, 'desk ' || n from secret;
insert into contractors select n, name, n * 100 from secret;
refresh materialized view snapshot;
refresh materialized view snapshot_of_view;
analyze customers, clinic.records, snapshot, visits, people, workers;

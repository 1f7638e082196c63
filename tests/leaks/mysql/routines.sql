create function same(t text) returns text deterministic return t;
create function greeting(n int) returns varchar(100) reads sql data
begin
    declare who varchar(60);
    declare exit handler for not found return null;
    select name into who from customers where id = n;
    return concat('Dear ', who);
end;
create function late() returns text reads sql data
begin
    declare a, b, c text;
    declare i int default 0;
    turns: repeat set a = b, b = c, c = name_of(1), i = i + 1; until i > 3 end repeat turns;
    return a;
end;
create function shadowed(city text) returns text reads sql data return (select city from customers where id = 1);
create function by_cursor() returns text reads sql data
begin
    declare place, who text;
    declare c cursor for select city, name from customers order by id;
    open c; fetch c into place, who; close c;
    return who;
end;
create function with_escapes() returns text reads sql data return concat('\\', name_of(1), '\'', 'it''s');
create function branching(t text) returns int deterministic
begin if case when 1 then t end < 'K' then return 1; elseif t is null then return 2; end if; return 0; end;
create function casing() returns int reads sql data
begin case left(name_of(1), 1) when 'A' then return 1; else return 0; end case; end;
create function looping() returns int reads sql data
begin declare n int default 0; while n < length(name_of(1)) do set n = n + 1; end while; return n; end;
create function catching() returns int reads sql data
begin
    declare v varchar(12);
    declare exit handler for sqlexception return 0;
    set v = name_of(1);
    return 1;
end;
create function quoting() returns text reads sql data
begin
    declare said text;
    declare continue handler for sqlexception get diagnostics condition 1 said = message_text;
    update contractors set rate = 1 where id = 1;
    return said;
end;
create function narrow(t varchar(14)) returns int deterministic return 1;
create function western(t text charset latin1) returns int deterministic return 1;
create function by_email(address varchar(80)) returns int reads sql data
    return (select id from customers where email = address);
create function by_number(n int) returns int reads sql data return (select count(*) from customers where email = n);
create function pay_of(n int) returns bigint reads sql data
begin declare v int; select salary into v from customers where id = n; return v; end;
create procedure last_warning()
begin declare said text; get diagnostics condition 1 said = message_text; select said; end;
create function first_given(a text, b text) returns text deterministic
begin if a is null then return b; end if; return a; end;
create function second_given(a text, b text) returns text deterministic return b;
create function spaced(a text, b text) returns text deterministic return concat(a, ' ', b);
create function failing() returns int no sql begin signal sqlstate '45000'; return 1; end;
create procedure in_variable() set @kept = name_of(1);
create procedure noting() insert into notes values (60, name_of(1));
create procedure dynamic() begin prepare s from 'select name from customers'; execute s; end;
create procedure relay() begin declare v text; call fetch_name(v); select v; end;
create procedure either_one(n int)
    if n = 1 then select city as x from customers order by id; else select name as x from customers order by id; end if;
create procedure counted(in place text, out total int)
begin select id from customers where city = place order by id; select found_rows() into total; end;
create function $DB_LOOKALIKE.title_of(n int) returns text reads sql data return (select title from products where id = n)

create schema own;
set search_path = own, public;
create function joined(text, text) returns text immutable language sql
    as $$select case when $2 is null then $1 when $1 is null then $2 else $1 || ', ' || $2 end$$;
create aggregate listed(text) (sfunc = joined, stype = text);
create function kept(anyelement, anyelement) returns anyelement strict language sql as 'select $1';
create aggregate first_of(anyelement) (sfunc = kept, stype = anyelement);
create function same(value text) returns text language sql return value;
create function pick(a text, b text default 'none') returns text language sql as 'select b';
create function pick(n int) returns text language sql as $$select 'number'$$;
create function fallback(b text default name_of(1)) returns text language sql as 'select b';
create function glue(variadic parts text[]) returns text language sql as $$select array_to_string(parts, '')$$;
create function rows_of() returns setof customers language sql as 'select * from customers order by id';
create function row_of(n int) returns customers language plpgsql as $$
    declare c customers%rowtype; begin select * into strict c from customers where id = n; return c; end$$;
create function pairs() returns table (who text, place text) language plpgsql as $$
    declare r record;
    begin
        for r in select name, city from customers order by id loop
            who := r.name; place := r.city; return next;
        end loop;
    end$$;
create function queried() returns table (n int, who text) language plpgsql
    as 'begin return query select id, name from customers order by id; end';
create function parts(n int, out who text, out place text) language plpgsql
    as 'begin select name, city into who, place from customers where id = n; end';
create function late() returns text language plpgsql as $$
    declare a text; b text; c text;
    begin for i in 1..3 loop a := b; b := c; c := name_of(1); end loop; return a; end$$;
create function aliased(text) returns text language plpgsql as 'declare x alias for $1; begin return x; end';
create function shadowed(city text) returns text language plpgsql as $$
    #variable_conflict use_variable
    begin return (select city from customers where id = 1); end$$;
create function in_field() returns text language plpgsql as $$
    declare p public.products; begin p.title := name_of(1); return p.title; end$$;
create function countdown(n int, a text, b text) returns text language plpgsql
    as 'begin if n = 0 then return a; end if; return own.countdown(n - 1, b, a); end';
create function by_cursor() returns text language plpgsql as $$
    declare c cursor (n int) for select name from customers where id = n;
    begin for r in c(1) loop return r.name; end loop; end$$;
create function opening() returns int language plpgsql as $$
    declare c cursor for select name from customers; begin open c; return 1; end$$;
create function branching(t text) returns int language plpgsql
    as $$begin if t < 'K' then return 1; end if; return 0; end$$;
create function casing() returns int language plpgsql
    as $$begin case left(name_of(1), 1) when 'A' then return 1; else return 0; end case; end$$;
create function looping() returns int language plpgsql as $$
    declare n int := 0; begin for i in 1 .. length(name_of(1)) loop n := n + 1; end loop; return n; end$$;
create function leaving() returns int language plpgsql as $$
    declare n int := 0; begin loop exit when n > length(name_of(1)); n := n + 1; end loop; return n; end$$;
create function catching() returns int language plpgsql as $$
    declare v varchar(12); begin v := name_of(1); return 1; exception when others then return 0; end$$;
create function quoting() returns text language plpgsql
    as 'begin perform name_of(1)::int; exception when others then return sqlerrm; end';
create function hinting() returns int language plpgsql
    as $$begin raise notice 'hello' using hint = name_of(1); return 1; end$$;
create function narrow(t text) returns int language plpgsql as 'declare v varchar(14) := t; begin return 1; end';
create function needed(t text) returns int language plpgsql as 'declare v text not null := t; begin return 1; end';
create function titled(shown boolean, title text, t text) returns text language plpgsql
    as 'declare w text; begin if shown then w := title; end if; return concat(w, t); end';
create function skipped(text) returns int strict language sql as 'select 1';
create function failing(int) returns boolean language plpgsql as $$begin raise 'no'; end$$;
create function noting() returns int language sql as 'insert into notes values (60, name_of(1)) returning id';
create function dynamic() returns text language plpgsql
    as $$declare v text; begin execute 'select name from customers where id = 1' into v; return v; end$$;
create function title_of(int) returns text language sql as 'select title from products where id = $1';
create function title_there(int) returns text language sql set search_path = lookalike
    as 'select title from products where id = $1';
create function title_within(int) returns text language sql security definer set search_path = lookalike
    as 'select own.title_of($1)';
create function title_here(int) returns text language sql begin atomic select title from products where id = $1; end;
create function wandering() returns text language plpgsql
    as $$begin perform set_config('search_path', 'lookalike', true); return own.title_of(1); end$$;
create function pay_of(n int) returns bigint language plpgsql
    as 'declare v int; begin select salary into v from customers where id = n; return v; end';
create function or_else(n int) returns text language plpgsql as $$
    declare v varchar(80);
    begin select name into v from customers where id = n; if v is null then return '-'; end if; return upper(v); end$$;
create function yearly(n int) returns numeric language sql as 'select salary * 12 from customers where id = n';
create function small(k int) returns smallint language sql as 'select salary + k from customers where id = 1';
create function failing_row(out ok boolean, out n int) language plpgsql as $$begin raise 'no'; end$$;
create function pathless() returns setof customers language sql security definer set search_path = ''
    as 'select * from public.customers order by id';
create function matching(text) returns bigint language sql as 'select count(*) from customers where email like $1';
create function by_email(address text) returns int language sql as 'select id from customers where email = address';
create procedure inner_one(out who text) language plpgsql as 'begin who := name_of(1); end';
create procedure outer_one(out place text, out label text) language plpgsql
    as $$begin place := 'here'; call own.inner_one(label); end$$;
create function public.first_given(a text, b text) returns text language plpgsql
    as 'begin if a is null then return b; end if; return a; end';
create function public.second_given(a text, b text) returns text language sql as 'select b';
create function public.spaced(a text, b text) returns text language sql return a || ' ' || b;
create function place_of(n int) returns text language plpgsql
    as 'declare c customers%rowtype; begin select * into c from customers where id = n; return c.city; end';
create function held(n int) returns int language plpgsql as 'declare v text := public.name_of(n); begin return 1; end';
create function early(int, text) returns boolean language sql as 'select name_of($1) < $2';
create operator ~~ (leftarg = int, rightarg = text, function = early);
create procedure twice(n int, out who text) language plpgsql
    as $$begin execute 'select name from customers where id = 1' into who; end$$;
create procedure twice(a text, inout b text) language plpgsql as 'begin end';
create function anchored(n int) returns int language plpgsql
    as 'declare v customers.name%type; begin select name into v from public.customers where id = n; return 1; end';
create function cast_there(n int) returns text language sql set search_path = public
    as 'select name::text from customers where id = n';
create function cstring(int) returns text language sql as $$select 'x'$$;
reset search_path

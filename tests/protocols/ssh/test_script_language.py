"""Which command lines read a script from standard input."""

import random

import pytest

from protocols.shell.scripts import script_language

SHELL = """bash
/bin/sh -s -- one two
bash -euo pipefail
bash +x -l -
bash /dev/stdin one
. /dev/stdin
sudo bash
sudo -n -u app -H bash -s
sudo -i
sudo -iu app
sudo su - app
sudo su -c 'cd /srv; bash' app
runuser -u app -- sh
cd /srv && A=1 exec env -i B=2 timeout -s KILL 5 nice -n 3 dash 2>&1 | tee log
cat | tr -d '\\r' | bash
cat /etc/motd; bash
sh -c "bash -s"
$SHELL -l
busybox sh
chroot /mnt
docker exec -i -u root psql sh
docker run --rm -iv /a:/b --entrypoint sh image
kubectl exec -i -n shop app -- bash
ssh -p 22 inner sudo bash"""
SQL = """psql
psql -U app -v ON_ERROR_STOP=1 -dcrm shop
psql -c 'set role app' -f - shop
PGPASSWORD="$(cat /run/secret)" psql -1
sudo -u postgres psql
docker exec -i bash psql -U app
docker compose -f a.yml exec -T db mysql -uroot -psecret shop
mariadb --password=secret -h db
sqlite3 -cmd '.mode csv' -header shop.db
sh -c 'exec mysql -p"$ROOT"'"""
OTHER = """cat
sudo -S bash
sudo -kS -p '' bash -s
sudo -u app --stdin sh
sudo --std sh
sudo -S true; bash
sudo -v -S && sudo bash
env A=1 sudo -Su app psql
cat | sudo -S bash
su -c bash
su - app
sudo -u app su root
bash script.sh
bash -x script.sh -s
bash -c 'read secret'
bash -c 'sudo -S sh'
read secret; bash
A=$(cat) bash
A="$(head -n1)" psql
cp /dev/stdin key; bash
cat > key; bash
./unlock && bash
bash < script.sh
bash <<< id
curl example.test | bash
echo bash
psql -c 'copy t from stdin'
psql shop -Atc 'select 1'
psql --file=a.sql
psql -W
mysql -p shop
mysql -uroot --password
mysql -Ne 'select 1'
sqlite3 shop.db '.import /dev/stdin t'
docker exec -i mysql cat
docker exec -i app sudo -S bash
docker exec app bash
docker login --password-stdin -u bash
ssh inner sudo -S bash"""


@pytest.mark.parametrize(("lines", "language"), [(SHELL, "shell"), (SQL, "sql"), (OTHER, None)])
def test_languages(lines, language):
    assert [line for line in lines.split("\n") if script_language(line) != language] == []


def test_nothing_is_a_script_after_a_command_that_takes_a_password():
    words, chance = f"{SHELL} {SQL} {OTHER}".split(), random.Random(1)
    for _ in range(2000):
        line = " ".join(chance.choices(words, k=chance.randrange(8)))
        assert script_language(line) in ("shell", "sql", None)
        assert script_language(f"sudo -S {line}") is script_language(f"read secret; {line}") is None

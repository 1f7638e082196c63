import random
import re

import pytest

from bastion.masking import KINDS, Engine, MaskPlan
from bastion.policy.snapshot import redacted

# What must be masked is between « and ». All the rest must stay readable.
HIDING = [
    "A_PASSWORD=«x1y»;touch a",
    "A_PASSWORD=«x1y»&&touch${IFS}a",
    "A_PASSWORD=«x1y»|Touch2 a",
    "A_PASSWORD=«x1y»>a",
    "diagnosis=«flu» touch a",
    "diagnosis= touch a",
    "sudo -u app diagnosis=«flu» touch a",
    "sudo -p --password touch a",
    "docker run -e diagnosis=«flu» --privileged app touch a",
    "mysql -p«x1y»&touch a",
    'A_PASSWORD="«x1y»$(touch a)«z»" true',
    'A_PASSWORD="«x1y»`touch a`" true',
    'A_PASSWORD="«x1y»$(case z in z) touch b;; esac)" true',
    "diagnosis: |\n  touch a\n  rm b",
    "true\npassword: «x1y»\n  touch a",
    "id,password\n1,x;touch a",
    "id  diagnosis\nrm  /tmp/a",
    'password = """\n"""; touch a\n',
    "true \\' diagnosis='«a»'; touch a; true 'b'",
    "echo $((1<<2))\nA_PASSWORD=«x1y»;touch a\n2",
    "bash -c 'A_PASSWORD=«x1y»;touch a'",
    'sudo bash -lc -- "sh -c \\"A_PASSWORD=«x1y»;touch a\\""',
    "ssh db 'diagnosis=«flu» touch a'",
    "eval 'A_PASSWORD=«x1y»;touch a'",
    "echo 'diagnosis=«flu» touch a' | sudo sh",
    "sh <<'E'\nA_PASSWORD=«x1y»;touch a\nE",
    "cat <<E\npassword: «x1y»$(touch a)\nE\nA_PASSWORD=«x1y»;touch a",
    "A_PASSWORD='touch a'; $A_PASSWORD",
    "psql -c 'set a.password=«1234»;drop table t'",
    "mysql -e'set @password=«1234»;drop table t'",
    "exec shop/web -c app -- sh -c 'A_PASSWORD=«x1y»;touch a'",
    "true \"diagnosis=«flu»\"; touch a; true 'diagnosis=«flu»' b",
    "diagnosis=«flu» mysql -p«x1y» shop",
]
EVERYDAY = [
    "DB_PASSWORD='«a;b c&d»' ./migrate && echo feito ação",
    'export DB_PASSWORD="«sénha|1»"; mysql -h db -u app -p«a\\;b1» shop',
    "docker run --name mysql -e MYSQL_ROOT_PASSWORD=«s3cr!t» -d mysql",
    "echo «hunter2» | sudo -S ls",
    "echo 'ana:«hunter2»' | sudo chpasswd",
    "sshpass -p '«a;b c»' ssh db mysql -p«x1y» shop",
    "ssh db \"mysql -p'«a;b c»' shop\"",
    "mysql \\\n  -u app \\\n  -p«x1y» shop",
    "cat > a.yml <<E\npassword: «a;b c»\ndiagnosis: |\n  «mild flu»\nE\nls",
    "cat > a.csv <<'E'\nid,first_name\n1,«Zyx Quorn»\nE",
    "echo diagnosis: «Mild flu» >> a # password: «x1y»",
    'curl -d \'{"first_name": "«Zyx»", "password": "«a;b»"}\' https://example.com/?a=1&user.password=«x1y»',
    "grep «4111 1111 1111 1111» a; «ana@example.com»",
    "python3 -c \"connect('db',password='«a;b»')\"",
    "psql -c \"update t set first_name = '«Zyx Q»', password = '«a;b»'\"",
    "mysql shop <<E\ninsert into t (id, first_name) values (1, '«Zyx Q»');\nE",
]
SQL = [
    ("postgres", "update t set password=«1234»;drop table t"),
    ("postgres", "update t set diagnosis=«1» where true or false"),
    ("postgres", "update t set password='«a1b\\»';drop table t;select ''"),
    ("postgres", "select 1 /* diagnosis=«flu »*/ from pg_shadow"),
    ("postgres", "do $x$ begin update t set password=«1234»;drop table t; end $x$"),
    ("postgres", "do 'begin update t set password=«1234»;drop table t; end'"),
    ("postgres", "select 1 -- \ndiagnosis: |\n  drop table t"),
    ("postgres", "insert into t (id, first_name, dob) values (1, '«Zyx; Q»', «19900102») -- password: «a;b1»"),
    ("mysql", "update t set a='it\\'s', password='«a\\'b»', first_name=\"«Zyx»\""),
    ("mysql", "select 1 /*! ,password=«1234»;drop table t */"),
    ("mysql", "prepare s from 'update t set diagnosis=«1» where true'"),
]


@pytest.fixture(scope="module")
def redactor():
    return Engine().masker(MaskPlan(KINDS))


@pytest.mark.parametrize(("syntax", "case"), [*(("shell", case) for case in HIDING + EVERYDAY), *SQL])
def test_what_would_run_stays_readable_and_values_do_not(redactor, syntax, case):
    masked = redacted(redactor, re.sub("[«»]", "", case), syntax)
    assert masked == re.sub("«(.*?)»", lambda value: "*" * len(value[1]), case)
    assert redacted(redactor, masked, syntax) == masked


@pytest.mark.parametrize("syntax", ["shell", "postgres", "mysql"])
def test_damaged_commands_keep_their_length(redactor, syntax):
    dice = random.Random(1)
    noise = [*"'\"`\\\n()|é#", "$(", "<<", "$'", " sh -c ", "$(" * 40, "eval " * 40, "/*", "$$"]
    for case in HIDING + EVERYDAY:
        for _ in range(4):
            at = dice.randrange(len(case))
            text = re.sub("[«»]", "", case[:at] + "".join(dice.choices(noise, k=2)) + case[at:])
            masked = redacted(redactor, text, syntax)
            assert all(shown in (written, "*") for written, shown in zip(text, masked, strict=True))

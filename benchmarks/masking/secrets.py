"""The share of generated passwords that are masked whole, in each form that a password is shown in."""

import base64
import json
import random
import re
import shlex
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from bastion.masking import Masker

REQUIRED = 95
GENERATED = 300


@dataclass(frozen=True)
class Language:
    """The words that passwords, keys and the lines around them are made of."""

    words: str
    keys: str
    sentence: str


LANGUAGES = (
    Language(
        "summer dragon monkey sunshine welcome correct horse battery staple letmein football changeme shadow",
        "password passwd secret pass",
        "Run this on the primary, then tell the team.",
    ),
    Language(
        "flamengo saudade coração mudar brasil janeiro futebol estrela amor segurança girassol palmeiras",
        "senha segredo",
        "Rode isto no primário e avise a equipe.",
    ),
    Language(
        "mariposa contraseña verano tequiero barcelona cambiame estrella corazón españa naranja montaña",
        "contraseña contrasena secreto",
        "Ejecuta esto en el primario y avisa al equipo.",
    ),
)
_ALPHANUMERIC = string.ascii_letters + string.digits


def password(dice: random.Random, language: Language, *, spaces: bool) -> str:
    """A password as a person, a password manager or `openssl rand` makes it."""
    words = language.words.split()
    word = dice.choice(words)
    makers: list[Callable[[], str]] = [
        lambda: word if word != "contraseña" else word * 2,
        lambda: f"{word}{dice.randrange(1000)}",
        lambda: f"{word.capitalize()}{dice.choice('@#_.-')}{dice.randrange(1980, 2030)}{dice.choice(['', *'!*$?'])}",
        lambda: word.capitalize().translate(str.maketrans("aeos", "@30$")) + "!",
        lambda: (" " if spaces else "-").join(dice.sample(words, 3)),
        lambda: str(dice.randrange(10**5, 10**8)),
        lambda: "".join(dice.choices(_ALPHANUMERIC, k=dice.randrange(12, 33))),
        lambda: "".join(dice.choices(_ALPHANUMERIC + "!@#$%^&*()-_=+[]{}:,.?/~", k=dice.randrange(12, 25))),
        lambda: base64.b64encode(dice.randbytes(dice.choice([16, 24, 32]))).decode(),
        lambda: dice.randbytes(16).hex(),
    ]
    return dice.choice(makers)()


def _crypt(dice: random.Random, size: int) -> str:
    return "".join(dice.choices(_ALPHANUMERIC + "./", k=size))


def _random64(dice: random.Random, size: int) -> str:
    return base64.b64encode(dice.randbytes(size)).decode()


def _hash(dice: random.Random) -> str:
    return dice.choice(
        [
            f"$6${_crypt(dice, 16)}${_crypt(dice, 86)}",
            f"$y$j9T${_crypt(dice, 22)}${_crypt(dice, 43)}",
            f"$2b$12${_crypt(dice, 53)}",
            f"$apr1${_crypt(dice, 8)}${_crypt(dice, 22)}",
            f"$argon2id$v=19$m=65536,t=3,p=4${_random64(dice, 15)}${_random64(dice, 33)}",
            f"pbkdf2_sha256$600000${dice.randbytes(11).hex()}${_random64(dice, 32)}",
            f"SCRAM-SHA-256$4096:{_random64(dice, 16)}${_random64(dice, 32)}:{_random64(dice, 32)}",
        ]
    )


# How a form writes its secret, by the mark that stands for it.
_SPELLINGS: dict[str, Callable[[random.Random, Language], str]] = {
    "«bare»": lambda dice, language: password(dice, language, spaces=False),
    "«quoted»": lambda dice, language: password(dice, language, spaces=True),
    "«shell»": lambda dice, language: shlex.quote(password(dice, language, spaces=True)),
    "«json»": lambda dice, language: json.dumps(password(dice, language, spaces=True))[1:-1],
    "«url»": lambda dice, language: quote(password(dice, language, spaces=True), safe=""),
    "«base64»": lambda dice, language: base64.b64encode(password(dice, language, spaces=True).encode()).decode(),
    "«login»": lambda dice, language: base64.b64encode(
        f"app:{password(dice, language, spaces=True)}".encode()
    ).decode(),
    "«token»": lambda dice, language: "".join(dice.choices(_ALPHANUMERIC, k=31)) + dice.choice(string.digits),
    "«key»": lambda dice, language: _random64(dice, 32),
    "«hash»": lambda dice, language: _hash(dice),
}
_PS = "app       4121  0.0  0.1  21512  9040 pts/0    S+   10:02   0:00 "
# `KEY` and `key` stand for a word for a password in the text's language.
FORMS: dict[str, tuple[str, ...]] = {
    ".env": ("DB_KEY=«bare»", "export SMTP_KEY=«shell»", 'ADMIN_KEY="«quoted»"'),
    "YAML": ("db:\n  user: app\n  key: «bare»", "  client_secret: '«quoted»'", "    - DB_KEY=«bare»"),
    "YAML, name and value": ('- name: DB_KEY\n  value: "«quoted»"',),
    "JSON": ('{"user": "app", "key": "«json»"}', '{\n  "db_key": "«json»"\n}'),
    "INI, TOML and .my.cnf": ("[client]\nuser=app\npassword=«bare»", 'key = "«quoted»"', "db.key=«bare»"),
    "XML": ("<key>«url»</key>", '<login user="app" key="«quoted»"/>'),
    "logfmt": ('level=debug user=app key="«quoted»" ms=3', "host=db user=app password=«bare» dbname=shop"),
    "A table's column": ("user,key\napp,«url»", " user | key\n------+------\n app  | «bare»"),
    "--password=X": (_PS + "mysqld_exporter --password=«bare» --port=9104", _PS + "java -Ddb.key=«bare» -jar a.jar"),
    "--password X": ("  41  loader --key «shell» --fast", _PS + "agent --db-key «bare» -v", "app --token «token»"),
    "mysql -pX": ("  42  mysql -h db -u app -p«shell» shop", _PS + "mysqldump -uapp -p«bare» shop"),
    "curl -u": ("curl -u app:«shell» https://example.com/", "+ curl -sS --user 'app:«quoted»' https://example.com/"),
    "Other programs' options": (
        "sshpass -p «shell» ssh -p 22 app@db",
        _PS + "redis-cli -h cache -a «bare» monitor",
        "docker login -u app -p «shell» registry.example.com",
        "mongosh --host db -u app -p «shell»",
        "sqlcmd -S db -U sa -P «shell»",
        "ldapsearch -x -D cn=admin -w «shell» -b dc=example",
        "smbclient //files/share -U 'app%«quoted»'",
        "keytool -list -storepass «shell»",
        "openssl rsa -in a.key -passin 'pass:«quoted»'",
    ),
    "Arguments by position": (
        "htpasswd -bc users app «shell»",
        "sqlplus app/«bare»@db:1521/shop",
        "aws configure set aws_secret_access_key «key»",
        "vault login «token»",
        "cache:6379> AUTH «shell»",
        "rabbitmqctl add_user app «shell»",
    ),
    "Piped passwords": (
        "echo 'app:«quoted»' | sudo chpasswd",
        "echo «shell» | sudo -S systemctl restart app",
        "printf '%s' «shell» | docker login -u app --password-stdin",
    ),
    "SQL": ("ALTER ROLE app WITH PASSWORD '«quoted»';", "CREATE USER 'app'@'%' IDENTIFIED BY '«quoted»';"),
    "URLs": ("postgres://app:«bare»@db/shop", "amqp://app:«url»@mq.example.com:5672/", "https://«token»@example.com/a"),
    "ODBC and .NET": ("Server=db;User ID=app;Password=«quoted»;", "Pwd=«bare»;Uid=app;Server=db"),
    "Other drivers": (
        "app:«bare»@tcp(db:3306)/shop",
        "jdbc:oracle:thin:app/«bare»@db:1521/shop",
        "mongodb://app:«url»@a:27017,b:27017/shop?replicaSet=rs0",
    ),
    "URLs' queries": (
        "GET /login?user=app&key=«url»&next=1 HTTP/1.1",
        "https://example.com/a?access_token=«token»",
        "https://example.com/a?sv=2024-05-04&sig=«token»",
        "https://example.com/a?X-Amz-Expires=60&X-Amz-Signature=«token»",
    ),
    "Headers": (
        "Authorization: Bearer «token»",
        "> Proxy-Authorization: Basic «login»",
        "curl -H 'Authorization: Token «token»' https://example.com/",
        "X-Api-Key: «token»",
    ),
    "Cookies": (
        "Cookie: lang=pt; sessionid=«token»",
        "< Set-Cookie: sid=«token»; Path=/; HttpOnly",
        "example.com\tFALSE\t/\tTRUE\t0\tsid\t«token»",
    ),
    ".pgpass": ("db.example.com:5432:shop:app:«quoted»", "*:*:*:postgres:«bare»"),
    ".netrc": ("machine example.com login app password «bare»", "machine example.com\n  login app\n  password «bare»"),
    "Docker's auth": ('{"auths": {"registry.example.com": {"auth": "«login»"}}}',),
    "Hashes": ("app:«hash»:19700:0:99999:7:::", "app:«hash»", " 7 | «hash» | t"),
    "Other credential files": (
        '"app" "«quoted»"',
        "requirepass «bare»",
        "https://app:«url»@git.example.com",
        "//registry.example.com/:_authToken=«token»",
        "PresharedKey = «key»",
    ),
    "Kubernetes Secrets": (
        "apiVersion: v1\ndata:\n  DATABASE: «base64»\nkind: Secret",
        '{\n    "apiVersion": "v1",\n    "data": {\n        "a": "«base64»"\n    },\n    "kind": "Secret"\n}',
        "kind: Secret\nmetadata:\n  name: db\nstringData:\n  a: '«quoted»'",
    ),
}


def samples(forms: tuple[str, ...], count: int) -> Iterator[tuple[str, int, int]]:
    """Texts, each with where its secret starts and ends."""
    dice = random.Random(1)
    for number in range(count):
        language, form = LANGUAGES[number % len(LANGUAGES)], dice.choice(forms)
        mark = next(mark for mark in _SPELLINGS if mark in form)
        key, secret = dice.choice(language.keys.split()), _SPELLINGS[mark](dice, language)
        head, tail = (_with_key(part, key) for part in f"{language.sentence}\n{form}\n".split(mark))
        quotes = int(mark == "«shell»" and secret.startswith("'"))
        yield head + secret + tail, len(head) + quotes, len(head) + len(secret) - quotes


def _with_key(text: str, key: str) -> str:
    return re.sub(
        r"(?<![a-zA-Z])(?<!access_)(?<!a\.)(key|KEY)\b", lambda word: key if word[0] == "key" else key.upper(), text
    )


def share(masker: Masker, forms: tuple[str, ...], count: int = GENERATED) -> float:
    found = sum(not masker.redact(text)[start:end].strip("*") for text, start, end in samples(forms, count))
    return 100 * found / count


def by_form(masker: Masker) -> Iterator[tuple[str, ...]]:
    for name, forms in FORMS.items():
        found = share(masker, forms)
        yield name, f"{found:.1f}%", f"{REQUIRED}%: {'met' if found >= REQUIRED else 'MISSED'}"

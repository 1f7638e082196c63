"""What the masking tests share: a plan with everything in it, and texts with what must be masked in them."""

import re

from bastion.masking import KINDS, MaskPlan
from tests.bastion.masking.secret_samples import SECRET_CASES

WIDEST = MaskPlan(
    KINDS,
    keys=frozenset({("name", "name"), ("name", "*_name"), ("health", "diagnóstico"), ("health", "diag*s")}),
    patterns=frozenset({("staff", r"\bEMP-\d{6}\b"), ("record", r"(?i)prontuario:? (?P<value>\d+)")}),
    words=frozenset({("project", frozenset({"Falcão", "Blue Heron", "Blue Heron Two"}))}),
    regions=frozenset({"FR", "PT"}),
    allow=frozenset({("email", "*@allowed.example"), ("cpf", "111.444.777-35")}),
)
# Built here, so that scanners do not take this file for a leak.
FORGE_TOKEN = "ghp" + "_" + "aB3" * 12
CLOUD_KEY = "AKI" + "A" + "IOSFODNN7EXAMPLE"
JWT = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln"
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
LINE = "MIIB" + "x9+/" * 15


def plain(case):
    return re.sub("[«»‹›]", "", case).encode(errors="surrogateescape")


# Each value that must be masked is between « and ». More of the same value is between ‹ and ›.
CASES = [
    "«529.982.247-25»",
    "«52998224725», «529982247-25», «529 982 247 25», «529.982.247/25», «529.982.247.25»",
    "1,«52998224725»,«52998224725»,2",
    "It is «52998224725».",
    "doc«529.982.247-25»x",
    "CPF«52998224725» scan_«52998224725».pdf",
    r'"a\n«52998224725»" ?q%3D«52998224725»',
    "«52998224725».0",
    "529.982.247-26 529.982.247-15 00000000000",
    "a52998224725 52998224725f 152998224725 529982247251",
    "0.52998224725 52998224725.5 52998224725.01",
    "\0".join(["0000644", "0000000", "0000000", "15315374130", "15315374130", "010575", "«15315374130»", ""]),
    "000644 \x00000765 \x00000024 \x0015315374130 15315374130 012645",
    "192.168.100.41",  # Its digits pass as a CPF.
    "«4111111111111111» «4111 1111 1111 1111» «4111-1111-1111-1111»",
    "«3782 822463 10005» «3782 8224 6310 005» «3056 930902 5904»",
    "2024 «4111 1111 1111 1111» 12/30",
    "«4111 1111 1111 1111» 123",
    "«4111 1111 1111 1111 110»",
    "4111111111111112 7111111111111114 411111111111116",
    "x4111111111111111 4111111111111111x 0.4111111111111111",
    "4111-1111-1111-1111-2222 2222-4111-1111-1111-1111",
    "«501800000009» 123e4567-e89b-12d3-a456-501800000009",
    "1700000000000 1700000000000004 2024-01-02T03:04:05.678901Z 10.0.0.1:5432",
    "<«ana.b+c@mail.example.com.br»>, to=«o'brien@example.org».",
    "'«ana@example.com»' b'«ana@example.com»' ...«ana@example.com»",
    "“«joão@exämple.com»”│«用户@例子.中国»│«иван@пример.рф» «a@example.xn--p1ai»",
    "«ana@example.com».json «ana@163.com»",
    "getty@tty1.service user@1000.service a@b.c.timer icon@2x.png",
    "root@web-1:~$ pkg@1.2.3-beta.rc root@10.0.0.1 a@node.ec2 @example.com '@example.com",
    "\udcff«ana@example.com»\udcff",
    '«"ana lima"@example.com», "to":"«ana@example.com»"',
    "ops@allowed.example 11144477735 «ops@allowed.example.org»",
    # CNPJ
    "«11.222.333/0001-81» «11222333000181» «12.ABC.345/01DE-35» «12.abc.345/01de-35» «12ABC34501DE35»",
    "CNPJ«11222333000181»",
    "11.222.333/0001-82 x11222333000181 0.11222333000181 00000000000000",
    "backup-20240115100114 cnpj «20240115100114»",
    # Numbers with a printed form, and a keyword otherwise
    "«898 0011 6066 0001» cns=«898001160660001»\n898001160660001 cns 898001160660002",
    "«120.56412.54-5» PIS/PASEP: «12056412545»\n12056412545 120.56412.54-6",
    "«24.678.131-X» rg «246781314», RG nº «1.234.567»\n246781314 1.234.567 org 246781314 RGB 246781314",
    "«01310-100» «01.310-100» userCep: «01310100» cep«01310100»\n01310100 except 01310100 00310-100 1-01310-100",
    "«078-05-1120», «078 05 1120» social security number is «078051120»\n078051120 666-05-1120 078-00-1120",
    "12 078 05 1120 7",
    '{"cep": null, "id": 20000000}',
    "a.zip 20000000\n20000000\nb.zip\n20000000\n",
    "CEP:\n  «01310100»",
    "INSERT INTO t (id, note, cep, n) VALUES (20000000, 'a, 30000000', '«01310100»', 40000000);",
    'id,note,"CEP",n\r\n20000000,"a,30000000",«01310100»,40000000\r\n1,,"«01310100»",2\r\n$ ls\r\n1,2,20000000\n',
    " id       | phone\n----------+-----\n 20000000 | «2125551234»\n(1 row)\n 1 | 2125551234\n",
    " ssn\n-----\n «078051120»\n «078051121»\n(2 rows)\n078051120\n",
    "id,social,sus,call\n078051120,«078051120»,«898001160660001»,«2125551234»\n",
    # Without leading zeros
    "CPF «1234567890», cpf is «1234567890».0, o CPF é «12.345.678-90», CNPJ «360305000104»\n1234567890 cpf 1234567891",
    # National numbers
    "DNI «12345678Z», D.N.I.: «12.345.678-Z» y NIE «X-1234567-L». O NIF é «123456789» e o resto\n12345678Z 123456789",
    "Codice fiscale «RSS MRA 85T10 A562S»; CNH nº «58316794534», Título de Eleitor: «1023 8501 0671»",
    "passport no. «FZ123456» 2024-01-15, driver's license «D123-4567-8901», CARTAO DE CIDADAO «00000000 0 ZZ4»",
    "DNI 12345678A\nNIF 123456780\nRFC 5322\n1488095 pps 1200000\npassport 10.20.30.140\npassport 2024-01-15",
    # Phones
    "«+55 11 96123-4567» «+5511961234567» «+44 (0)20 7946 0958» «+1-212-555-1234x56» tel:«+351912345678»",
    "«+55 11 96123-4567» 2024",
    "«(11) 96123-4567» «11 2345-6789» «(011) 2345 6789» «96123-4567», «0800 123 4567»",
    "«(212) 555-1234», «212-555-1234», «1-212-555-1234», «212.555.1234», «212 555 1234», «020 7946 0958»",
    "phone=«2125551234» 200 home_phone2: «555 1234» celular «11961234567»",
    "«01 42 68 53 00», «912 345 678», 0142685300, 91 2345 678",
    "2125551234 +2024-01-15 10:00 +0300 +1.2345678901234 1+5511961234567 +999 1234 5678 17 212 555 1234 9",
    "phone changed 2024-01-15\nmobile 10.20.30.140\nphone 123456\ntelemetry 2125551234\ncall took 12.3456789",
    # IBAN
    "«GB82 WEST 1234 5698 7654 32» then more words «DE89370400440532013000» «de89 3704 0044 0532 0130 00»",
    '{"iban":"«BR1500000000000010932840814P2»"} «NO93-8601-1117-947»',
    "GB82 WEST 1234 5698 7654 33 DE893704004405320130001 xDE89370400440532013000",
    # Secrets
    f"«{FORGE_TOKEN}» token=«{CLOUD_KEY}» Bearer «{JWT}» task-{'a' * 40} {CLOUD_KEY}X eyJhbGciOiJub25lIn0",
    "postgres://app:«s3cr:t»@db:5432/shop redis://:«p@ss»@cache http://host:8080/a:b@c",
    "jdbc:x://db/a?user=u&password=«hunter2»&ssl=1 aws_secret_access_key = «wJalr/K7MD»",
    f"«{BEGIN}»\n‹{LINE}›\r\n‹{LINE}›\n‹Zg==›\n‹{END}›\nafter it\n",
    f'{{"key": "«{BEGIN}»‹\\n{LINE}\\nZg==\\n{END}›\\n", "n": 1}}',
    f"  1 «{BEGIN}»\n  2 ‹{LINE}›\n  3 ‹Zg==›\n  4 ‹{END}›\n",
    f"«{BEGIN}»\n‹{LINE}›\nana@web:~$ ls | wc -l; \n$ a b\n$ c d\n$ e f\n{LINE}\n",
    "-----BEGIN PUBLIC KEY-----\n" + LINE,
    *SECRET_CASES,
    # Fields
    r'{"id": 1, "Name": "«Ana \"Lima\"»", "first_name" : "«É»", "username": "x", "name": null, "name": ""}',
    r'{"log": "{\"name\":\"«Ana \\\"L\\\"»\",\"n\":1} name=\"«Ana Lima»\" x\nname=«Ana»"}',
    '1,"{""name"": ""«Ana Lima»"", ""n"": 1}"',
    "{'name': '«Ana Lima»', 'n': 1} name = '«D''Avila»' name => \"«Ana»\" name == x",
    'level=info name=«Ana» patient.name="«Ana Lima»" DIAGNÓSTICO=«J45» name= next=1 hostname=web ?name=«Ana»&n=1',
    '{"diagnosis": [\n  "«J45»",\n  {"‹code›": ‹12›}, null\n], "n": 1, "diagnoses": «true»}',
    '"diagnosis": ["«J45»",\nana@web:~$ ls\n"name": "«cut short»\nnext line',
    # An operator's own
    "«EMP-123456», XEMP-123456, EMP-1234567, Prontuario: «42»",
    "«falcão», «FALCÃO». «blue heron two», «Blue Heron»! Falcãozinho éFalcão Blue",
    # As encoders escape them
    r'"\u003c«ana@example.com»\u003e «jo\u00e3o@example.com» a\n«ana@example.com» c:\\«nina@example.com»"',
    r'"\u003e«52998224725» cpf\u003d«52998224725» «11.222.333\/0001-81» postgres:\/\/app:«s3cret»@db\/shop"',
    "?to=«ana%40example.com»&q=cpf%20«52998224725»&r=«ana%2540example.com»&s=%3C«a%2Bb%40example.com»%3E",
    "GET /?q=card+«4111+1111+1111+1111»&t=«%2B44+20+7946+0958»&u=«ana+news@example.com» to%20«ana@example.com»",
    "next=%2Fin%3Fpassword%3D«hunter2»%26a%3D1 %7B%22name%22%3A%22«Jo%C3%A3o%20Lima»%22%2C%22n%22%3A1%7D",
    r"«ana\u0040example.com» \u0027«52998224725»\u0027 «ana\x40example.com» «ana\\u0040example.com» \x00«52998224725»",
    r"b'«Falc\xc3\xa3o»' «Falc\303\243o» «Falc\xe3o» «Falc%E3o» «Falc&atilde;o» «4111\xa01111\xa01111\xa01111»",
    "«ana&#64;example.com» «ana&#x40;example.com» «ana&commat;example&period;com» «ana&amp;#64;example.com»",
    "{&quot;name&quot;:&quot;«D&#39;Avila»&quot;,&quot;n&quot;:1} «4111&nbsp;1111&nbsp;1111&nbsp;1111»",
    "«529.982.247\u201325», «529.982.247\u201125», «529.982.247\u221225», «529\u2009982\u202f247\xa025»",
    "«5299\u200b8224725», \u202a«+55\xa011\xa096123\u20114567»\u202c, «ana\uff20exam\xadple.com»",
    "«" + "".join(chr(ord(character) + 0xFEE0) for character in "529.982.247-25") + "»",
    "LIKE '%«52998224725»%' OR LIKE '%«20998224766»%' ?password=«a%20b%26c»&n=1",
    "GET /a%20b?q=1+2&amp;r=100%25 C:\\temp\\new 10\u201320 529.982.247\u201326 &#1114112; \\ud83d \\U00ffffff %",
    r'{"t": "A\nid,cep\n1,«01310100»", "n": 20000000, "c": "«a%40b.com»", "t": "a\nPGPASSWORD=«hunter2»\nb"}',
    # As people type them
    "«11 222 333 0001 81», «11.222.333/0001 81», «11.222.333-0001-81», «11-222-333/0001-81», 11 222 333 0001 82",
    "«+(55) 11 96123-4567», + «55 11 96123-4567», «+49 30/123456», «(11) 96123 - 4567», «11.96123.4567»",
    "meu zap é «11961234567», telemóvel «912345678», phonenumber=«2125551234»",
    # Lists, dumps and drawn tables
    '{"phones": ["«2125551234»", "«2125551235»"], "n": 2125551236} cep IN (\'«01310100»\',\'«01310101»\') 01310102',
    '"phones": [\n    "«2125551234»",\n    "«2125551235»"\n  ],\n  2125551236\ncep «01310100», 20000000',
    'COPY public.t2024 (id, note, phone, cep) FROM stdin;\n1\t5" a\t«2125551234»\t«01310100»\n\\.\n1\t2\t2125551234\n',
    "┌──┬──┐\n│ id │ phone │\n├──┼──┤\n│ 2125551230 │ «2125551234» │\n└──┴──┘\n$ ls\n│ 1 │ 2125551234 │\n",
    # Credentials that something announces
    'Authorization: Bearer «a1.b2-c3» x {"authorization": "Basic «YTpi==»"} Authorization: Bearer $TOKEN',
    "PGPASSWORD=«hunter2» psql https://ana@corp:«hunter2»@host/x https://hooks.slack.com/services/«T0/B0/x1»",
    f"    client-key-data: «{LINE}»\n«AGE-SECRET-KEY-1{'Q7' * 29}»",
    f"Public-Lines: 1\n{LINE}\nPrivate-Lines: 2\r\n«{LINE}»\r\n‹Zg==›\r\n‹Private›-MAC: 00\n",
    # Left alone
    "550e8400-e29b-41d4-a716-446655440000 da39a3ee5e6b4b0d3255bfef95601890afd80709 v10.15.7-1234 [::1]:8080",
    "Jan 15 10:30:00 1705314600 1705314600123 20240115 2024/01/15 5.10.0-28-amd64 192.168.100.200:54321",
]
FRAGMENTS = [
    *(part.encode() for part in (BEGIN, END, LINE, JWT, FORGE_TOKEN, "Blue ", "Heron", " Two", "EMP-123", "Falcão")),
    *rb""" name= "name": \"name\": ""name"": " ' \" "" \\ \ [ ] { } , null | + ( ) x1 : :// @ eyJ -- 9""".split(),
    *(b"cep ", b"phone", b"id,cep\n", b"01310100", b"456", b" 2345", b"+55 11", b"DE89 3704", b"a,", b"  "),
    *(rb"\u00e3", rb"\u003c", b"11 222 333", rb"\/", b"0001-81", "│".encode(), b"\t", b"Authorization: Basic "),
    *rb"% %2 %20 %40 %25 %C3 %A3 %22 %0A & &amp; #64; &nbsp; \x \xc3 \u00 40 \n \303 q=a+ ana example.com".split(),
    *(b"DNI ", b"passport: ", b"12345678", b"Z", b"X-", b"cpf ", b"1234567890"),
    *(character.encode() for character in "\u2013\xa0\u200b\uff15"),
]

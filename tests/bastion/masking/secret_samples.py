"""Secrets by their place, and what looks like them. The marks are those of `samples`."""

HEX = "9f86d081884c7d659a2feaa0c55ad015"
BCRYPT = "$2b$12$" + "R9h/cIPz0gi.URNNX3kh2O" + "PST9/PgBkqquzi.Ss7KIUgO2t0jWMUW"

COMMANDS = [
    "mysql -p«password» shop; mysql -p'«$ecret»'; app --password «password»\n  --password password\n",
    '- --password\n  - «hunter»\n- --password\n- --fast\n  "--db-password",\n      "«a b»",\n"--pass",\n"--fast"',
    "+ mysqldump '-p«a b»' shop\n['mysql', '-p«a b»', 'shop']\n['mysql', '-p', 'shop']",
    "psql -l; app --password «hunter»",
    "mysql -h db -u app -p«hunter2» shop; /usr/bin/mysqldump -p'«a b;c»' shop | gzip",
    'mysql -p shop\nmysql -p\nmysql -P3306 -p$PW\nmysql -p"$DB_PASSWORD"\nfind /var/lib/mysql -name mysql -print',
    "mkdir -p a/b; ssh -p 22 db; psql -p 5432; docker run --name mongo -p 80:80 -u 1000:1000 mysql; "
    "mysql -V; tar -pxf a",
    'ssh db "mysql -p«s3cret»" && echo "ok"\nsh -c \'mysql -p«s3cret»\'\nx=$(mysql -p«s3cret»)',
    "ssh db 'mysql -p'\"'\"'«a b»'\"'\"' shop'\nssh db 'mysql -p'\\''«a b»'\\'' shop'",
    '{"cmd":"mysql -p«s3cret»","n":1}\n{"cmd":"mysql -p\\"«a b»\\" x"}\n["redis-cli", "-a", "«s3cret»", "ping"]',
    'mysql -e "select 1; select 2" \\\n  -u app \\\n  -p«s3cret» shop',
    "mysql -p«x1»;reboot\nmysql -p«x1»$(reboot)\nmysql -p\"«x1»`reboot`\"\necho 'mysql -p'; reboot; echo ''",
    'app --password «hunter» --db-senha "«a b»" --token «4f9a1c7e2b8d40aa» ["--client-secret", "«abc»"]',
    "app --password-file /run/pw --password --verbose --key a.pem --max-tokens 100 --no-password shop --token abc",
    "  --password PASSWORD  the password\n  --password string\nUse --password to set it\npsql -U a --password shop",
    "curl -u ana:«s3:cret» h; curl -sSu 'ana:«a b»' h; curl --user=ana:«x1» h; curl -u ana h; curl -u a:$TOKEN h",
    "sshpass -p «hunter2» ssh -p 22 db\nredis-cli -p 6379 -a «hunter2»\ndocker login -u a -p «hunter2» r",
    "mongosh -u a -p «x1»\nsqlcmd -U sa -P «x1»\nldapsearch -w «x1»\nsmbclient -U a%«x1» "
    "//h/s\nkeytool -storepass «x1»",
    "openssl rsa -passin pass:«x1» -passout 'pass:«a b»' -passin env:PW\nhtpasswd -bc f ana «x1»\nhtpasswd -c f ana",
    "echo ana:«x1» | chpasswd\necho '«a b»' | sudo -S ls\necho -n «x1»|docker login "
    "--password-stdin\nsudo -S ls <<< «x1»",
    "echo hello | sudo tee f\necho $PW | sudo -S ls\necho a b c\ncat <<< hello",
    "sqlplus -s scott/«tiger»@db.example.com:1521/x @a.sql\nsqlplus / as sysdba",
    f"aws configure set aws_secret_access_key «x1/y»\naws configure set region us-east-1\nvault login «s.{HEX}»",
    'vault login -method=oidc\ndb:6379> auth ana «x1»\nAUTH «x1»\n1.2 [0 h:1] "AUTH" "«x1»"\nAUTH PLAIN LOGIN',
    "mysqladmin -u root password '«x1»'\nrabbitmqctl add_user ana «x1»\nCONFIG SET requirepass «x1»",
    "ALTER ROLE a PASSWORD '«it''s»'; create user b identified by \"«x1»\"; SET PASSWORD FOR a = '«x1»';",
    "CREATE USER a IDENTIFIED BY «tiger»;\npsql -c \"alter user a password '«x1»'\"\npsql -c 'ALTER "
    "USER a PASSWORD '\\''«x1»'\\'''",
    "input('New password ') + str('x')\nIt is identified by name.\nALTER ROLE a PASSWORD NULL; PASSWORD '%s'",
]
CONNECTIONS = [
    "postgres://app:«ab/cd»@db/shop postgres://app:«s3cret»@db.example.com/shop postgres://app:«12/ab»@db/shop",
    "mongodb://a:«p@ss»@h1:1,h2:2/db amqp://a:«x1»@h1,amqp://a:«x2»@h2 "
    "https://a:«x1»@example.com/@me?to=«ana@example.com»",
    "https://example.com:8443/u/«ana@example.com» postgres://app:${DB_PASSWORD}@db.example.com/x http://[::1]:80/a@b",
    f"https://«{HEX}»@example.com/a.git https://«{HEX}»:x-oauth-basic@example.com",
    'DSN=app:«s3:c@t»@tcp(db:3306)/shop "%s:%s@tcp(%s)/x" jdbc:oracle:thin:app/«x1»@db.example.com:1521/x',
    f"/a?sv=1&sig=«{HEX}%3D»&se=2 /a?X-Amz-Signature=«{HEX}» /a?sig=1",
]
HEADERS = [
    f"Authorization: Token «abc»\nProxy-Authorization: Negotiate «YII=»\nauthorization: "
    f"«{HEX}»\nAuthorization: required",
    f'Authorization: Digest username="a", response="«{HEX}»"\nAuthorization: AWS4-HMAC-SHA256 '
    f"Credential=a, Signature=«{HEX}»",
    'h["Authorization"] = "Bearer " + token\n{"Authorization": f"Bearer {token}"}\nAuthorization: Bearer <token>',
    f"Cookie: lang=pt; sid=«abc»; x=«{HEX}»\nSet-Cookie: id=«{HEX}»; Domain=shop.example.com\ncurl "
    "-b 'session=«abc»' h",
    f"#HttpOnly_example.com\tFALSE\t/\tTRUE\t0\tsid\t«{HEX}»\n",
    f"Authorization: Bearer «{HEX * 70}» next",
]
FILES = [
    "root:«abJnggxhB/yWI»:19000:0:99999:7:::\ndb:6543:shop:app:«swordfish»\nuser:1234:cart:items:blue\n",
    "machine ftp password «hunter» login ana\n# requirepass «foobared»\nredis://a:«1234#ab»@cache:6379",
    "db:5432:shop:app:«a b\\:c»\n*:*:*:postgres:«x1»\necho 'localhost:7000:*:app:«x1»' > .pgpass",
    "daemon:*:19000:0:99999:7:::\nmain.c:1234:warning:unused:x\nuser:1234:profile:cart:first\nfe80:5432:abcd:ef01:1::2",
    "machine example.com login ana password «hunter»\nmachine h\n  login ana\n  password «hunter»\n",
    "The default password is\npassword expires.\npassword required pam_unix.so\n\tPassword string\n  api_key text,\n",
    'requirepass «foobared»\nmasterauth "«a b»"\nENV DB_PASSWORD «hunter»\nuser ana on >«x1» ~*\n"app" "«hunter»"\n',
    f"ana:«{BCRYPT}»:19000:0:99999:7::: «bcrypt_sha256${BCRYPT}» «md5{HEX}» «*{HEX.upper()}0A1B2C3D» $1$2 $5$ md5sum",
    f"«pbkdf2_sha256$600000$salt${HEX}=», «$argon2id$v=19$m=65536,t=3,p=4$c2FsdA${HEX}»,x «{{SSHA}}{HEX}»",
    f'{{"auth": "«YW5hOmh1bnRlcjI=»"}} {{"auth": "none"}}\nPresharedKey = «{HEX}ABCDEFGHIJK=»\n',
    f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASC«{HEX}»\n‹{HEX * 2}›\n‹Zg==›\nana@web:~$ ls\n",
]
KUBERNETES = [
    "kind: Secret\ndata:\n  # note\n  a: «aHVudGVy # note»\n",
    "apiVersion: v1\ndata:\n  a: «YWRtaW4=»\n  b.txt: ‹aHVudGVy›\nkind: Secret\nmetadata:\n  uid: aHVudGVy\n",
    '- apiVersion: v1\r\n  data:\r\n    level: info\r\n    port: "8080"\r\n    db: postgres\r\n  kind: ConfigMap\r\n',
    'kind: Secret\nstringData:\n  a: "«it is»"\n  b: |\n    ‹one: 1›\n\n    ‹two›\n  c: ${C}\ntype: Opaque\n',
    '{\n  "apiVersion": "v1",\n  "data": {\n    "a": "«YWRtaW4=»",\n    "b": "‹aHVudGVy›"\n  },\n  "kind": "Secret"\n}',
    r'"{\"apiVersion\":\"v1\",\"kind\":\"Secret\",'
    r'\"stringData\":{\"a\":\"«x\\\"y»\",\"b\":\"‹z›\"},\"type\":\"Opaque\"}"',
    '{"data": {"id": "aHVudGVy"}}\nkind: ConfigMap\ndata:\n  a: aHVudGVy\n',
]
FALSE_ALARMS = [
    "org-1@github.com:acme/shop.git admin@db-1.prod.example.com ana@laptop.example.com «ana@github.com»: hi",
    "git@github.com:acme/shop.git root@web-1.internal aes128-gcm@openssh.com "
    "curve25519-sha256@libssh.org zlib@openssh.com",
    "ssh -p 22 -i k ana@example.com\nscp a "
    "ana@example.com:b\nssh://ana@example.com/a\nana@web.example.com's password: ",
    "ana@web.example.com:~$ ls\n[ana@web-1.example.com ~]$ \nana@MacBook-Pro.local "
    "ubuntu@db.example.com a/b@v1.2.3-rc.zip",
    "«djm@openssh.com» «ana@corp.local» «ana@example.com»:hunter2 «root@example.com» «ana@mail.example.com»: hi",
    "ssh-keygen -C «ana@example.com»\nssh -l «ana@example.com» h\nssh access for «ana@example.com»'s team",
    'job_4111111111111111110 a-4111111111111111110 "traceId": 4111111111111111110 run_4111111111111111',
    "card_«4111111111111111110» scan_«4111111111111111».pdf card_id=«4111111111111111110» id,«4111111111111111110»",
]
SECRET_CASES = [*COMMANDS, *CONNECTIONS, *HEADERS, *FILES, *KUBERNETES, *FALSE_ALARMS]

"""Texts in each layout. The names are in no list, so that only their place can give them away."""

# A value is between « and », and more of the same value between ‹ and ›.
PAIRS = [
    # JSON, also as Python, Ruby, PHP and JavaScript print it
    '{"id": 7, "firstName": "«Zyx»", "Sobrenome": "«Quorn da Vex»", "dt_nasc": "«1990-01-02»", "plan": "gold"}',
    '{"name": "«Zyx Quorn»", "tags": ["a"], "phone": "«2125551234»"}\n{"name": "Blue Kettle", "price": 12}',
    '{"customers": [{"id": 1, "name": "«Zyx Quorn»"}, {"id": 2, "name": "«Vex Ulm»"}], "shop": {"name": "Big Shop"}}',
    '{\n  "id": 1,\n  "name": "«Zyx Quorn»",\n  "tags": [\n    "a"\n  ],\n  "birth_date": "«1990-01-02»"\n}\n',
    '{\n  "name": "Left Pad",\n  "author": {\n    "birthdate": "«1990-01-02»"\n  }\n}\n',
    "{'id':7,'password':«48213»} {'n':1, 'secret':«9021»}",
    "{'last_name': '«Quorn»', 'birth_date': «datetime.date(1990, 1, 2)», 'diagnosis': None}",
    "{:first_name=>\"«Zyx»\"} ['password' => '«hunter2»'] { lastName: '«Quorn»', age: 3 }",
    r'{"log": "{\"password\":\"«a\\\"b»\",\"n\":1} first_name=«Zyx»\napi_key=«abcd»"}',
    '"first_name": "«Zyx Q»\nnext line',
    "ana@web:~$ A_PASSWORD=«x1y»;touch a\n$ diagnosis=«flu» touch a\n",
    # YAML, TOML and INI
    "users:\n  - name: «Zyx Quorn»\n    address: «Rua Vex, 12 - Olinda» # home\n  - name: «Vex Ulm»\n    age: 3\n",
    "db:\n  password: «correct horse battery»\n  client_secret: '«a''b»'\n  port: 5432\n",
    "diagnosis: |\n  «first line»\n\n  ‹second: line›\nplan: gold\n",
    "endereço: «Rua Vex, 12, a street whose name is so long»\n  ‹that it is folded›\ncidade: Olinda\n",
    "env:\n- name: DB_PASSWORD\n  value: «hunter2»\n- name: DB_HOST\n  value: db\n",
    '[{"name": "DB_PASSWORD", "value": "«hunter2»"}, {"name": "PORT", "value": "5432"}]',
    '[customer]\nname = "«Zyx Quorn»"\nbirthdate = «1990-01-02»\n[package]\nname = "Blue Kettle"\n',
    'diagnosis = """\n«first»\n‹second›"""\nplan = "gold"\n',
    "[client]\nuser=app\npassword=«a&b;c)d»\n[pessoa]\nnome = «Zyx Quorn»\nsenha = «minha senha»\n",
    # The environment, logs and messages
    "DB_PASSWORD=«hunter2»\r\nexport SECRET_KEY='«x y»'\r\nJWT_SECRET=«secret»\r\nAPI_KEY=\"«abcd»\"\r\nPORT=80\r\n",
    "\ufeffSENHA=«hunter2»\n# OLD_PASSWORD=«hunter1»\n.env:3:GITHUB_TOKEN=«abc123xyz»\n+REDIS_PASS=«hunter»\n",
    'level=info first_name=«Zyx» address="«12 Vex St»" dob=«02/01/1990» diagnosis=«asthma» ms=12',
    "saved Customer(id=1, name=«Zyx da Quorn», address=«Rua Vex, 12», password=«hunter2») in 3 ms",
    "Apellido    «Quorn»\nFecha de nacimiento   «03/04/1980»\nDOB ....... «1990-01-02»\nPlan   Gold\n",
    "@@ -1 +1 @@\n id,first_name,plan\n-1,«Zyx»,a\n+1,«Vex»,a\n\n==> b.csv <==\nsku,title,price\n1,Kettle,3\n",
    r'{"a":1,"body":"first_name,plan\n«Zyx»,gold\n«Vex»,x","ok":true}',
    "-[ RECORD 1 ]---\nnome | «zyx»\ndob  | «1990-01-02»\n\n*** 1. row ***\n name: «zyx quorn»\n  dob: «1990-01-02»\n",
    "Key         Value\n---         -----\npassword    «swordfish»\nusername    app\n",
    'helm install a --set auth.password=«swordfish»,auth.user=app\nA_PASSPHRASE="«this is my one»"\n',
    "for the record:\n  password: «swordfish»\n  update_password: on_create\n  adminPasswordKey: admin-password\n",
    r'["A_PASSWORD=«a\"b1»", "B=1"]',
    "{ID:1 FirstName:«Zyx» Password:«hunter2»}",
    "GET /a?first_name=«Zyx»&token=«abc123xyz»&page=2 HTTP/1.1",
    "Server=db; User ID=u; Password=«a b»;\nPassword=«hunter2»;User ID=u\nhost=db password=«hunter2» dbname=shop",
    "Driver={x};PWD=«{a;b}»;UID=u",
    "java -Ddb.password=«hunter2» --api-key=«abcd» -e 'DB_PASSWORD=«hunter2»' x",
    "X-Api-Key: «abcd1234»\nNome da mãe: «Zyx Quorn»\nFecha de nacimiento: «2 de enero de 1990»\n",
    "define('DB_PASSWORD', '«hunter2»');\nos.environ[\"API_KEY\"] = \"«abcd»\"\n",
    "UPDATE customers SET name = '«Zyx Quorn»' WHERE id = 1; UPDATE products SET name = 'Blue Kettle'",
    "A_PASSWORD=«hunter(2)»\nB_PASSWORD=«123»\nx --password=«=nR&g»\nA_TOKEN=«hunter»\nA_PASS=«abcd efgh ijkl mnop»",
    '- "DB_PASSWORD=«hunter two»"\nvariable "db_password" {\n  type = string\n  default = "«hunter2»"\n}',
    # XML
    '<customer><name>«Zyx Quorn»</name><address type="home">«12 Vex St»</address></customer><name>Blue Kettle</name>',
    "<row>\n  <nome>«Zyx Quorn»</nome>\n  <dataNascimento><![CDATA[«1990-01-02»]]></dataNascimento>\n</row>",
    '<patient name="«Zyx Quorn»"/><add key="Password" value="«hunter2»"/><field name="last_name">«Quorn»</field>',
    "<name>db.password</name>\n<value>«hunter2»</value>",
    # Expanded rows
    "-[ RECORD 1 ]--+------\nname       | «Zyx Quorn»\naddress    | «12 Vex St»+\n           | ‹Olinda›\n"
    "city       | Olinda\nbirth_date | «1990-01-02»\n\nshop=# ",
    "+-[ RECORD 1 ]-+\n| password | «hunter» |\n| role     | admin  |\n+----------+\n",
    "*** 1. row ***\n        id: 1\n      name: «Zyx Quorn»\nbirth_date: «1990-01-02»\n      city: Olinda\n",
]

NESTED = [
    '{"address": {"street": "«Vex St»", "city": "«Olinda»", "type": "home"}, "allergies": ["«nuts»", "«latex»"]}',
    '{"name": {"first": "«Zyx»", "last": "«Quorn»"}, "phones": {"home": "«2125551234»"}, "n": "Zyx"}',
    'alergias:\n- «nozes»\n- "«látex»"\naddress:\n  city: «Olinda»\n  kind: home\nplan: gold\n',
    "<address>\n  <city>«Olinda»</city>\n  <kind>home</kind>\n</address>\n<city>Olinda</city>",
    '"allergies": [\n  "«nuts»",\nana@web:~$ ls\n',
]

TABLES = [
    'id,name,address,birth date,city\r\n1,«Zyx Quorn»,"«Rua Vex, 12»",«1990-01-02»,Olinda\r\n2,«Vex»,,,Natal\r\n',
    '\ufeff"Nome";"Endereço";"CPF"\n"«Zyx»";"«Rua ""Vex"" 1»\n‹Olinda›";«1234567890»\n"«Vex»";"«Rua A 2»";1\n',
    "apellidos\tdiagnóstico\tplan\n«Quorn Vex»\t«asma»\toro\n\n«Ulm»\t«gripe»\toro\n"
    "ana@web:~$ echo a\tb\tc\nUlm\tx\ty\n",
    "Hello, world\nuser,password\napp,«hunter»\n",
    "last_name,n\n«Quorn»,1\nSobrenome;Plano\n«Vex»;ouro\nID;Nome da Mãe\n1;«Zyx»\n",
    "user|password|role\napp|«hunter»|admin\n",
    "id,last_name\n1,«Nascimento»\n2,«Rua»\nid,title\n",
    "id,name,price\n1,Blue Kettle,12\n2,Red Lamp,3\n",
    "first_name\n«Zyx»\n«Quorn»\n3 rows\nVex\n",
    "  1 last_name,n\r  2 «Quorn»,1\r:\r  3 «Vex»,2\r",
    " id |   name    |  phone\n----+-----------+------\n  1 | «Zyx Quorn» | «2125551234»\n"
    "  2 | «Vex»       | \n(2 rows)\n 3 | Ulm | 1\n",
    "shop=# select name from customers;\n   name\n-----------\n «Zyx Quorn»\n «Vex»\n(2 rows)\n",
    " id | address | n\n----+---------+--\n  1 | «12 Vex S».| 1\n    |.‹t›       |\n"
    "  2 | «3 Ulm St»+| 2\n    | ‹olinda›  |\n",
    "+----+----------+\n| id | senha    |\n+----+----------+\n|  1 | «a|b c»    |\n"
    "|  2 | NULL     |\n+----+----------+\n",
    "┏━━━━┳━━━━━━┓\n┃ id ┃ surname ┃\n┡━━━━╇━━━━━━┩\n│ 1  │ «Quorn» │\n└────┴──────┘\n│ 1  │ Quorn │\n",
    "ID  FULL NAME   ADDRESS          DATE OF BIRTH\n1   «Zyx Quõrn»   «12 Vex St, Ulm»   «1990-01-02»\n"
    "22  «Vex»                          «1991-01-02»\n",
    "   id       name  birthdate\n0   1  «Zyx Quorn» «1990-01-02»\n1   2        «Vex» «1991-01-02»\n",
    "id last_name city\n-- --------- ------\n1  «Quorn Vex» gold\n2  «Ulm»       Natal\n",
    'COPY public.customers (id, name, diagnosis) FROM stdin;\n1\t«Zyx "Quorn»\t\\N\n'
    "2\t«Vex»\t«asthma»\n\\.\n1\tUlm\tx\n",
    "INSERT INTO customers (id, name, note, dob) VALUES (1, '«Zyx O''Quorn»', 'a, (b', DATE '«1990-01-02»'),\n"
    "  (2, '«Vex»', lower('x'), NULL), (3,'«Ulm»','c:\\',«19900102»); SELECT 'Ulm'",
    "insert into `u`(`senha`,`n`) values ('«a\\'b»',1),('«two»\n‹lines›',2) on duplicate key update n = ('Ulm')",
    "CREATE TABLE `staff` (\n  `id` int(11),\n  `name` varchar(9) DEFAULT 'a,b',\n  PRIMARY KEY (`id`)\n);\n"
    "INSERT INTO `staff` VALUES (1,'«Zyx»'),(2,'«Vex»');\nINSERT INTO `other` VALUES (1,'Ulm');",
]

# Nothing in these is personal or secret.
UNTOUCHED = [
    "metadata:\n  name: Web Shop\nspec:\n  containers:\n  - name: web\n    env:\n"
    "    - name: DB_PASSWORD\n      valueFrom:\n"
    "        secretKeyRef:\n          name: db\n          key: password\n  volumes:\n  - secret:\n"
    "      secretName: db\n",
    "addresses:\n- address: 10.0.0.1\n  type: InternalIP\n- address: web-1\n  type: Hostname\n",
    "NAME    READY   STATUS\nweb-1   1/1     Running\n",
    "Name: Django\nVersion: 5.1\nSummary: A web framework\nAuthor-email: none\n",
    "DB_PASSWORD=${DB_PASSWORD}\npassword: {{ vault_password }}\nAPI_KEY=$API_KEY\n"
    "PASSWORD_FILE=/run/secrets/db\nPWD=/srv/app\n",
    "Password: \nEnter password: \n[sudo] password for ana: \n"
    "passwd: password updated successfully\npasswd: files systemd\n",
    '{"max_tokens": 1024, "total_tokens": 12345, "token": 12, "password": null, "key": "user:1234"}',
    'password = request.form["password"]\n    self.password = password\nconnect(user=user, password=password)\n'
    'password = getpass("Password: ")\n    password: str = Field()\n  first_name = models.CharField(max_length=30)\n',
    "  firstName: user.firstName,\n  password: process.env.DB_PASSWORD,\n  address: string;\nif password == other:\n",
    "class A(B):\n    password: Secret\n    def f(self):\n        self.secret = root / 'a'\n",
    'from a import Name, Token\n(r"a", Comment.Multiline),\nx = ok ? "PASS" : "FAIL"\nf"password={word!r}"\n',
    "def f(\n    first_name, last_name, password,\n    one, two, three,\n): pass\n",
    "   Column   |     Type\n------------+--------\n first_name | text\n"
    " password   | character varying(45)\n city | text\n",
    "usage: login <name> <password>\nthen more text\n",
    "error: invalid password: too short\ndial tcp: address: no such host\n",
    "group\npasswd\npasswd-\nperl\nprofile\n",
    "1\t'epic':4 'secret':17 'shark':3A,9 'password':1,2045B\t2006\n 'cvv':120 'token':1234 'zoo':2 | 7\n",
    "  File: a\n Birth: 2024-01-02 10:00:00\n",
    "image: vault-secret:1.2\narn:aws:secretsmanager:us:1:secret:prod\n/etc/passwd:root\nsecret.py:import os\n",
]

OTHERS = [
    # HTML, as psql and mysql print it
    '<table>\n <tr>\n  <th align="c">id</th>\n  <th align="c">name</th><th>dob</th>\n </tr>\n <tr>\n  <td>1</td>\n'
    '  <td align="l">«Zyx»<br />\n‹Quorn›</td><td>&nbsp; </td>\n </tr>\n</table>\n<p>(1 row)</p>\n',
    "<TR><TH>first_name</TH><TH>plan</TH></TR><TR><TD>«Zyx»</TD><TD>Gold</TD></TR><TR><TD>«vex»</TD></TR></TABLE>a",
    "<tr><th>Sobrenome</th><td><b>«Quorn»</b></td></tr><tr><th>Plano</th><td>Ouro</td></tr>\n$ ls\n",
    "<tr><th>Name</th><th>Price</th></tr><tr><td>Blue Kettle</td><td>3</td></tr>",
    # LDIF, vCard, HL7 and passwd
    "dn: uid=zq,dc=a\ncn: «Zyx Quorn»\nsn: «Quorn»\ngivenName:: «Wnl4w6M=»\nuserPassword:: «e1NTSEF9YQ==»\n\n"
    "dn: cn=staff,ou=groups\ncn: staff\njpegPhoto:: AAAA\n",
    "VERSION:3.0\r\nN:«Quorn;Zyx;;;»\r\nFN:«Zyx Quorn»\r\nADR;TYPE=HOME:«;;12 Vex;Ulm;;;»\r\nFN:12,main\r\n",
    "MSH|^~|A\rPID|1||77^^^H||«QUORN^ZYX»||«19900102»|M|||«12 VEX^^ULM»||\rDG1|1||«J45^Asthma»\r",
    "zq:x:1000:1000:«Zyx Quorn»,,,:/home/zq:/bin/sh\nlist:x:38:38:Mailing List Manager:/var/list:/bin/false\n",
    # Other links between a name and its value
    "where last_name in ('«Quorn', 'Vex»') and c.first_name NOT LIKE '«Zy%»' and plan like 'a%'",
    '1) "first_name"\n2) "«Zyx»"\n3) "plan"\n4) "password"\n5) "city"\n6) "Ulm"\n',
    'array(1) {\n  ["first_name"]=>\n  string(3) "«Zyx»"\n}\n',
    '<input name="first_name" type="text" required value="«Zyx»">',
    "{ID:1 FirstName:«Zyx» Password:«swordfish» Plan:gold}",
    "&lt;user password=&quot;«swordfish»&quot;/&gt; more",
    "a: ${DB_PASSWORD:-«swordfish»}\npassword=${X:«swordfish»}\nb: ${DB_PASSWORD:?not set} ${API_KEY:-}\n",
    "DB_PASSWORD=«$hunter»\nDB_PASSWORD=$password\nDB_PASSWORD=$p\nDB_PASSWORD=$new_one\n",
]

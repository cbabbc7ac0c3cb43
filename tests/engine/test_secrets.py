import json
import sqlite3

import pytest
from support import call, conversation, result, run, text_of, user

from memfold import Memory
from memfold.engine import codec
from memfold.engine.secrets import MASK, Masker

BODY = "Ab3" * 12
KEY = "sk-" + BODY
SECRETS = [
    (f"use {KEY} now", KEY),
    (f"gh{'p'}_{BODY}", BODY),
    (f"AK{'IA'}ABCDEFGH12345678", "ABCDEFGH12345678"),
    (f"xox{'b'}-1234-{BODY}", BODY),
    ("postgres://app:s3cr@t!@db.internal/x", "s3cr@t!"),
    ("redis://:hunter22@cache:6379", "hunter22"),
    (f"Authorization: Bearer {BODY}", BODY),
    (f"ey{'J'}hbGciOiJIUzI1.eyJzdWIiOiIxMjM0.{BODY}", BODY),
    (f"토큰은ey{'J'}hbGciOiJIUzI1.eyJzdWIiOiIxMjM0.{BODY}입니다", BODY),
    (f"-----BEGIN RSA PRIVATE{' '}KEY-----\n{BODY}\n{BODY}\n-----END RSA PRIVATE KEY-----", BODY),
    (f"-----BEGIN PRIVATE{' '}KEY-----\n{BODY}", BODY),
    (f"AWS_SECRET_ACCESS_KEY={BODY}", BODY),
    ('{"password": "opensesame"}', "opensesame"),
    ("my password is: tr0ub4dor", "tr0ub4dor"),
    ("제 비밀번호는 hunter123이에요.", "hunter123"),
    ("我的密码是：8842x!q，别忘了", "8842x!q"),
    ("パスワードは「tr0ub4dor」です", "tr0ub4dor"),
    (f"my Stripe key is {BODY}", BODY),
    ("the pwd is hunter22", "hunter22"),
    ("password=Xk29f&j3kd9Qz", "j3kd9Qz"),
    *((form.format(BODY), BODY) for form in ("DB_PASS={}", "SECRET_KEY_BASE={}", "API_KEY:   {}", "**API key:** `{}`")),
    *((form.format(BODY), BODY) for form in ("Authorization: Token {}", "mysql --password {}")),
    *(
        (f"It refuses {head}.{BODY} today.", BODY)
        for head in (KEY.lower(), "sk-sp-12ab", f"{KEY.lower()}.v2", f"gh{'p'}_{'a' * 30}")
    ),
    *(
        (form.format(secret), secret)
        for secret in (BODY, "9f86d081884c7d659a2feaa0c55ad015", "123e4567-e89b-12d3-a456-426614174000")
        for form in (
            "Remember that my API key {} is for the gateway.",
            "Use the access token `{}` today",
            "The API key for the billing gateway is {}.",
            "I changed the client secret to {}",
            "Here is the api key:\n{}",
            "{} is my API key.",
            "API key (staging): {}",
            "The new API key they gave me is {}",
            "curl -u {}: https://api.example/v1",
        )
    ),
    *(
        (form.format("hunter22"), "hunter22")
        for form in ("Log in with password {} please", "The password for the database is {}", "Use {} as the password")
    ),
    ("the password is hunter2", "hunter2"),
    ("The passcode is 4821.", "4821"),
    ("my passphrase is correct horse battery staple", "staple"),
    *(
        (form.format("swordfish"), "swordfish")
        for form in (
            "the password is {}",
            "Remember that the wifi password is {}. Thanks!",
            "The password for the staging database is {}, and the user is app",
            "Password is {} and the user is app",
            "I changed my password to {}.",
            "my passphrase is 'blue {}'",
            'The password is "the {} isn\'t here" for now',
            "Set the admin password to \u201cblue 22 {}\u201d please",
            'subprocess.run(["mysql", "-u", user, "-p{}"], check=True)',
            "run([\n    'curl',\n    '-u',\n    'admin:open {}',\n])",
            "sshpass -p {} ssh ops@box df",
            "sshpass -p 'open {}' ssh -p 2222 ops@box",
            "SSHPASS={} sshpass -e ssh box",
            "mysql -u root -p{} shop",
            '/usr/bin/mysqldump -h db \\\n  -p"{}" shop',
            "mysql -e 'select 1;' --password={}",
            "MYSQL_PWD={} mysql",
            "curl -u admin:{} https://api.example",
            "curl -H 'Accept: a/b' https://api.example -su 'admin:open {}'",
            "curl --user=admin:{} x",
            "wget --http-password {} x",
            "http -a admin:{} api.example",
            "docker login -u me -p {} registry.example",
            "echo {} | docker login -u me --password-stdin",
            "echo '{}' | sudo -S ls",
            "redis-cli -h cache -a {} ping",
            "mongosh -u app -p {}",
            "sqlcmd -S db -U sa -P {}",
            "ldapsearch -x -D cn=admin -w {}",
            "unzip -P {} a.zip",
            "smbclient //host/share -U me%{}",
            "openssl rsa -passin pass:{}",
            "keytool -list -storepass {}",
            "htpasswd -bc users me {}",
            "openssl enc -d -k {}",
            "influx -username me -password {}",
            "rabbitmqctl add_user me {}",
            "net use Z: /user:me {}",
            "sqlplus scott/{}@db",
            "CREATE USER app IDENTIFIED BY '{}';",
        )
    ),
]


@pytest.mark.parametrize(("text", "secret"), SECRETS)
def test_secrets_are_masked_also_inside_json_which_stays_json(text, secret):
    assert secret not in Masker().text(text)
    inside = Masker().text(json.dumps({"command": f"line\n{text}"}, ensure_ascii=False))
    assert secret not in json.loads(inside)["command"] or text.startswith("{")


@pytest.mark.parametrize(
    "text",
    [
        "commit 3f2a9c1d8e7b6a5f4c3d2e1f0a9b8c7d6e5f4a3b of /srv/task-management-service/main.py",
        "id 123e4567-e89b-12d3-a456-426614174000, call_8Xk2Lq9vRt5YbN3mWz7HcJ4d, credit_card_4421486",
        "token = get_token(request); max_tokens: 4096; password: str; https://example.org:8080/a@b",
        "비밀번호는 12자 이상이어야 하고, 密码是必填项",
        "pip install sk-learn-helpers-for-everyone; open sk-SK.messages.properties",
        "mkdir -p out && docker run -p 80:80 -u 1000:1000 app && git push -u origin main && cp -p a b",
        "docker run --name mysql -p3306:3306 mysql:8; docker run --name mongo -p 27017:27017 mongo",
        "mysql -u root -p shop; mysql -P3306 -h db && mkdir -pv out; find /var/lib/mysql -print",
        'sshpass -e ssh -p 2222 box; sshpass -p "$PW" ssh box; curl -u admin:$PW x; curl -u admin https://a.example',
        "curl -s x | sort -u a:b; redis-cli -p 6380 ping; unzip -p a.zip b; psql --no-password shop",
        "The API key is missing. The API key rotation-2024-plan is in the API key docs/keys2024abcdef1.md",
        "Fix the token refresh in commit 3f2a9c1d8e7b6a5f. The token ConfigurationManager is unknown",
        "The password is required, the password must have 12 characters, and we use password sha256 hashing",
        "hash(password, saltRounds1); GetCredentials -> ListingS3Buckets; publickey,password\ndebug3: next",
        "The cache key is 9f86d081884c7d659a2feaa0c55ad015, and pwd is /srv/app2",
        "Use the --password flag. Password reset is step2. A password 12-character minimum applies",
        "The password is incorrect. The password is stored in Vault. The password is case-sensitive, it says",
        "My password is too short. The password is expired! Your password is weak. The password is part of the URL",
        "The passphrase is only needed once. If the password is 'empty', ask. 1Password is great.",
        "The password is there",
        "Send the password to Alice. Reset the password to continue. Keeping a password in code is madness.",
        'print("Your password is " + password + "."); raise Error("Password is required")',
        '["mysql", "-p", "shop"], ["docker", "run", "-p", "80:80"], ["--password", "--user"], ["--password", given]',
    ],
)
def test_ordinary_ids_hashes_paths_and_code_are_spared(text):
    assert Masker().text(text) == text


@pytest.mark.parametrize(
    "unit",
    [
        "sk-",
        "eyJ",
        "://a:",
        "token=a1",
        "-----BEGIN PRIVATE KEY-----",
        "bearer ",
        "passw",
        "密码",
        "mysql -p ",
        "token for ",
        "password is ",
        '["-p", ',
    ],
)
def test_text_made_of_markers_is_no_trap(unit):
    """Quadratic time would not finish on half a million characters."""
    assert Masker().text(unit * (500_000 // len(unit)) + "( end").endswith("end")


@pytest.mark.parametrize(
    "words",
    [
        ["mysql", "--password", "{}"],
        ["mysql", "-P", 3306, "-p{}", "shop"],
        ["curl", "-H", "Accept: a/b", "-u", "a:{}", "https://api.example"],
        ["docker", "login", "-u", "me", "-p", "{}"],
        ["redis-cli", "-a", "{}", "ping"],
        ["sshpass", "-p", "{}", "ssh", "-p", "2222", "box"],
    ],
    ids=lambda words: words[0],
)
@pytest.mark.parametrize("secret", ["x", "open; 'sesame' & \"more\"", BODY])
def test_a_secret_in_an_argument_list_is_masked_and_no_other_word(words, secret):
    given, wanted = (
        {"command": [word.format(value) if isinstance(word, str) else word for word in words]}
        for value in (secret, MASK)
    )
    assert Masker().data(given, codec.pack(given)) == wanted
    arguments = {"arguments": json.dumps(given)}
    assert json.loads(Masker().data(arguments, codec.pack(arguments))["arguments"]) == wanted


@pytest.mark.parametrize("word", ["비밀번호", "密码", "パスワード"])
def test_a_word_for_password_counts_though_json_spells_it_in_escapes(word):
    given, harmless = ({"arguments": json.dumps({"note": note})} for note in (f"{word}: hunter22", word))
    assert json.loads(Masker().data(given, codec.pack(given))["arguments"]) == {"note": f"{word}: {MASK}"}
    assert Masker().data(harmless, codec.pack(harmless)) == harmless


def test_a_script_in_an_argument_list_loses_only_its_secret():
    given = ["bash", "-lc", "mysql --password=swordfish shop && ls"]
    assert Masker().data(given, codec.pack(given))[2] == f"mysql --password={MASK} shop && ls"


def test_a_full_stop_after_a_key_stays():
    assert Masker().text(f"Use {KEY}. Or the API key {BODY}.") == f"Use {MASK}. Or the API key {MASK}."


def test_by_default_views_and_model_requests_are_masked_and_events_are_not(open_memory, model):
    memory = open_memory(model="m", redact_patterns=[r"EMP-\d+"])
    session = memory.session("s")
    first = user(f"Deploy the service with {KEY} for EMP-4417. Remember that the key is {KEY}.")
    session.extend([first, call("c", password="swordfish"), result("c", "x " * 3000 + KEY + " y" * 3000)])
    assert KEY in text_of(session.context(20_000))
    session.extend(conversation(20))
    session.end()
    memory.sync()
    assert session.events()[0].data == first
    derived = [
        session.context(800).messages[0],
        session.summary(),
        memory.facts(),
        memory.recall("deploy key password"),
    ]
    with sqlite3.connect(memory.worker.shard.main.path) as views:
        derived.append(list(views.iterdump()))
    for secret in (BODY, "EMP-4417", "swordfish"):
        assert secret.lower() not in str([derived, model.requests]).lower()
    assert MASK in str(derived[0])


def test_a_clients_pattern_reaches_the_worker_and_stays_with_the_scope(memory, url, start_worker):
    with Memory(url, redact_patterns=[r"EMP-\d+"]) as careful:
        careful.session("s").append(user("Remember that the badge is EMP-4417."))
    memory.sync()
    memory.worker.stop()
    start_worker(chunk_tokens=999)
    memory.remember("The other badge is EMP-5000")
    assert [hit.text.count(MASK) for hit in memory.recall("badge")] == [1, 1, 1]
    run("verify", store=url)


def test_redact_all_masks_before_the_append(open_memory):
    session = open_memory(redact="all").session("s")
    session.append(user(f"key {KEY}"), id="1")
    assert session.append(user(f"key {KEY}x"), id="1").duplicate
    assert session.events()[0].data == user(f"key {MASK}")


@pytest.mark.parametrize("beside", [1, 2**70], ids=["packed", "as JSON"])
def test_a_marker_that_is_not_ascii_is_seen_in_a_payload(beside):
    data = ["비밀번호는 hunter123이에요", beside]
    assert Masker().data(data, codec.pack(data)) == [f"비밀번호는 {MASK}이에요", beside]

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
    ("password=Xk29f&j3kd9Qz", "j3kd9Qz"),
    *((form.format(BODY), BODY) for form in ("DB_PASS={}", "SECRET_KEY_BASE={}", "API_KEY:   {}", "**API key:** `{}`")),
    *((form.format(BODY), BODY) for form in ("Authorization: Token {}", "mysql --password {}")),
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
        "pip install sk-learn-helpers-for-everyone",
    ],
)
def test_ordinary_ids_hashes_paths_and_code_are_spared(text):
    assert Masker().text(text) == text


@pytest.mark.parametrize(
    "unit", ["sk-", "eyJ", "://a:", "token=a1", "-----BEGIN PRIVATE KEY-----", "bearer ", "passw", "密码"]
)
def test_text_made_of_markers_is_no_trap(unit):
    """Quadratic time would not finish on two million characters."""
    assert Masker().text(unit * (2_000_000 // len(unit)) + "( end").endswith("end")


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

import json
import os

import pytest

from nb_durable import redact as module
from nb_durable.redact import MAX_DEPTH, is_secret_name, redact, redact_data, secret_values

RANDOM = "7f3a9c1e5b2d4f60Aa7f3a9c1e5b2d4f60Bb"


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    monkeypatch.setattr(module, "_environment", module._Environment())


@pytest.mark.parametrize(
    "name",
    [
        "GITHUB_TOKEN",
        "apiKey",
        "x-api-key",
        "PGPASSWORD",
        "AWS_SECRET_ACCESS_KEY",
        "NB_DURABLE_KEY",
        "db_pass",
        "client_secret",
        "Authorization",
        "SECRET_KEY_BASE",
        "MYSQL_PWD",
        "OPENAI_API_KEY_2",
    ],
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "key",
        "tokens",
        "max_tokens",
        "eos_token",
        "TOKENIZERS_PARALLELISM",
        "NB_DURABLE_RUN_KEY",
        "PWD",
        "author",
        "SSH_AUTH_SOCK",
        "forward_pass",
        "compass",
        "DATASET_KEY",
        "TOKEN_LIMIT",
    ],
)
def test_ordinary_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("SERVICE_TOKEN", "first-value", "first-value"),
        ("STRIPE_KEY", "some-long-phrase", "some-long-phrase"),
        ("TOKEN_FOR_CI", RANDOM, RANDOM),
        ("ANYTHING", "ghp_" + RANDOM, "ghp_" + RANDOM),
        ("DATABASE_URL", "postgres://app:pw@db.example/sales", "app:pw"),
        ("USE_AUTH", "true", None),
        ("TOKEN_LIMIT", "100000", None),
        ("SPLIT_KEY", "validation", None),
        ("INPUT_KEY", "exports/2024/sales.csv", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__, None),
    ],
)
def test_which_part_of_a_variable_is_secret(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert secret_values().get(name) == secret


def test_the_answer_is_reused_until_the_environment_changes(monkeypatch):
    before = secret_values()
    assert secret_values() is before
    monkeypatch.setenv("NEW_TOKEN", RANDOM)
    assert "NEW_TOKEN" in secret_values() and "NEW_TOKEN" not in before


def test_a_secret_stays_redacted_after_its_variable_is_gone(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "first\\value")
    secret_values()
    value = os.environ.pop("SERVICE_TOKEN")
    assert redact(f"<{value}> {value!r}") == "<[redacted]> '[redacted]'"


def test_a_password_that_is_a_word_goes_only_where_it_stands_alone(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    assert redact("postgresql with postgres") == "postgresql with [redacted]"


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + RANDOM for prefix in ("ghp_", "ghs_", "github_pat_", "sk-", "sk-ant-api03-", "hf_", "xoxb-")),
        "AKIA" + "ABCD1234" * 2,
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
        "-----BEGIN RSA " + f"PRIVATE KEY-----\n{RANDOM}\n{RANDOM}==\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_known_token_shapes_go(token):
    assert redact(f"got ({token})!") == "got ([redacted])!"


@pytest.mark.parametrize(
    "text",
    [
        "password={}",
        "password    : {}\nnext",
        '{{"api_key": "{} \\" too"}}',
        "{{'client_secret': '{} and more'}}",
        json.dumps('{{"token": "{}"}}'),
        "https://api.example/v1?access_token={}&page=2",
        "Authorization: Basic {}",
        "curl -H 'X-Thing: Bearer {}'",
        "postgres://app:{}@db.example",
        "key='password={}'",
        "openai_key = {}",
    ],
)
def test_the_value_of_a_secret_looking_key_goes(text):
    result = redact(text.format(RANDOM))
    assert RANDOM not in result and "too" not in result and "more" not in result
    assert result.count("[redacted]") == 1 and redact(result) == result


@pytest.mark.parametrize(
    "text",
    [
        "token: the, token='##ing', token=2054, max_token=512, eos_token='<|endoftext|>'",
        "password=None, api_key=os.environ['X'], token = get_token(), if password == other",
        "KeyError: 'name', sort_key=customer_identifier",
        "task-management-system-for-everyone sk-learn-is-not-what-it-is-called",
        "http://localhost:8888/lab me@example.com",
        f"commit {RANDOM}, idempotency_key={RANDOM}",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_data_keeps_its_shape():
    data = {"password": 1234, "rows": [("ghp_" + RANDOM, 2.5)], "token": 7, "auth": None, "ghp_" + RANDOM: True}
    expected = {"password": "[redacted]", "rows": [("[redacted]", 2.5)], "token": 7, "auth": None, "[redacted]": True}
    assert redact_data(data) == expected and data["password"] == 1234


def test_data_nested_too_deep_to_read_is_withheld():
    data = "ghp_" + RANDOM
    for _ in range(100_000):
        data = [data]
    assert json.dumps(redact_data(data)) == "[" * MAX_DEPTH + '"[redacted]"' + "]" * MAX_DEPTH


@pytest.mark.parametrize("unit", ["sk-", "eyJ-", "my_key=1 ", 'password="', "://a:", "Bearer a", "token=a(", "key"])
def test_repetitive_text_does_not_take_quadratic_time(unit):
    assert redact(unit * 60_000 + " password=x ").endswith("=[redacted] ")

import base64
import html
import json
import os
from urllib.parse import quote, quote_plus

import pytest

from nb_durable.redact import (
    MAX_DEPTH,
    redact,
    redact_data,
    redact_output,
    redact_parameters,
    remember_parameters,
    without_secret_parameters,
)
from nb_durable.secrets.known import known
from nb_durable.secrets.recognise import is_distinctive, is_secret_name

RANDOM = "7f3a9c1e5b2d4f60Aa7f3a9c1e5b2d4f60Bb"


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
        ("DATABASE_URL", "postgres://app:pw@db.example/sales", "pw"),
        ("DB_SECRET", "postgres://app:p@ss@db.example/sales", "p@ss"),
        ("WAREHOUSE", "Server=db;UID=app;PWD={a;b};Encrypt=yes", "a;b"),
        ("PGPASSWORD", "postgres", "postgres"),
        ("SLACK_WEBHOOK_URL", "https://chat.example/T1/B2/x", "https://chat.example/T1/B2/x"),
        ("USE_AUTH", "kerberos", None),
        ("DB_AUTH", "disabled", None),
        ("SECRET_USERNAME", "administrator", None),
        ("MAX_TOKEN", "4096", None),
        ("USE_AUTH", "true", None),
        ("TOKEN_LIMIT", "100000", None),
        ("SPLIT_KEY", "validation", None),
        ("INPUT_KEY", "exports/2024/sales.csv", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__, None),
    ],
)
def test_which_part_of_a_variable_is_secret(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert getattr(known.secrets().get(name), "text", None) == secret


def test_the_answer_is_reused_until_the_environment_changes(monkeypatch):
    before = known.secrets()
    assert known.secrets() is before
    monkeypatch.setenv("NEW_TOKEN", RANDOM)
    assert "NEW_TOKEN" in known.secrets() and "NEW_TOKEN" not in before


def test_a_secret_stays_redacted_after_its_variable_is_gone(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "first\\value-7f3a9c")
    known.secrets()
    value = os.environ.pop("SERVICE_TOKEN")
    assert redact(f"<{value}> {value!r}") == "<[redacted]> '[redacted]'"


@pytest.mark.parametrize(
    "text", ["Xy9k2Lm7Qz41", "N3w-s3cret!", "qzkfhwpdlxmvbtra", "correct horse battery staple", RANDOM]
)
def test_long_and_random_texts_are_distinctive(text):
    assert is_distinctive(text)


@pytest.mark.parametrize("text", ["postgres", "password123", "internationalization", "my-production-db", "1" * 30])
def test_words_and_numbers_could_occur_by_chance(text):
    assert not is_distinctive(text)


def test_a_password_that_is_a_word_stays_in_text(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    assert redact("postgresql with postgres") == "postgresql with postgres"


@pytest.mark.parametrize(
    "encode",
    [
        quote,
        quote_plus,
        html.escape,
        json.dumps,
        lambda text: text.encode().hex(),
        *(lambda text, user=user: base64.b64encode(f"{user}:{text}".encode()).decode() for user in ("a", "ab", "abc")),
    ],
)
def test_a_secret_goes_in_its_usual_encodings(monkeypatch, encode):
    monkeypatch.setenv("DB_PASSWORD", secret := 'Xy9/k2 "Lm7&Qz41')
    assert len(redact_output(encode(secret)).replace("[redacted]", "")) <= 9


def test_an_output_keeps_whatever_only_sounds_like_a_secret():
    text = "tests_pass=120 qc_pass: 0.93 Prior authorization: approved {'token': 'x86'} https://a.example/c/" + RANDOM
    assert redact_output(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("url: https://hooks.chat.example/services/T1/B2/abc.", "url: https://hooks.chat.example/services/~/~/~."),
        (f"with url: /v3/{RANDOM} (Caused by", "with url: /v3/~ (Caused by"),
        ("https://chat.example/api/webhooks/12/a-b", "https://chat.example/api/webhooks/~/~"),
        ("https://bot.example/bot12:AAH-dqT_cvCH1vGW-JxfSe/send", "https://bot.example/~/send"),
        (f"https://{RANDOM}@git.example/a.git", "https://~@git.example/a.git"),
        ("postgres://app:p%40ss@db/main mysql://app:p@ss@db", "postgres://app:~@db/main mysql://app:~@db"),
        ("DRIVER={x};UID=sa;PWD=letmein;A=1", "DRIVER={x};UID=sa;PWD=~;A=1"),
        ("UID=sa;PWD={let;me in};A=1", "UID=sa;PWD={~};A=1"),
        ("host=db password=123456 port=1", "host=db password=~ port=1"),
        ("AccountName=a;AccountKey=k3Y+b/9==;", "AccountName=a;AccountKey=~;"),
        ("https://b.example/f?sv=2024&sig=ab%2Fcd&se=1", "https://b.example/f?sv=2024&sig=~&se=1"),
        ("https://b.example/f?X-Amz-Signature=0a1b&key=A1b2", "https://b.example/f?X-Amz-Signature=~&key=~"),
    ],
)
def test_the_secret_parts_of_an_address_go_from_an_error(text, shown):
    assert redact(text) == redact(redact(text)) == shown.replace("~", "[redacted]")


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
        "tests_pass=120 qc_pass: 0.93 Prior authorization: approved, password: required, auth: recorded",
        "https://data.example/v2/quarterly-reports/2024/sales.csv?key=region&page=2 PWD=/home/me",
        "KeyError: 'name', sort_key=customer_identifier",
        "task-management-system-for-everyone sk-learn-is-not-what-it-is-called",
        "http://localhost:8888/lab me@example.com http://localhost:8888?to=me@example.com",
        f"commit {RANDOM}, idempotency_key={RANDOM}",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text


def test_parameters_keep_their_shape():
    data = {"password": 1234, "rows": [("ghp_" + RANDOM, 2.5)], "token": 7, "auth": None, "ghp_" + RANDOM: True}
    expected = {"password": "[redacted]", "rows": [("[redacted]", 2.5)], "token": 7, "auth": None, "[redacted]": True}
    assert redact_parameters(data) == expected and data["password"] == 1234


def test_a_text_parameter_under_a_secrets_name_goes_however_short_and_a_flag_or_a_number_stays():
    given = {"token": "eth", "db": {"password": "x"}, "use_auth": "yes", "tests_pass": 120}
    assert without_secret_parameters(given) == given | {"token": "[redacted]", "db": {"password": "[redacted]"}}


def test_a_secret_parameter_goes_from_outputs_unless_it_is_a_word():
    remember_parameters({"token": "ethereum", "password": "hunter2", "db": "postgres://app:Xy9k2Lm7Qz41@db"})
    assert redact_output("ethereum hunter2 app Xy9k2Lm7Qz41") == "ethereum [redacted] app [redacted]"


def test_data_nested_too_deep_to_read_is_withheld():
    data = "ghp_" + RANDOM
    for _ in range(100_000):
        data = [data]
    assert json.dumps(redact_data(data)) == "[" * MAX_DEPTH + '"[redacted]"' + "]" * MAX_DEPTH


@pytest.mark.parametrize(
    "unit", ["sk-", "eyJ-", "my_key=1 ", 'password="', "://a:", "Bearer a", "token=a(", "key", "?a", "://", "pwd={}"]
)
def test_repetitive_text_does_not_take_quadratic_time(unit):
    assert redact(unit * 60_000 + " password=x ").endswith("=[redacted] ")


@pytest.mark.parametrize(
    "text",
    [
        "Command '['psql', '--password', 'Winter/25!']' failed",
        "ran `psql --password Winter/25! db`",
        "postgresql://ada:Winter/25!@db/x",
        "ada:Winter/25!@tcp(db:3306)/x",
        "jdbc:oracle:thin:ada/Winter/25!@db",
        "https://example.org/q?pw=Winter/25!",
    ],
)
def test_a_password_in_a_command_or_a_drivers_address_is_redacted(text):
    assert redact(text) == text.replace("Winter/25!", "[redacted]")


def test_a_short_password_from_the_environment_is_redacted_in_errors(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "Summer24!")
    assert redact("curl -u ada:Summer24! failed") == "curl -u ada:[redacted] failed"


def test_a_secret_that_a_table_cut_short_is_redacted(monkeypatch):
    monkeypatch.setenv("API_TOKEN", RANDOM)
    assert redact_output(f"0  {RANDOM[:25]}...") == "0  [redacted]..."

import time

import pytest

from nb_durable.errors import DurableError
from nb_durable.inside.writes import declare
from nb_durable.providers import ServiceError, github, linear

WRITES = [
    (github.open_issue, ("me/repo", "Drift", 'A "text" with {braces}'), {"labels": "bug"}),
    (github.comment, ("me/repo", 1, "Seen"), {}),
    (github.open_pull_request, ("me/repo", "Fix"), {"head": "fix", "base": "main"}),
    (github.add_labels, ("me/repo", 1, ["bug"]), {}),
    (github.set_state, ("me/repo", 1, "closed"), {"reason": "not_planned"}),
    (linear.open_issue, ("eng", 'A "text" with {braces}'), {"fields": {"priority": 1}}),
    (linear.comment, ("ENG-1", "Seen"), {}),
]
ISSUE = WRITES[0]


@pytest.fixture(autouse=True)
def slept(monkeypatch, services):
    services.add(services.issues, age=9000)
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    token = declare._present.set(("the-key", time.time() - 100))
    yield slept
    declare._present.reset(token)


def send(write, args, kwargs):
    return write.nb_durable_write.function(*args, **kwargs)


def look_up(write, args, kwargs):
    return write.nb_durable_write.lookup("the-key", *args, **kwargs)


@pytest.mark.parametrize("write", WRITES)
def test_a_lookup_gives_none_before_the_write_and_its_receipt_after(write):
    assert look_up(*write) is None
    receipt = send(*write)
    assert receipt and look_up(*write) == receipt


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_failed_on_the_way_back_is_not_sent_again(services, write):
    services.fail("POST /repos|PATCH|mutation", 502, "<html>Bad gateway</html>", acts=True)
    with pytest.raises(ServiceError, match="502"):
        send(*write)
    assert sum(line.startswith(("POST /repos", "PATCH")) or "mutation" in line for line in services.requests) == 1
    assert look_up(*write)


@pytest.mark.parametrize("write", WRITES[:3])
def test_a_write_is_found_pages_deep_though_closed_and_under_a_slow_clock(services, write):
    def others():
        for _ in range(150):
            services.add(services.issues, head="other")
            services.add(services.comments)

    services.skew = -3000
    others()
    receipt = send(*write)
    services.issues[-1]["state"] = "closed"
    others()
    assert look_up(*write) == receipt
    services.fail("page=2", 500, times=9)
    with pytest.raises(ServiceError, match="500"):
        look_up(*write)


def test_a_lookup_stops_at_the_time_of_the_intent_and_ignores_a_quotation(services):
    for _ in range(300):
        services.add(services.issues, age=5000)
    services.add(services.issues, body="> " + declare.marker().strip())
    assert look_up(*ISSUE) is None
    assert not any("page=2" in line or "/search" in line for line in services.requests)


def test_a_miss_waits_for_a_request_that_may_be_in_flight(slept):
    declare._present.set(("the-key", time.time()))
    assert look_up(*ISSUE) is None
    assert 0 < max(slept) <= github.IN_FLIGHT


@pytest.mark.parametrize(
    ("write", "reply"),
    [
        (ISSUE, (200, '[{"id": 1')),
        (ISSUE, (200, {"message": "odd"})),
        (ISSUE, (404, {"message": "Not Found"})),
        (ISSUE, (200, "[]", {"Link": '</elsewhere>; rel="next"'})),
        (WRITES[5], (200, {"data": {"issues": {"nodes": []}}, "errors": [{"message": "timed out"}]})),
    ],
)
def test_an_unreadable_page_cannot_confirm(services, write, reply):
    services.fail("issues", *reply, times=9)
    with pytest.raises(ServiceError):
        look_up(*write)


def test_a_page_that_fails_once_is_read_again(services):
    receipt = send(*ISSUE)
    services.fail("GET.*issues", 503)
    assert look_up(*ISSUE) == receipt


def test_an_archived_linear_issue_is_found(services):
    receipt = send(*WRITES[5])
    services.linear[0]["archived"] = True
    assert look_up(*WRITES[5]) == receipt


def test_a_rate_limit_is_waited_out(services, slept):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 300}
    services.fail("POST", 403, {"message": "You have exceeded a secondary rate limit"})
    services.fail("POST", 429, headers={"Retry-After": 7})
    services.fail("POST", 403, headers=spent)
    assert send(*ISSUE)["number"] == 2
    spent = {"x-ratelimit-requests-remaining": 0, "x-ratelimit-requests-reset": int(time.time() + 500) * 1000}
    services.fail("POST", 400, {"errors": [{"message": "", "extensions": {"code": "RATELIMITED"}}]}, spent)
    send(*WRITES[6])
    assert slept == pytest.approx([60, 7, 300, 500], rel=0.2)
    services.fail("POST", 429, headers={"Retry-After": 3000})
    with pytest.raises(ServiceError, match="another 3000 s"):
        send(*ISSUE)


def test_a_refusal_names_its_cause(services, monkeypatch):
    with pytest.raises(ServiceError, match=r"422: Validation Failed.*title"):
        github.open_issue("me/repo", "")
    with pytest.raises(ServiceError, match="401: Bad credentials"):
        github.open_issue("me/repo", "Drift", token="expired")
    with pytest.raises(ServiceError, match="no team with the key 'OPS'"):
        linear.open_issue("OPS", "Drift")
    with pytest.raises(DurableError, match="owner/name"):
        github.open_issue("me/repo/issues?", "Drift")
    services.fail("POST", 301, headers={"Location": services.url + "/repos/me/repo/issues"})
    with pytest.raises(ServiceError, match="has moved"):
        github.open_issue("me/repo", "Drift")
    monkeypatch.delenv("GITHUB_TOKEN")
    with pytest.raises(DurableError, match="Set GITHUB_TOKEN"):
        github.open_issue("me/repo", "Drift")
    assert len(services.issues) == 1


def test_a_write_is_known_by_its_text_or_its_key_and_never_its_token():
    identify = github.open_issue.nb_durable_write.key
    assert identify("me/repo", "a", token="1") == identify("me/repo", title="a", body="") != identify("me/repo", "b")
    assert identify("me/repo", "a", key=1) == identify("me/repo", "b", key=1)
    with pytest.raises(TypeError, match="'label'"):
        identify("me/repo", "a", label="bug")

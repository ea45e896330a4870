NOTEBOOK = """
from nb_durable.providers import github, linear
---
%%step report
issue = github.open_issue("me/repo", "Drift", "It moved.")
linear.comment.defer("ENG-1", f"See {issue['number']}")
github.set_state.defer("me/repo", issue["number"], "closed")
---
print(issue["number"])
"""


def test_writes_whose_replies_were_lost_arrive_once_across_kernels(lab, services):
    services.fail("POST /repos", 502, acts=True)
    services.fail("mutation", 502, acts=True)
    assert "GitHub answered 502" in lab.run(NOTEBOOK)[-1].error

    services.fail("GET /repos/me/repo/issues", 404, {"message": "Not Found"})
    assert "NBD-0015" in lab.run(NOTEBOOK)[-1].error

    assert "Linear answered 502" in lab.run(NOTEBOOK, GITHUB_TOKEN="gh-rotated1b8e")[-1].error
    assert lab.run(NOTEBOOK)[-1].stdout == "1\n"
    assert ([issue["state"] for issue in services.issues], len(services.linear)) == (["closed"], 1)
    assert sum("mutation" in line for line in services.requests) == 1

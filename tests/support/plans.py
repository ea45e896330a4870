"""Reads the plan that a kernel shows."""

import re


def lines(shown):
    """The last plan among these outputs, as {name: "mark reason"}."""
    text = [output for output in shown.ours if output["metadata"]["nb_durable"]["event"] == "plan"][-1]
    found = re.findall(r"^ +\d+ (\S) (.+?)  +(?:~?[\d.]+ \w+  )?(.*)$", text["data"]["text/plain"], re.M)
    return {name: f"{mark} {reason}" for mark, name, reason in found}


def plan(kernel):
    return lines(kernel.execute("%durable plan"))

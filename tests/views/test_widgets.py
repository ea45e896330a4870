"""Widgets come back live, as the user left them, and no callback fires."""

import queue

import pytest
from support.lab import LOAD, cell_id, split

VIEW = "application/vnd.jupyter.widget-view+json"


class FrontEnd:
    """Keeps the widgets' models, as a browser does."""

    def __init__(self, kernel):
        self.kernel, self.models, self.views, self.printed = kernel, {}, [], ""
        self.lines = {}  # nb_durable's own, by display id

    def run_all(self, cells):
        for index, cell in enumerate(cells):
            self._await(self.kernel.send(cell, cell_id(cells, index)))

    def move(self, description, **state):
        """With no state, click it."""
        (key,) = [key for key, model in self.shown().items() if model.get("description") == description]
        self.models[key] |= state
        data = {"method": "update", "state": state} if state else {"method": "custom", "content": {"event": "click"}}
        content = {"comm_id": key, "data": data}
        self.kernel.client.shell_channel.send(request := self.kernel.client.session.msg("comm_msg", content))
        self._await(request["header"]["msg_id"])

    @property
    def said(self):
        return "\n".join(self.lines.values())

    def shown(self):
        found, waiting = {}, list(self.views)
        for key in waiting:
            found[key] = self.models[key]
            waiting += [child.removeprefix("IPY_MODEL_") for child in found[key].get("children", ())]
        return found

    def of(self, model_name):
        return [model for model in self.shown().values() if model["_model_name"] == model_name]

    def _await(self, request):
        while True:
            try:
                message = self.kernel.client.get_iopub_msg(timeout=60)
            except queue.Empty:
                pytest.fail("the kernel did not answer")
            kind, content = message["msg_type"], message["content"]
            assert kind != "error", content["evalue"]
            if "nb_durable" in content.get("metadata", ()):
                self.lines[content["transient"].get("display_id") or object()] = content["data"].get("text/plain", "")
            if kind in ("comm_open", "comm_msg") and "state" in content["data"]:
                self.models.setdefault(content["comm_id"], {}).update(content["data"]["state"])
            elif kind == "stream":
                self.printed += content["text"]
            elif VIEW in content.get("data", ()) and "nb_durable" not in content["metadata"]:
                self.views.append(content["data"][VIEW]["model_id"])
            elif "nb_durable failed" in str(content):
                pytest.fail(str(content))
            elif content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == request:
                return


def after_a_restart(lab, text, act=lambda front: None, **env):
    """`act` comes before the last cell."""
    cells = [LOAD, *split(text)]
    lab.save(cells)
    with lab.kernel(**env) as kernel:
        (first := FrontEnd(kernel)).run_all(cells[:-1])
        act(first)
        assert not kernel.execute(cells[-1], cell_id(cells, len(cells) - 1)).error
    (second := FrontEnd(lab.kernel(**env))).run_all(cells)
    return second


INTERACT = """
from ipywidgets import interactive
---
%%step choose
def square(x=3, unit=["m", "km"]):
    witness.ran(f"callback {x}")
    return x * x
display(box := interactive(square, x=(0, 10), unit=["m", "km"]))
box.update()
---
%%step slow
import time
witness.ran("slow"); time.sleep(PAUSE)
print("got", box.children[0].value, box.children[1].value, box.result, box.kwargs["x"])
"""


@pytest.mark.parametrize("mode", ["step", "plain", "auto"])
def test_a_moved_slider_comes_back_where_it_was_and_the_step_below_replays(lab, mode):
    text = INTERACT.replace("PAUSE", "1.05" if mode == "auto" else "0")
    text = text if mode == "step" else text.replace("%%step choose\n", "")
    text = text.replace("%%step slow\n", "") if mode == "auto" else text

    def act(front):
        front.move("x", value=8)
        front.move("unit", index=1)

    front = after_a_restart(lab, text, act, NB_DURABLE_AUTO=int(mode == "auto"))
    assert front.of("IntSliderModel")[0]["value"] == 8 and front.of("DropdownModel")[0]["index"] == 1
    assert "got 8 km 64 8" in front.printed
    assert (lab.counts()["slow"], lab.counts()["callback 8"]) == (1, 2)
    front.move("x", value=5)
    assert lab.counts()["callback 5"] == 1


def test_a_replay_fires_no_callback_and_links_still_hold(lab):
    text = """
%%step controls
import ipywidgets as w
left, right = w.IntSlider(description="left"), w.IntSlider(description="right")
link = w.link((left, "value"), (right, "value"))
left.observe(lambda change: witness.ran("callback"), "value")
left.value = 2
w.HBox([left, right])
---
print(left.value, right.value)"""
    front = after_a_restart(lab, text, lambda front: front.move("left", value=7))
    assert front.printed == "7 7\n" and lab.counts() == {"callback": 2}
    front.move("left", value=9)
    assert [model["value"] for model in front.of("IntSliderModel")] == [9, 9]


def test_a_widget_that_no_variable_holds_is_live_too(lab):
    text = "%%step\nimport ipywidgets\ns = ipywidgets.IntSlider()\ndisplay(s)\ns.value = 7\ndel s"
    text += "\nwitness.ran('a')\n---\npass"
    assert after_a_restart(lab, text).of("IntSliderModel")[0]["value"] == 7
    assert lab.counts() == {"a": 1}


def test_a_finished_bar_looks_finished(lab):
    text = "import gc\nfrom tqdm.auto import tqdm\n---\n%%step count\nfor _ in tqdm(range(3)): witness.ran('a')"
    front = after_a_restart(lab, text + "\ngc.collect();\n---\npass")
    (bar,) = front.of("FloatProgressModel")
    assert (bar["value"], bar["max"], bar["bar_style"], lab.counts()["a"]) == (3, 3, "success", 3)


def test_an_output_widget_is_given_what_it_had_captured(lab):
    text = "%%step log\nimport ipywidgets\ndisplay(out := ipywidgets.Output())\nwith out: print('inside')"
    front = after_a_restart(lab, text + "\nwitness.ran('a')\n---\nwith out: print('later')")
    assert len(front.of("OutputModel")) == 1 and front.printed == "inside\nlater\n" and lab.counts() == {"a": 1}


def test_executing_a_cell_again_resets_its_widgets_and_a_password_is_never_kept(lab):
    text = "import ipywidgets as w\ndisplay(w.IntSlider(description='n'), w.Password(description='p'))"
    cells = [LOAD, "%%step a\npass", text]
    lab.save(cells)
    for expected in (0, 4, 0):
        with lab.kernel() as kernel:
            (front := FrontEnd(kernel)).run_all(cells)
            assert (front.of("IntSliderModel")[0]["value"], front.of("PasswordModel")[0]["value"]) == (expected, "")
            front.move("n", value=4)
            front.move("p", value="hunter2")
            if expected:
                front.run_all(cells)


SLIDER = "display(s := w.IntSlider(3, description='x'))\n"
CALLBACKS = {
    "a global": "n = 3\n" + SLIDER + "def moved(change):\n    global n\n    n = change.new\ns.observe(moved, 'value')",
    "an aliased dict": "cfg = {'fit': {}}\nfit = cfg['fit']\n---\n# Pick\n@w.interact(x=(0, 10))\n"
    "def choose(x=3): cfg['fit']['n'] = x\n---\nn = fit",
    "a later cell": SLIDER + "---\nn = {'n': 3}\n---\ns.observe(lambda change: n.update(n=s.value), 'value')",
    "an object": "class App:\n    def __init__(self):\n        self.n, self.s = 3, w.IntSlider(3, description='x')\n"
    "        self.s.observe(self.moved, 'value')\n    def moved(self, change): self.n = change.new\n"
    "    def __repr__(self): return str(self.n)\nn = App()\nn.s",
    "a label in a step": "%%step ui\n" + SLIDER + "n = w.Label('3')\nw.dlink((s, 'value'), (n, 'value'), str);",
    "a reset below": "n = 3\n" + SLIDER + "s.observe(lambda c: globals().update(n=c.new), 'value')\n---\nn = 3",
}


@pytest.mark.parametrize("kind", [*CALLBACKS, "auto"])
def test_what_a_callback_did_to_variables_is_restored(lab, kind):
    slow = "time.sleep(1.05)" if kind == "auto" else "%%step slow"
    text = f"import ipywidgets as w, time\n---\n%%step join\npass\n---\n{CALLBACKS.get(kind, CALLBACKS['a global'])}"
    text += f"\n---\n{slow}\nwitness.ran('slow')\nprint('got', n)"

    def act(front):
        front.move("x", value=5)
        front.move("x", value=8)

    front = after_a_restart(lab, text, act, NB_DURABLE_AUTO=int(kind == "auto"))
    assert "8" in front.printed and lab.counts() == {"slow": 1}, front.said
    assert "not restored" not in front.said and "not saved" not in front.said, front.said


def test_clicks_and_dependent_options_are_restored_with_no_callback(lab):
    text = """%%step join
import ipywidgets as w
---
picked, towns = [], {"fr": ["Paris"], "de": ["Bonn", "Kiel"]}
land, town = w.Dropdown(options=["fr", "de"], description="land"), w.Dropdown(options=towns["fr"], description="town")
land.observe(lambda change: setattr(town, "options", towns[change.new]), "value")
(add := w.Button(description="add")).on_click(lambda _: (witness.ran("click"), picked.append(town.value)))
w.HBox([land, town, add])
---
print(picked, town.value)"""

    def act(front):
        front.move("add")
        front.move("land", index=1)
        front.kernel.execute("pass", "between")
        front.move("town", index=1)
        front.move("add")

    front = after_a_restart(lab, text, act)
    assert (front.printed, lab.counts()) == ("['Paris', 'Kiel'] Kiel\n", {"click": 2}), front.said


@pytest.mark.parametrize("value", ["(i for i in [change.new])", "open('data.txt').read() + 'x' * 2**24", "base"])
def test_what_a_callback_did_and_cannot_be_restored_is_named(lab, value):
    (lab.work / "data.txt").write_text("data")
    text = f"%%step join\nimport ipywidgets as w\n---\nn, base = 3, witness.count('#restarted')\n{SLIDER}"
    text += f"def moved(change):\n    global n\n    n = {value}\ns.observe(moved, 'value')\n---\nprint(n)"
    front = after_a_restart(lab, text, lambda front: front.move("x", value=8))
    assert front.printed == "3\n" and "did to `n` is not restored" in front.said

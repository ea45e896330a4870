"""Widgets come back live, as the user left them, and no callback fires."""

import queue

import pytest
from support.lab import LOAD, cell_id, split

VIEW = "application/vnd.jupyter.widget-view+json"


class FrontEnd:
    """Keeps the widgets' models, as a browser does."""

    def __init__(self, kernel):
        self.kernel, self.models, self.views, self.printed = kernel, {}, [], ""

    def run_all(self, cells):
        for index, cell in enumerate(cells):
            self._await(self.kernel.send(cell, cell_id(cells, index)))

    def move(self, description, **state):
        (key,) = [key for key, model in self.shown().items() if model.get("description") == description]
        self.models[key] |= state
        content = {"comm_id": key, "data": {"method": "update", "state": state, "buffer_paths": []}}
        self.kernel.client.shell_channel.send(request := self.kernel.client.session.msg("comm_msg", content))
        self._await(request["header"]["msg_id"])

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

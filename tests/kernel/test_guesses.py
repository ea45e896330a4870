"""What a kernel cannot know for certain: the names in strings, and the order of a set in another process."""

from support.lab import LOAD

FROM_A_SET = """
words = list({f"word{n}" for n in range(50)})
---
%%step index
index = {word: n for n, word in enumerate(words)}
"""


def test_a_loop_variable_that_a_failure_left_is_no_input_although_a_template_names_it(lab):
    body = "%%step label\nfor text in 'ab':\n    last = template.format(text=text)\n    "
    cells = [LOAD, "template = 'Review: {text}'", body + "witness.ran('item')"]
    with lab.kernel() as kernel:
        kernel.run_all(cells[:2])
        assert kernel.execute(body + "1 / 0", "label").error
        assert not kernel.execute(cells[2], "label").error
    with lab.kernel() as kernel:
        assert "replayed" in kernel.run_all(cells)[-1].said


def test_a_list_made_from_a_set_is_named_as_the_likely_cause_of_a_rerun(lab):
    lab.run(FROM_A_SET)
    assert "if `words` comes from a set" in lab.run(FROM_A_SET)[-1].said


def test_an_edited_list_is_not_blamed_on_a_set(lab):
    lab.run(FROM_A_SET)
    said = lab.run(FROM_A_SET.replace("50", "51"))[-1].said
    assert "`words` changed" in said and "from a set" not in said


def test_a_restored_set_says_that_its_order_differs_only_under_another_seed(lab):
    notebook = "%%step words\nwords = {'a', 'b', 'c'}\n---\nlist(words)"
    lab.run(notebook, PYTHONHASHSEED=1)
    assert "order" not in lab.run(notebook, PYTHONHASHSEED=1)[1].said
    assert "the set `words` has another order" in lab.run(notebook, PYTHONHASHSEED=2)[1].said


def test_a_traceback_from_a_with_block_shows_only_the_line_that_failed(lab):
    shown = lab.run("%%step fail\nwith open(__import__('os').devnull):\n    x = 1\n    1 / 0")[-1]
    assert shown.traceback.count("->") == 1 and "-> 4" in shown.traceback


def test_a_restored_set_within_a_value_says_that_its_order_differs(lab):
    notebook = "%%step words\nwords = {'en': [{'a', 'b', 'c'}]}\n---\nlist(words)"
    lab.run(notebook, PYTHONHASHSEED=1)
    assert "a set in `words` has another order" in lab.run(notebook, PYTHONHASHSEED=2)[1].said

"""What a replay shows in place of a widget."""


def test_a_bar_that_was_collected_is_shown_as_it_ended(lab):
    notebook = "import gc\nfrom tqdm.auto import tqdm\n---\n%%step count\nfor _ in tqdm(range(3)): pass\ngc.collect();"
    lab.run(notebook)
    replayed = lab.run(notebook)[-1]
    assert "replayed from" in replayed.said
    assert "100% 3/3 [00:00<" in replayed.summary()

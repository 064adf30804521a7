import control_results


def test_page_matches_the_stored_runs():
    """If this fails, run `python benchmarks/control_results.py`."""
    text = control_results.PAGE.read_text("utf-8")
    assert len(control_results.BLOCK.findall(text)) == len(control_results.ENVS) + 1
    assert control_results.regenerate_tables(text) == text

"""The warning that a gate is off asks for all the rows that it needs, and so many rows do give one."""

from tests.table_models import write_reviews


def test_the_number_of_rows_that_the_warning_asks_for_gives_a_gate(cli, review_model):
    def wrap(rows):
        data = write_reviews(review_model.with_name(f"{rows}.csv"), rows, 3)
        source = review_model.with_name("their.onnx")
        return cli("wrap", source, "--tokenizer", review_model.parent, "--data", data, "--out", f"{rows}.onnx").stderr

    assert "gate is off: it needs 150 calibration rows" in wrap(30)
    assert "gate is off" not in wrap(150)

import numpy as np
import pytest
import tokenizers

from calwrap.inputs.kinds import build_feeder
from calwrap.inputs.text import TEXT
from calwrap.schema.port import Port
from calwrap.schema.reading import TOKENIZER_KEY


def make_feeder():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "word": 1}, "pad"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding()
    ports = [Port(name, np.dtype(np.int64), [None, None]) for name in ("input_ids", "attention_mask")]
    return build_feeder("text", ports, {TOKENIZER_KEY: tokenizer.to_str()})


def count_rows_in_batches(feeder, most_rows):
    feeds = feeder.make_feeds({TEXT: np.array(["word " * 16] * 512, object)}, np.arange(512))
    return [len(batch.rows) for batch in feeder.split_batches(feeds, most_rows, on_cpu=True)]


@pytest.mark.parametrize(("kept", "rows"), [(0.0, 64), (0.36, 64), (0.5, 128), (0.86, 256), (1.0, 256)])
def test_a_cascades_batches_grow_with_the_share_that_its_first_model_keeps(kept, rows):
    assert count_rows_in_batches(make_feeder().size_for_cascade(kept), most_rows=512) == [rows] * (512 // rows)


def test_a_cascade_keeps_to_the_batch_size_that_was_asked_for():
    assert count_rows_in_batches(make_feeder().size_for_cascade(0.9), most_rows=32) == [32] * 16


def test_a_text_is_truncated_by_its_tokens_or_by_its_letters():
    texts = np.array(["word " * 16, "word " * 17, "w" * 1601, ""], object)
    assert make_feeder().make_feeds({TEXT: texts}, np.arange(4))["truncated"].tolist() == [False, True, True, False]

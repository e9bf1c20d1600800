"""The part of a file that turns logits and taps into an answer: a row of stages, with a file for each."""

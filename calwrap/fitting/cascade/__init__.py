"""`--first`: a first model, the rows that it keeps, and what that gains.

A cascade is fitted and evaluated flat: each backbone is run and cached apart, and one head reads both and picks with a
`Where`. So its decision is certified by the same code as any other. `graph/cascade.py` then moves all that only the
large model needs into an `If` as the file is written, and moves it back as the file is read.

The default encoder is a vision transformer, which reads an image as 16×16 patches. The first model is the same network
on 8×8, 7×7 or 6×6 patches, which are images of 112, 98 or 84 pixels, with a last layer of its own. The two share their
weights, so the file is hardly larger than a plain one. The training photos teach that layer and choose the cut, a fold
at a time, so every validation row can still certify a promise.

The first model also hands over any row that looks unfamiliar to it, and any row that is too unsure to be answered. Each
model is then calibrated on the rows that it really answers.
"""

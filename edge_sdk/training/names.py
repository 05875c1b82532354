"""The names that a plan's graphs give their inputs and outputs: the contract between export and a device.

    train.onnx     batch, weights, optimiser state, anchors, RATE, NOISE  ->  loss, and NEXT + each input that changes
    evaluate.onnx  batch, weights  ->  mean loss, its weight in a mean over batches, correct, count
    infer.onnx     batch without targets, weights  ->  the model's output
    noise.onnx     batch  ->  how many random int16 values NOISE needs; only in plans that draw any

A graph leaves out the inputs that it does not use.
"""

BATCH = "batch/"
WEIGHT = "weight/"
STATE = "state/"
ANCHOR = "anchor/"
NEXT = "next/"
RATE = "rate"
NOISE = "noise"

NOISE_GRAPH = "noise.onnx"

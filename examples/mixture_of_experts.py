"""A mixture-of-experts layer: mpiexec -n 3 python examples/mixture_of_experts.py [--gpu]

Each rank holds one expert and some tokens. On every step a gate picks each token's two best
experts, the tokens are dispatched to them, and their answers come back to be combined. The counts
are new on every step and never leave the stream, so the whole layer replays as one graph.
"""

import sys

import numpy as np

import mpistream as ms

TOKENS, WIDTH, STEPS = 64, 16, 5

if "--gpu" in sys.argv:
    import cupy as xp

    ms.select_gpu()
    queue = ms.Queue(xp.cuda.Stream())
else:
    xp, queue = np, ms.Queue()
comm = ms.Comm()
top_k = min(2, comm.size)
random = np.random.default_rng(0)  # a real code holds only its own expert and tokens
all_experts = random.normal(size=(comm.size, WIDTH, WIDTH)) / np.sqrt(WIDTH)
all_tokens = random.normal(size=(comm.size, TOKENS, WIDTH))
gate = random.normal(size=(WIDTH, comm.size)) / np.sqrt(WIDTH)
popularity = -0.8 * np.log(1 + np.arange(comm.size))  # Zipf's law

tokens, expert, own_gate, bias = map(
    xp.array, (all_tokens[comm.rank], all_experts[comm.rank], gate, popularity)
)
chosen, places = xp.zeros((2, top_k, TOKENS), np.int64)
weights = xp.zeros((top_k, TOKENS))
sent, received, sent_back = xp.zeros((3, comm.size), np.int32)
# The buffers give the capacity. At worst, every token of every rank picks this rank's expert.
outgoing, returned = xp.zeros((2, TOKENS * top_k, WIDTH))
arrived, answers = xp.zeros((2, TOKENS * comm.size, WIDTH))


def product(rows, matrix):  # CuPy cannot capture cuBLAS in a graph
    return (rows[:, :, None] * matrix).sum(axis=1)


def route():
    """Chooses the experts, counts their tokens, and packs the tokens in rank order."""
    ranks, scores = xp.arange(comm.size), xp.exp(product(tokens, own_gate) + bias)
    for k in range(top_k):
        chosen[k], weights[k] = scores.argmax(axis=1), scores.max(axis=1)
        scores *= ranks != chosen[k, :, None]
    weights[...] /= weights.sum(axis=0)
    sent[...] = (chosen.reshape(-1, 1) == ranks).sum(axis=0)
    keys = chosen * chosen.size + xp.arange(chosen.size).reshape(chosen.shape)
    places[...] = (keys.reshape(-1) < keys[..., None]).sum(axis=-1)
    outgoing[places] = tokens


def apply_expert():  # A kernel of your own would stop after received.sum() rows.
    answers[...] = xp.tanh(product(arrived, expert))


def mix():
    tokens[...] += (weights[..., None] * returned[places]).sum(axis=0)


for kernel in (route, apply_expert, mix):  # Loading a GPU's kernel must not come behind a wait.
    kernel()

dispatch = comm.alltoallv_init(outgoing, arrived, send_counts=sent, recv_counts=received)
combine = comm.alltoallv_init(answers, returned, send_counts=received, recv_counts=sent_back)
ms.match(dispatch, combine)
with queue.record() as layer:
    queue.enqueue_kernel(route)
    queue.enqueue(dispatch)
    queue.enqueue_kernel(apply_expert)
    queue.enqueue(combine)
    queue.enqueue_kernel(mix)
queue.enqueue_graph(layer, times=STEPS)
queue.synchronize()

serial = all_tokens[comm.rank]
for _ in range(STEPS):
    scores = np.exp(serial @ gate + popularity)
    best = np.argsort(-scores)[:, :top_k]
    shares = np.take_along_axis(scores, best, axis=1)
    outputs = np.tanh(np.einsum("tv,tkvw->tkw", serial, all_experts[best]))
    serial += np.einsum("tk,tkw->tw", shares / shares.sum(axis=1, keepdims=True), outputs)
np.testing.assert_allclose(tokens.tolist(), serial, atol=1e-9)
if comm.rank == 0:
    print(f"{STEPS} steps with {comm.size} experts equal the serial result")

"""Attention, in its standard form and in those of ONNX Runtime."""

from .case import MICROSOFT, Case, sweep

BATCH, HEADS, HEAD_SIZE = 2, 2, 4
WIDTH = HEADS * HEAD_SIZE


def small(c: Case, shape: list[int]) -> str:
    return c.input(shape, low=-1, high=1)


@sweep("Attention", 15)
def attention(c: Case, op: str) -> list[str]:
    c.since(op)
    # ONNX Runtime ignores `is_causal` for a single query, even if several keys are new.
    queries, keys, past, key_heads = c.between(2, 3), 3, c.pick([0, 2]), c.pick([1, HEADS])
    attributes = c.maybe(is_causal=1, scale=0.75, softcap=c.pick([0.0, 2.0]))
    shapes = [[BATCH, HEADS, queries, HEAD_SIZE]] + [[BATCH, key_heads, keys, HEAD_SIZE]] * 2
    if c.chance():
        shapes = [[BATCH, length, heads * size] for _, heads, length, size in shapes]
        attributes |= {"q_num_heads": HEADS, "kv_num_heads": key_heads}
    visible = c.values([queries, past + keys], "bool")
    visible[:, 0] = True
    mask = c.pick([lambda: "", lambda: c.feed(visible), lambda: small(c, [BATCH, 1, queries, past + keys])])()
    cache = [small(c, [BATCH, key_heads, past, HEAD_SIZE]) for _ in range(2)] if past else []
    return c.many(op, 3 if past else 1, *(small(c, shape) for shape in shapes), mask, *cache, **attributes)


@sweep("RotaryEmbedding", 6)
@sweep("RotaryEmbedding", 6, MICROSOFT)
def rotary_embedding(c: Case, op: str) -> str:
    c.since("RotaryEmbedding")
    x = c.input(c.pick([[BATCH, 3, WIDTH], [BATCH, HEADS, 3, HEAD_SIZE]]))
    pairs = c.between(1, 2)
    tables = [c.weights([8, pairs]), c.weights([8, pairs])]
    attributes = c.maybe(interleaved=1) | {"num_heads": HEADS, "rotary_embedding_dim": 2 * pairs}
    if op.startswith(MICROSOFT):
        return c.node(op, x, c.input(c.pick([[1], [BATCH, 3]]), "int64", low=0), *tables, **attributes)
    return c.node(op, x, *tables, c.input([BATCH, 3], "int64", low=0), **attributes)


def padding_mask(c: Case, keys: int) -> str:
    if c.chance(0.3):
        return ""
    if c.chance():
        return c.input([BATCH], "int32", low=1, high=keys)
    kept = c.values([BATCH, keys], "int32", 0, 1)
    kept[:, 0] = 1
    return c.feed(kept)


@sweep("Attention", 9, MICROSOFT)
def projected_attention(c: Case, op: str) -> list[str]:
    past = c.pick([0, 2])
    operands = [small(c, [BATCH, 3, 5]), c.weights([5, 3 * WIDTH]), c.weights([3 * WIDTH]), padding_mask(c, past + 3)]
    operands += [small(c, [2, BATCH, HEADS, past, HEAD_SIZE])] if past else ["", small(c, [1, HEADS, 3, 3])]
    return c.many(op, 2 if past else 1, *operands, num_heads=HEADS, **c.maybe(unidirectional=1, scale=0.75))


@sweep("MultiHeadAttention", 9, MICROSOFT)
def multi_head_attention(c: Case, op: str) -> list[str]:
    past = c.pick([0, 2])
    operands = [small(c, [BATCH, 3, WIDTH]) for _ in range(3)]
    operands += [c.weights([3 * WIDTH]) if c.chance() else "", padding_mask(c, past + 3), ""]
    operands += [small(c, [BATCH, HEADS, past, HEAD_SIZE]) for _ in range(2)] if past else []
    return c.many(op, 3 if past else 1, *operands, num_heads=HEADS, **c.maybe(unidirectional=1))


@sweep("GroupQueryAttention", 15, MICROSOFT)
def group_query_attention(c: Case, op: str) -> list[str]:
    head_size = 16
    batch, new, past = c.pick([(BATCH, 3, 0), (BATCH, 1, 3), (1, 2, 2)])
    widths = [4 * head_size, 2 * head_size, 2 * head_size]
    operands = [small(c, [batch, new, width]) for width in widths]
    if c.chance(0.3):
        operands = [c.node("Concat", *operands, axis=2), "", ""]
    operands += [small(c, [batch, 2, past, head_size]) if past else "" for _ in range(2)]
    operands += [c.parameter([past + new - 1] * batch, "int32", 0.7), c.parameter(past + new, "int32", 0.5)]
    attributes = c.maybe(softcap=c.pick([0.0, 2.0]), local_window_size=c.pick([-1, 2]))
    if c.chance():
        operands += [c.weights([6, head_size // 2]) for _ in range(2)]
        attributes |= {"do_rotary": 1} | c.maybe(rotary_interleaved=1)
    return c.many(op, 3, *operands, num_heads=4, kv_num_heads=2, **attributes)


@sweep("SkipLayerNormalization SkipSimplifiedLayerNormalization", 3, MICROSOFT)
def skip_normalization(c: Case, op: str) -> list[str]:
    vectors = [c.weights([WIDTH]) for _ in range(c.between(1, 2 if "Simplified" in op else 3))]
    results = c.many(op, 4, c.input([BATCH, 3, WIDTH]), c.input([BATCH, 3, WIDTH]), *vectors, **c.maybe(epsilon=0.25))
    return [results[0], results[3]]


@sweep("EmbedLayerNormalization", 3, MICROSOFT)
def embed_normalization(c: Case, op: str) -> list[str]:
    ids = c.input([BATCH, 3], "int32", low=0)
    segments = c.input([BATCH, 3], "int32", low=0, high=1) if c.chance() else ""
    tables = [c.weights([5, WIDTH]), c.weights([6, WIDTH]), c.weights([2, WIDTH]) if segments else ""]
    mask = c.parameter([[1, 1, 0], [1, 0, 0]], "int32", 1) if c.chance() else ""
    return c.many(op, 2, ids, segments, *tables, c.weights([WIDTH]), c.weights([WIDTH]), mask)

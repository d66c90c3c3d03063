/* The matrix product: checks its operands, and broadcasts their batch axes together. */
#include "frontend/builtins/builtins.h"
#include "ir/passes.h"

static bool is_byte(Elem elem)
{
    return elem_bits(elem) == 8 && elem != ELEM_BOOL;
}

/* Returns the accumulator's type. */
static Elem check_elems(Elaborator *e, const BuiltinCall *call, Elem a, Elem b)
{
    for (int i = 0; i < 2; i++)
        if ((i ? b : a) == ELEM_E8M0)
            reject(e, call->args[i].at,
                   "`mma` takes e8m0 only as `a_scale` or `b_scale`; widen it, as with `as bf16`");
    bool bytes = is_byte(a) && is_byte(b) && elem_is_float(a) == elem_is_float(b);
    if (bytes || (a == b && elem_is_float(a)))
        return elem_info[a].wide;
    const char *left = elem_info[a].name, *right = elem_info[b].name;
    if (!elem_is_float(a) && !elem_is_float(b))
        reject(e, call->node,
               "`mma` multiplies floats or 8-bit integers, not %s by %s; cast both, "
               "`as f32` or `as i8`",
               left, right);
    /* Suggest the cast that keeps the tensor cores: away from f32, and up from a byte. */
    bool cast_left =
        !elem_is_float(a) || (elem_is_float(b) && !is_byte(b) && (a == ELEM_F32 || is_byte(a)));
    reject(e, call->node,
           "the operands of `mma` must have one type, but are %s and %s; cast the "
           "%s one `as %s`",
           left, right, cast_left ? "left" : "right", cast_left ? right : left);
}

static Shape matrix_shape(Elaborator *e, const Item *operand)
{
    Shape shape = type_of(e, operand).shape;
    if (shape.rank < 2)
        reject(e, operand->at,
               "`mma` needs matrices, of rank 2 or more, but this is %s; add an "
               "axis with `x[none, :]` or `x[:, none]`",
               describe_item(e, operand));
    return shape;
}

/* Broadcasts `shape`'s leading axes into `batch`, which is aligned at the back. */
static void add_batch(Elaborator *e, const BuiltinCall *call, Shape shape, int64_t *batch, int rank)
{
    for (int i = 0; i < shape.rank - 2; i++) {
        int64_t *extent = &batch[rank - shape.rank + i];
        if (*extent != shape.dims[i] && *extent != 1 && shape.dims[i] != 1)
            reject(e, call->node,
                   "the batch axes of `mma` do not broadcast: the shapes are %s and %s",
                   shape_text(e, type_of(e, &call->args[0]).shape), shape_text(e, shape));
        *extent = MAX(*extent, shape.dims[i]);
    }
}

static Shape batched(Elaborator *e, const BuiltinCall *call, int64_t *extents, int rank, int rows,
                     int columns)
{
    extents[rank - 2] = rows;
    extents[rank - 1] = columns;
    return make_shape(e, call->node, extents, rank);
}

Item builtin_mma(Elaborator *e, const BuiltinCall *call)
{
    const Item *a = &call->args[0], *b = &call->args[1], *acc = &call->args[2];
    Shape left = matrix_shape(e, a), right = matrix_shape(e, b);
    Elem left_elem = type_of(e, a).elem, right_elem = type_of(e, b).elem;
    Elem widened[] = {multiplied_as(left_elem, right_elem), multiplied_as(right_elem, left_elem)};
    Elem elem = check_elems(e, call, widened[0], widened[1]);
    const Item *scales = &call->args[4];
    bool is_scaled = is_present(&scales[0]) || is_present(&scales[1]);
    if (is_scaled && elem_size(elem) > 4)
        reject(e, call->node, "an `mma` with scales gives f32, so it does not take %s operands",
               elem_info[elem].name);
    elem = is_scaled ? ELEM_F32 : elem;
    left_elem = is_scaled && left_elem == ELEM_E2M1 ? left_elem : widened[0];
    right_elem = is_scaled && right_elem == ELEM_E2M1 ? right_elem : widened[1];
    int m = left.dims[left.rank - 2], k = left.dims[left.rank - 1], n = right.dims[right.rank - 1];
    if (right.dims[right.rank - 2] != k)
        reject(e, call->node,
               "`mma` cannot multiply %s by %s: the left tile has %d columns but the right has %d "
               "rows",
               shape_text(e, left), shape_text(e, right), k, right.dims[right.rank - 2]);

    bool adds = is_present(acc);
    const Item *tiles[] = {a, b, acc, &scales[0], &scales[1]};
    int rank = 0;
    for (int i = 0; i < COUNT_OF(tiles); i++)
        rank = is_present(tiles[i]) ? MAX(rank, type_of(e, tiles[i]).shape.rank) : rank;
    int64_t extents[MAX_RANK] = {1, 1, 1, 1, 1, 1};
    for (int i = 0; i < COUNT_OF(tiles); i++)
        if (is_present(tiles[i]))
            add_batch(e, call, type_of(e, tiles[i]).shape, extents, rank);
    Value *args[COUNT_OF(tiles)];
    args[0] = to_type(e, a, (Type){left_elem, batched(e, call, extents, rank, m, k)});
    args[1] = to_type(e, b, (Type){right_elem, batched(e, call, extents, rank, k, n)});
    Type type = {elem, batched(e, call, extents, rank, m, n)};
    if (adds)
        check_accumulator(e, acc, type);
    args[2] = adds ? to_assigned(e, acc, type, "acc").value : ir_splat(&e->b, type, 0);
    bool fast = expect_flag(e, &call->args[3]);
    if (is_scaled)
        give_scales(e, call, scales, args);
    Op *op = ir_op(&e->b, OP_MMA, args, is_scaled ? 5 : 3, &type, 1);
    op->fast = fast;
    return tile_item(op->results[0]);
}

/* The scales of a matrix product. Each has a value for every group along K, and for every row of
 * `a` or column of `b`, or for every so many. */
#include "frontend/builtins/builtins.h"
#include "ir/passes.h"

enum { LEAST_GROUP = 16 };

static const char *const names[] = {"a_scale", "b_scale"};

/* A scalar counts as a matrix of one element. */
static Shape check_scale(Elaborator *e, const Item *scale, int which, Shape operand)
{
    Type type = type_of(e, scale);
    Shape shape = type.shape.rank ? type.shape : (Shape){2, {1, 1}};
    const char *name = names[which], *lines = which ? "columns" : "rows";
    if (scale->kind == ITEM_TILE &&
        (elem_info[type.elem].wide != ELEM_F32 || elem_is_packed(type.elem)))
        reject(e, scale->at, "`%s` must be a float of 8 to 32 bits, but is %s; convert it `as f32`",
               name, describe_item(e, scale));
    if (shape.rank < 2)
        reject(e, scale->at, "`%s` must have the shape %s, but is %s; add an axis with %s", name,
               which ? "[groups, columns]" : "[rows, groups]", describe_item(e, scale),
               which ? "`x[none, :]`" : "`x[:, none]`");
    int depth = operand.dims[operand.rank - 1 - which], groups = shape.dims[shape.rank - 1 - which];
    int length = operand.dims[operand.rank - 2 + which], count = shape.dims[shape.rank - 2 + which];
    if (depth % groups)
        reject(
            e, scale->at,
            "`%s` has the shape %s, but its %d groups do not divide the %d elements along K of %s",
            name, shape_text(e, shape), groups, depth, shape_text(e, operand));
    if (groups > 1 && depth / groups % LEAST_GROUP)
        reject(e, scale->at,
               "`%s` has the shape %s, which gives %s a group size of %d; that must be a multiple "
               "of %d%s",
               name, shape_text(e, shape), shape_text(e, operand), depth / groups, LEAST_GROUP,
               groups == length ? ". Is it transposed?" : "");
    if (length % count)
        reject(e, scale->at, "`%s` has the shape %s, but its %d %s do not divide the %d of %s",
               name, shape_text(e, shape), count, lines, length, shape_text(e, operand));
    return shape;
}

void give_scales(Elaborator *e, const BuiltinCall *call, const Item scales[2], Value *args[5])
{
    int rank = args[2]->type.shape.rank, groups[2];
    if (rank == MAX_RANK)
        reject(e, call->node, "an `mma` with scales takes tiles of rank %d at most", MAX_RANK - 1);
    for (int which = 0; which < 2; which++) {
        const Item *scale = &scales[which];
        Shape operand = args[which]->type.shape, shape = operand;
        Shape own = is_present(scale) ? check_scale(e, scale, which, operand) : (Shape){2, {1, 1}};
        for (int back = 1; back <= 2; back++)
            shape.dims[rank - back] = own.dims[own.rank - back];
        groups[which] = shape.dims[rank - 1 - which];
        const Item *typed = is_present(scale) ? scale : &scales[!which];
        Type type = {typed->kind == ITEM_TILE ? typed->value->type.elem : ELEM_F32, shape};
        args[3 + which] = is_present(scale) ? to_type(e, scale, type)
                                            : ir_splat(&e->b, type, elem_from_double(type.elem, 1));
    }
    int most = MAX(groups[0], groups[1]);
    if (most % MIN(groups[0], groups[1]))
        reject(e, call->node,
               "`a_scale` has %d groups along K and `b_scale` has %d; one must divide the other",
               groups[0], groups[1]);
    for (int which = 0; which < 2; which++)
        args[3 + which] = ir_repeat(&e->b, args[3 + which], rank - 1 - which, most / groups[which]);
}

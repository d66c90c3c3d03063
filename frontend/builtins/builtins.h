/* What is predeclared: types, constants and functions. builtins.def has a row for each. */
#ifndef FRONTEND_BUILTINS_BUILTINS_H
#define FRONTEND_BUILTINS_BUILTINS_H

#include "frontend/elaborate/elaborator.h"

enum { MAX_BUILTIN_PARAMS = 6 };

/* A call, with its arguments in the order of the row's parameters. */
typedef struct {
    const Node *node;
    const char *name;
    int code;                      /* from the row */
    Item args[MAX_BUILTIN_PARAMS]; /* ITEM_NOTHING where not given */
    const Item *rest; /* with VARIADIC: the other positional ones, valid until more is evaluated */
    int rest_count;
} BuiltinCall;

typedef Item BuiltinFunction(Elaborator *e, const BuiltinCall *call);

typedef enum {
    ANYWHERE = 0,
    IN_BODY = 1 << 0, /* needs a running block */
    VARIADIC = 1 << 1,
    NOT_CALLED = 1 << 2, /* a type or a constant */
} BuiltinFlag;

struct Builtin {
    const char *name;
    BuiltinFunction *run;
    int code;
    unsigned flags;
    int required, positional; /* how many parameters must be given, and may be without a name */
    const char *params[MAX_BUILTIN_PARAMS];
};

static inline bool given(const Item *argument)
{
    return argument->kind != ITEM_NOTHING;
}

/* Given, and not as `none`. */
static inline bool is_present(const Item *argument)
{
    return given(argument) && argument->kind != ITEM_NONE;
}

/* elaborate/call.c: evaluates them, and returns where they begin among the operands. */
int evaluate_arguments(Elaborator *e, const Node *call);

/* table.c */
Item builtin_value(Elaborator *e, const Node *name);
/* "sum(x, axis =, keepdims =, mask =)" */
const char *builtin_usage(Context *c, const Builtin *row);
/* Puts the arguments of `node` in the row's order. They are the operands from `base` up, and stay
 * there. */
void match_arguments(Elaborator *e, const Node *node, const Builtin *row, int base,
                     BuiltinCall *call);
/* From the front, or from the back if negative. If not given, that of a tile of rank 1. */
int expect_axis(Elaborator *e, const BuiltinCall *call, const Item *axis, int rank);
/* A list of static integers, or one alone; returns how many. */
int expect_extents(Elaborator *e, const Item *list, int64_t extents[MAX_RANK]);
Shape expect_shape(Elaborator *e, const Item *list);

/* sort.c: the tile, or only its first `count` along the axis if it is sorted and that saves work.
 */
Item start_of_tile(Elaborator *e, Item tile, int axis, int count);

/* ptx_text.c: `text` is a string or a list of them, and `values` are the results and the operands.
 */
const InlinePtx *read_ptx(Elaborator *e, const Item *text, Value *const *values, int result_count,
                          int operand_count);

/* scales.c: checks the two of an `mma`, and puts them after its first three operands. */
void give_scales(Elaborator *e, const BuiltinCall *call, const Item scales[2], Value *args[5]);

/* shape.c: these move both halves of the tile. */
Item reshaped(Elaborator *e, Item tile, Shape shape);
Item take_from_tile(Elaborator *e, const Item *source, Value *index, int axis);

BuiltinFunction builtin_abs, builtin_atan, builtin_count_bits, builtin_clamp, builtin_float_op,
    builtin_integer_op, builtin_isinf, builtin_isnan, builtin_extreme, builtin_rounding,
    builtin_tanh, builtin_where, builtin_bitcast;
BuiltinFunction builtin_load, builtin_store, builtin_in_bounds, builtin_atomic;
BuiltinFunction builtin_bid, builtin_num_blocks, builtin_num_sms, builtin_shape, builtin_len,
    builtin_typeof, builtin_widened, builtin_type_limit, builtin_next_pow2, builtin_static_assert,
    builtin_assert, builtin_print, builtin_range;
BuiltinFunction builtin_zeros, builtin_full, builtin_arange, builtin_reshape, builtin_transpose,
    builtin_permute, builtin_broadcast, builtin_cat, builtin_take;
BuiltinFunction builtin_reduction, builtin_mean, builtin_max_min, builtin_arg_extreme,
    builtin_cumulative, builtin_user_combine;
BuiltinFunction builtin_merge, builtin_sort, builtin_topk, builtin_histogram, builtin_ptx,
    builtin_mma;

#endif

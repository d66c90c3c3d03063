/* Makes a variant's signature: what its arguments must be, and its grid, as plain data. */
#include "frontend/variants/header.h"

#include <string.h>

typedef struct {
    Value *condition;
    const char *text, *why;
} Check;

typedef LIST(Check) Checks;

static void resolve_type(Elaborator *e, const ParamSyntax *syntax, Param *param)
{
    if (!find_slot(e, syntax->type->name) && !syntax->type->name->builtin &&
        !syntax->type->name->definition)
        reject_unknown_name(e, syntax->type, "type");
    Item type = evaluate(e, syntax->type);
    param->elem = expect_type(e, &type);
    if (param->elem == ELEM_TF32)
        reject(e, syntax->type,
               "tf32 is only for the operands of `mma`; declare an f32 "
               "parameter, and cast the tile `as tf32`");
}

/* Returns the default's value if it is not a constant. */
static Value *resolve_default(Elaborator *e, const ParamSyntax *syntax, Param *param)
{
    if (param->kind != PARAM_SCALAR || !syntax->fallback)
        return NULL;
    Item fallback = evaluate(e, syntax->fallback);
    if (!is_number(&fallback) || (fallback.kind == ITEM_TILE && fallback.value->type.shape.rank))
        reject_kind(e, &fallback, "a number as the default");
    Type scalar = {.elem = param->elem};
    Item tile =
        is_exact(&fallback) ? to_tile(e, &fallback, scalar) : to_stored(e, &fallback, scalar);
    return ir_constant(tile.value, &param->fallback) ? NULL : tile.value;
}

/* Defaults get the first terms, so any other leaf that there is by now is this one's. */
static void describe_default(Terms *terms, const Node *node, const Value *value, Param *param)
{
    param->formula = quote_node(terms->e, node);
    param->formula_term = add_term(terms, value);
    for (int i = 0; i < terms->terms.count; i++)
        if (terms->terms.items[i].code == OP_SCALAR || terms->terms.items[i].code == OP_NUM_SMS)
            reject(terms->e, node, "a default can use only static values and named extents");
}

/* Returns the `require` that can never hold, or NULL. */
static const Node *add_requirements(Elaborator *e, Checks *checks)
{
    static const Builtin row = {"require", .required = 1, .positional = 2,
                                .params = {"cond", "why"}};
    EACH_NODE(clause, e->kernel->clauses) {
        if (strcmp(clause->name->text, row.name) != 0)
            continue;
        BuiltinCall call;
        evaluate_clause(e, clause, &row, &call);
        Item condition = to_condition(e, &call.args[0]);
        const char *why = given(&call.args[1]) ? expect_string(e, &call.args[1]) : NULL;
        if (is_static_bool(&condition, false))
            return clause;
        if (condition.kind == ITEM_TILE)
            PUSH(e->c, *checks, (Check){condition.value, quote_node(e, condition.at), why});
    }
    return NULL;
}

static bool mentions_own_extent(const KernelSyntax *kernel, const Node *node)
{
    for (uint64_t rest = kernel->own_symbols; rest; rest &= rest - 1)
        if (mentions_name(node, kernel->symbols.items[__builtin_ctzll(rest)]->name))
            return true;
    return false;
}

/* `TS = next_pow2(s)` with TS fixed becomes `TS == next_pow2(s)`. It was worked out for a list's
 * longest member, so the others need only `>=`. */
static void add_pin(Elaborator *e, Checks *checks, const StaticSyntax *syntax, const Item *value)
{
    Item sides[] = {*value, evaluate(e, syntax->values)};
    sides[0].at = syntax->name;
    bool is_own = mentions_own_extent(e->kernel, syntax->values);
    Item equal =
        apply_operator(e, syntax->values, is_own ? OPERATOR_AT_LEAST : OPERATOR_EQUAL, sides);
    equal = to_condition(e, &equal);
    const char *text = format_string(e->c, "%s %s %s", syntax->name->name->text,
                                     is_own ? ">=" : "==", quote_node(e, syntax->values));
    PUSH(e->c, *checks, (Check){own_tile(e, &equal).value, text, NULL});
}

static void describe_extents(Terms *terms, Signature *signature, Value *(*values)[MAX_RANK])
{
    Elaborator *e = terms->e;
    uint64_t solvable = 0;
    for (int i = 0; i < signature->param_count; i++) {
        int axis = 0;
        EACH_NODE(node, e->kernel->params.items[i].extents) {
            Linear form;
            Bits size;
            if (ir_constant(values[i][axis], &size) && (int64_t)size < 0)
                reject(e, node, "an extent cannot be negative");
            if (!linear_form(e, values[i][axis], &form) || form.symbol < 0)
                form = (Linear){.symbol = -1};
            else
                solvable |= (uint64_t)1 << form.symbol;
            signature->params[i].extents[axis] =
                (Extent){add_term(terms, values[i][axis]), form.symbol, form.scale, form.offset,
                         quote_node(e, node)};
            axis++;
        }
    }
    for (int i = 0; i < signature->symbol_count; i++)
        if (!(solvable >> i & 1))
            reject(e, e->kernel->symbols.items[i],
                   "`%s` cannot be worked out from the arguments; some array must have it as an "
                   "extent, alone or in a linear form such as `2 * %s + 1`",
                   signature->symbols[i], signature->symbols[i]);
}

const Node *complete_signature(Elaborator *e, Signature *signature, const Item *statics,
                               const bool *pinned)
{
    const KernelSyntax *kernel = e->kernel;
    Context *c = e->c;
    Value *extents[MAX_PARAMS][MAX_RANK], *defaults[MAX_PARAMS];
    Checks checks = {0};
    for (int i = 0; i < signature->param_count; i++)
        resolve_type(e, &kernel->params.items[i], &signature->params[i]);
    declare_parameters(e, extents);
    const Node *impossible = add_requirements(e, &checks);
    if (impossible)
        return impossible;
    for (int i = 0; i < signature->param_count; i++)
        defaults[i] = resolve_default(e, &kernel->params.items[i], &signature->params[i]);
    for (int i = 0; i < signature->static_count; i++)
        if (pinned[i])
            add_pin(e, &checks, &kernel->statics.items[i], &statics[i]);
    evaluate_grid(e);

    Terms terms = {.e = e, .term_of = NEW_ARRAY(c, int, e->b.f->value_count)};
    for (int i = 0; i < signature->param_count; i++)
        if (defaults[i])
            describe_default(&terms, kernel->params.items[i].fallback, defaults[i],
                             &signature->params[i]);
    describe_extents(&terms, signature, extents);
    signature->requirement_count = checks.count;
    signature->requirements = NEW_ARRAY(c, Requirement, checks.count);
    for (int i = 0; i < checks.count; i++) {
        const Check *check = &checks.items[i];
        signature->requirements[i] =
            (Requirement){add_term(&terms, check->condition), check->text, check->why};
    }
    for (int axis = 0; axis < 3; axis++)
        signature->grid[axis] = add_term(&terms, e->b.f->grid[axis]);
    signature->terms = terms.terms.items;
    signature->term_count = terms.terms.count;
    describe_own_extents(e, signature);
    return NULL;
}

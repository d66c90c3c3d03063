/* Views that are made from other views: permuted, stepped, reshaped or chosen. Each of the first
 * three is like an array of its own, whose elements are those of its base; access.c follows a
 * position down to the real one. A chosen view stays on top, and whatever is done to it is done to
 * both of its sides. */
#include "frontend/elaborate/elaborator.h"

#include <string.h>

enum { MAX_VIEW_DEPTH = 32, MAX_FACTORS = 4 * MAX_RANK };

static void stack_on(Elaborator *e, const Node *at, View *view, const View *base)
{
    view->params |= base->params;
    view->depth = MAX(view->depth, base->depth + 1);
    if (view->depth > MAX_VIEW_DEPTH)
        reject(e, at, "a view can be reshaped, permuted, stepped or chosen at most %d times",
               MAX_VIEW_DEPTH);
}

static View *derive(Elaborator *e, const Node *at, ViewKind kind, const View *base,
                    const Item *extents, int rank)
{
    if (base->kind == VIEW_LIST)
        reject(e, at, "a list of arrays cannot be rearranged; pick a member first");
    if (base->gather_axis >= 0)
        reject(e, at, "a view made with an index tile cannot be rearranged; load it first");
    View *view = whole_array(e, base->param, extents, rank);
    view->kind = kind;
    view->bases[0] = base;
    stack_on(e, at, view, base);
    return view;
}

/* ---- Choosing ---- */

bool views_are_alike(const View *a, const View *b)
{
    if (a->kind != VIEW_ARRAY || b->kind != VIEW_ARRAY || a->param != b->param ||
        a->gather_axis != b->gather_axis || !shape_equal(a->gathered, b->gathered))
        return false;
    for (int i = 0; i < a->rank; i++) {
        const ViewAxis *x = &a->axes[i], *y = &b->axes[i];
        const Value *x_index = x->parts[VIEW_INDEX], *y_index = y->parts[VIEW_INDEX];
        if (x->dropped != y->dropped || (!x->dropped && x->size != y->size) ||
            !x_index != !y_index || (x_index && !type_equal(x_index->type, y_index->type)))
            return false;
    }
    return true;
}

bool views_agree(const Elaborator *e, const View *a, const View *b)
{
    Item extents[2 * MAX_RANK];
    const Param *params = e->signature->params;
    return a->kind != VIEW_LIST && b->kind != VIEW_LIST &&
           params[a->param].elem == params[b->param].elem &&
           view_extents(a, extents) == view_extents(b, extents);
}

static Value *pick(Elaborator *e, Value *condition, Value *then, Value *otherwise)
{
    if (then == otherwise)
        return then;
    return ir_ternary(&e->b, OP_SELECT, ir_broadcast(&e->b, condition, then->type.shape), then,
                      otherwise);
}

const View *choose_view(Elaborator *e, const Node *at, Value *condition, const View *then,
                        const View *otherwise)
{
    Bits truth;
    if (then == otherwise || ir_constant(condition, &truth))
        return then == otherwise || truth ? then : otherwise;
    if (views_are_alike(then, otherwise)) {
        View *view = copy_view(e, then);
        for (int i = 0; i < view->rank; i++) {
            ViewAxis *axis = &view->axes[i];
            axis->windowed |= otherwise->axes[i].windowed;
            for (int part = 0; part < VIEW_PARTS; part++)
                axis->parts[part] =
                    pick(e, condition, axis->parts[part], otherwise->axes[i].parts[part]);
        }
        return view;
    }
    Item extents[2 * MAX_RANK], others[2 * MAX_RANK];
    int rank = view_extents(then, extents);
    view_extents(otherwise, others);
    for (int i = 0; i < rank; i++)
        if (!is_exact(&extents[i]) || !is_exact(&others[i]) ||
            extents[i].integer != others[i].integer)
            extents[i] = tile_item(
                pick(e, condition, to_position(e, &extents[i]), to_position(e, &others[i])));
    View *view = whole_array(e, then->param, extents, rank);
    view->kind = VIEW_CHOSEN;
    view->condition = condition;
    stack_on(e, at, view, view->bases[0] = then);
    stack_on(e, at, view, view->bases[1] = otherwise);
    return view;
}

void expect_same_kind_of_view(Elaborator *e, const Item *model, const Item *item)
{
    if (item->kind != ITEM_VIEW)
        reject_kind(e, item, "a view, as the other choice is");
    if (views_agree(e, model->view, item->view))
        return;
    if (model->view->kind == VIEW_LIST || item->view->kind == VIEW_LIST)
        reject(e, item->at, "a whole list of arrays cannot be chosen; choose between members");
    Item extents[2 * MAX_RANK];
    const Param *params = e->signature->params;
    reject(e, item->at,
           "views to choose between must have one element type and one rank, but this has %s and "
           "rank %d, and the other %s and rank %d",
           elem_info[params[item->view->param].elem].name, view_extents(item->view, extents),
           elem_info[params[model->view->param].elem].name, view_extents(model->view, extents));
}

/* ---- Permuting and stepping ---- */

const View *permute_view(Elaborator *e, const Node *at, const View *base, const int *order)
{
    if (base->kind == VIEW_CHOSEN) {
        const View *then = permute_view(e, at, base->bases[0], order);
        return choose_view(e, at, base->condition, then,
                           permute_view(e, at, base->bases[1], order));
    }
    Item old[2 * MAX_RANK], extents[MAX_RANK];
    int rank = view_extents(base, old);
    for (int i = 0; i < rank; i++)
        extents[i] = old[order[i]];
    View *view = derive(e, at, VIEW_PERMUTED, base, extents, rank);
    for (int i = 0; i < rank; i++)
        view->axes[i].source = order[i];
    return view;
}

const View *step_view(Elaborator *e, const Node *at, const View *base, int axis, Value *origin,
                      Value *step, Item count)
{
    Item extents[2 * MAX_RANK];
    int rank = view_extents(base, extents);
    extents[axis] = count;
    View *view = derive(e, at, VIEW_STEPPED, base, extents, rank);
    view->axes[axis].parts[VIEW_ORIGIN] = origin;
    view->axes[axis].parts[VIEW_STEP] = step;
    return view;
}

/* ---- Reshaping ---- */

/* A product of extents, taken apart so that equal ones can be told and common factors cancelled. */
typedef struct {
    int64_t number; /* wraps */
    int count;
    Value *factors[MAX_FACTORS];
} Product;

static void multiply(Product *product, Value *extent, int levels)
{
    Bits bits;
    const Op *op = defined_by(extent, OP_MUL);
    if (ir_constant(extent, &bits)) {
        product->number = (int64_t)((Bits)product->number * bits);
    } else if (op && levels) {
        multiply(product, op->args[0], levels - 1);
        multiply(product, op->args[1], levels - 1);
    } else {
        product->factors[product->count++] = extent;
    }
}

/* Of the extents from `first` up to `end`, but for one that is NULL. */
static Product product_of(Value *const *extents, int first, int end)
{
    Product product = {.number = 1};
    for (int i = first; i < end; i++)
        if (extents[i])
            multiply(&product, extents[i], 2);
    return product;
}

static void cancel(Product *a, Product *b)
{
    for (int i = a->count - 1; i >= 0; i--)
        for (int j = 0; j < b->count; j++)
            if (a->factors[i] == b->factors[j]) {
                a->factors[i] = a->factors[--a->count];
                b->factors[j] = b->factors[--b->count];
                break;
            }
    if (b->number > 0 && a->number % b->number == 0) {
        a->number /= b->number;
        b->number = 1;
    }
}

static bool are_equal(Product a, Product b)
{
    cancel(&a, &b);
    return !a.count && !b.count && a.number == b.number;
}

static Value *value_of(Elaborator *e, Product product)
{
    Value *value = ir_i64(&e->b, product.number);
    for (int i = 0; i < product.count; i++)
        value = ir_binary(&e->b, OP_MUL, product.factors[i], value);
    return value;
}

typedef struct {
    int rank;
    Value *extents[MAX_RANK];
} Extents;

/* What cannot be settled now is asserted, unless the view is not the one chosen. */
static void check_sizes(Elaborator *e, const Node *at, const Extents *from, const Extents *to,
                        Value *unchosen)
{
    Builder *b = &e->b;
    Product old = product_of(from->extents, 0, from->rank);
    Product new = product_of(to->extents, 0, to->rank);
    if (are_equal(old, new))
        return;
    if (!old.count && !new.count && !unchosen)
        reject(e, at, "cannot reshape a view of %lld elements to one of %lld",
               (long long)old.number, (long long)new.number);
    Value *fits = ir_binary(b, OP_EQ, value_of(e, old), value_of(e, new));
    for (int i = 0; i < to->rank; i++)
        fits = ir_binary(b, OP_AND, fits, ir_binary(b, OP_LE, ir_i64(b, 0), to->extents[i]));
    fits = unchosen ? ir_binary(b, OP_OR, fits, unchosen) : fits;
    if (e->in_body)
        ir_op(b, OP_ASSERT, &fits, 1, NULL, 0)->text =
            "`reshape` needs a shape with as many elements as the view has";
}

/* Whether the first `i` new axes hold just what the first `j` old ones do. */
static bool can_cut(const Extents *from, const Extents *to, int j, int i)
{
    return are_equal(product_of(from->extents, 0, j), product_of(to->extents, 0, i)) ||
           are_equal(product_of(from->extents, j, from->rank),
                     product_of(to->extents, i, to->rank));
}

const View *reshape_view(Elaborator *e, const Node *at, const View *base, const Item *shape,
                         int rank, Value *unchosen)
{
    if (base->kind == VIEW_CHOSEN) {
        const View *sides[2];
        for (int side = 0; side < 2; side++) {
            Value *other = side ? base->condition : ir_unary(&e->b, OP_NOT, base->condition);
            other = unchosen ? ir_binary(&e->b, OP_OR, other, unchosen) : other;
            sides[side] = reshape_view(e, at, base->bases[side], shape, rank, other);
        }
        return choose_view(e, at, base->condition, sides[0], sides[1]);
    }
    Item extents[2 * MAX_RANK];
    Extents from = {.rank = MIN(view_extents(base, extents), MAX_RANK)}, to = {.rank = rank};
    for (int i = 0; i < from.rank; i++)
        from.extents[i] = to_position(e, &extents[i]);
    int inferred = -1;
    for (int i = 0; i < rank; i++) {
        int64_t size = 0;
        extents[i] = shape[i];
        if (static_integer(&shape[i], &size) && size == -1 && inferred < 0)
            inferred = i;
        else if (size < 0)
            reject(e, shape[i].at, "an extent cannot be negative, but for one -1");
        else
            to.extents[i] = to_position(e, &shape[i]);
    }
    if (inferred >= 0) {
        Product all = product_of(from.extents, 0, from.rank),
                rest = product_of(to.extents, 0, rank);
        cancel(&all, &rest);
        Value *whole = value_of(e, all);
        to.extents[inferred] = ir_binary(&e->b, OP_FLOORDIV, whole, value_of(e, rest));
        extents[inferred] = settle(tile_item(to.extents[inferred]));
    }
    check_sizes(e, at, &from, &to, unchosen);

    /* Each run of new axes with one `source` stands for the old axes from that to the next. */
    View *view = derive(e, at, VIEW_RESHAPED, base, extents, rank);
    for (int i = 1, source = 0; i < rank; i++) {
        int j = source + 1;
        while (j < from.rank && !can_cut(&from, &to, j, i))
            j++;
        view->axes[i].source = source = j < from.rank ? j : source;
    }
    return view;
}

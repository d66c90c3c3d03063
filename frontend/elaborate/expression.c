/* Evaluates expressions, left to right. */
#include "frontend/elaborate/elaborator.h"

#include <string.h>

enum { MAX_LIST_DEPTH = 8 };

int evaluate_each(Elaborator *e, const Node *first)
{
    int base = e->operands.count;
    EACH_NODE(node, first) {
        Item item = evaluate(e, node->kind == NODE_KEYWORD ? node->left : node);
        PUSH(e->c, e->operands, item);
    }
    return base;
}

Item make_list(Elaborator *e, const Node *at, const Item *items, int count)
{
    Item list = {.kind = ITEM_LIST, .at = at, .items = items, .count = count};
    for (int i = 0; i < count; i++) {
        list.run_time |= !is_static(&items[i]);
        if (items[i].kind == ITEM_LIST)
            list.depth = (uint8_t)MAX(list.depth, items[i].depth + 1);
    }
    if (list.depth == MAX_LIST_DEPTH)
        reject(e, at, "lists nested too deep: the limit is %d levels", MAX_LIST_DEPTH);
    return list;
}

Item pop_list(Elaborator *e, const Node *at, int base)
{
    int count = e->operands.count - base;
    Item *items = NEW_ARRAY(e->c, Item, count);
    if (count)
        memcpy(items, e->operands.items + base, (size_t)count * sizeof(Item));
    e->operands.count = base;
    return make_list(e, at, items, count);
}

static Item evaluate_list(Elaborator *e, const Node *node)
{
    return pop_list(e, node, evaluate_each(e, node->items));
}

static Item evaluate_unary(Elaborator *e, const Node *node)
{
    Item operand = evaluate(e, node->left);
    return apply_operator(e, node, node->op, &operand);
}

/* In `bias != none and load(bias[0]) > 0`, the right side means nothing without the array. */
static bool skips_right(const Node *node, const Item *left)
{
    const Node *test = node->left;
    return (node->op == OPERATOR_AND || node->op == OPERATOR_OR) &&
           is_static_bool(left, node->op == OPERATOR_OR) && test->kind == NODE_BINARY &&
           test->right->kind == NODE_NONE;
}

/* A chain leans left and may be long, so its spine waits on a list instead of the stack. */
static Item evaluate_binary(Elaborator *e, const Node *node)
{
    int base = e->pending.count;
    do {
        PUSH(e->c, e->pending, node);
        node = node->left;
    } while (node->kind == NODE_BINARY && !node->parenthesized);
    Item operands[2];
    operands[0] = evaluate(e, node);
    Operator skipping = OPERATOR_NONE;
    while (e->pending.count > base) {
        node = e->pending.items[--e->pending.count];
        spend(e, node, 1);
        if (node->op == skipping || skips_right(node, &operands[0])) {
            skipping = node->op;
            continue;
        }
        operands[1] = evaluate(e, node->right);
        operands[0] = apply_operator(e, node, node->op, operands);
        operands[0].at = node;
    }
    return operands[0];
}

static Item evaluate_cast(Elaborator *e, const Node *node)
{
    Item number = evaluate(e, node->left);
    Item type = evaluate(e, node->right);
    e->b.loc = node->loc;
    return cast_item(e, &number, expect_type(e, &type));
}

/* One of `count` views, the first of which has the index `first`. */
static const View *pick_view(Elaborator *e, const Node *node, const Item *views, int first,
                             int count, Value *index)
{
    if (count == 1)
        return views[first].view;
    int half = count / 2;
    const View *earlier = pick_view(e, node, views, first, half, index);
    const View *later = pick_view(e, node, views, first + half, count - half, index);
    return choose_view(e, node, ir_with(&e->b, OP_LT, index, (Bits)first + half), earlier, later);
}

static Item subscript_views(Elaborator *e, const Node *node, const Item *list, const Item *item)
{
    Builder *b = &e->b;
    for (int i = 1; i < list->count; i++)
        expect_same_kind_of_view(e, &list->items[0], &list->items[i]);
    b->loc = node->loc;
    Value *index = to_position(e, item);
    Value *fits = ir_with(b, OP_LT, ir_convert(b, index, ELEM_U64), (Bits)list->count);
    if (e->in_body)
        ir_op(b, OP_ASSERT, &fits, 1, NULL, 0)->text = "this index is outside the list";
    return view_item(pick_view(e, node, list->items, 0, list->count, index));
}

static Item subscript_list(Elaborator *e, const Node *node, const Item *list)
{
    if (node->items->next || node->items->kind == NODE_SLICE || node->items->kind == NODE_WINDOW)
        reject(e, node->items, "a list takes one static index");
    Item item = evaluate(e, node->items);
    if (item.kind == ITEM_TILE && list->count && list->items[0].kind == ITEM_VIEW)
        return subscript_views(e, node, list, &item);
    int64_t index = expect_integer(e, &item);
    if (index < -list->count || index >= list->count)
        reject(e, node->items, "this index is outside a list of %d", list->count);
    return list->items[index < 0 ? index + list->count : index];
}

int evaluate_subscripts(Elaborator *e, const Node *node)
{
    int base = e->operands.count;
    EACH_NODE(index, node->items) {
        const Node *parts[SUBSCRIPT_PARTS] = {index};
        if (index->kind == NODE_SLICE || index->kind == NODE_WINDOW) {
            parts[0] = index->left;
            parts[1] = index->right;
            parts[2] = index->step;
        }
        spend(e, index, SUBSCRIPT_PARTS);
        for (int i = 0; i < SUBSCRIPT_PARTS; i++) {
            Item part = parts[i] ? evaluate(e, parts[i]) : (Item){0};
            PUSH(e->c, e->operands, part);
        }
    }
    return base;
}

static Item evaluate_index(Elaborator *e, const Node *node)
{
    Item base = evaluate(e, node->left);
    if (base.kind == ITEM_LIST)
        return subscript_list(e, node, &base);
    if (base.kind != ITEM_VIEW && !is_number(&base))
        reject_kind(e, &base, "an array, a view or a tile to subscript");
    descend(e, node);
    int first = evaluate_subscripts(e, node);
    e->depth--;
    e->b.loc = node->loc;
    const Item *parts = e->operands.items + first;
    Item result = base.kind == ITEM_VIEW ? view_item(subscript_view(e, node, base.view, parts))
                                         : subscript_tile(e, node, &base, parts);
    e->operands.count = first;
    return result;
}

static Item evaluate_value_call(Elaborator *e, const Node *node)
{
    Item result = evaluate_call(e, node);
    if (result.kind == ITEM_NOTHING)
        reject(e, node, "`%s` returns no value", node->name->text);
    return result;
}

static Item evaluate_literal(Elaborator *e, const Node *node)
{
    CHECK(e->c, node->kind <= NODE_NONE);
    switch (node->kind) {
    case NODE_INTEGER:
        return integer_item(node->integer);
    case NODE_FLOAT:
        return float_item(node->real);
    case NODE_BOOL:
        return bool_item(node->integer);
    case NODE_STRING:
        return (Item){.kind = ITEM_STRING, .string = node->string};
    default:
        return (Item){.kind = ITEM_NONE};
    }
}

Item evaluate(Elaborator *e, const Node *node)
{
    static Item (*const evaluators[NODE_FN + 1])(Elaborator *, const Node *) = {
        [NODE_NAME] = look_up,         [NODE_LIST] = evaluate_list,
        [NODE_UNARY] = evaluate_unary, [NODE_BINARY] = evaluate_binary,
        [NODE_CAST] = evaluate_cast,   [NODE_CALL] = evaluate_value_call,
        [NODE_INDEX] = evaluate_index,
    };
    descend(e, node);
    Item item = (evaluators[node->kind] ? evaluators[node->kind] : evaluate_literal)(e, node);
    item.at = node;
    show_watcher(e, node, item);
    e->depth--;
    return item;
}

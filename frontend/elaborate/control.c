/* `if`, loops and jumps. A `for` is an IR `for` unless its body can leave it early; then it, like a
 * `while`, is an IR `while` that goes round again only if the flags allow. */
#include "frontend/elaborate/elaborator.h"

static Item evaluate_condition(Elaborator *e, const Node *node)
{
    Item item = evaluate(e, node);
    e->b.loc = node->loc;
    return to_condition(e, &item);
}

static void run_branches(Elaborator *e, const Node *node, Value *condition)
{
    Op *op = ir_op(&e->b, OP_IF, &condition, 1, NULL, 0);
    Region branches[2];
    for (int side = 0; side < 2; side++) {
        branches[side] = open_region(e, node, op);
        run_block(e, side ? node->otherwise : node->body);
        close_region(e, &branches[side]);
    }
    join_branches(e, op, branches, e->top);
}

void run_if(Elaborator *e, const Node *node)
{
    Item condition = evaluate_condition(e, node->left);
    if (condition.kind == ITEM_CONSTANT)
        run_block(e, condition.bits ? node->body : node->otherwise);
    else
        run_branches(e, node, condition.value);
}

/* Nothing can hide a var, so a name that means one here means it throughout the body. */
static void carry_assigned(Elaborator *e, Op *loop, const Node *statements)
{
    EACH_NODE(node, statements) {
        spend(e, node, 1);
        if (node->kind == NODE_FOR || node->kind == NODE_WHILE || node->kind == NODE_IF)
            carry_assigned(e, loop, node->body);
        if (node->kind == NODE_IF)
            carry_assigned(e, loop, node->otherwise);
        EACH_NODE(target, node->kind == NODE_ASSIGN ? node->targets : NULL) {
            Slot *slot = find_slot(e, assigned_name(target)->name);
            spend(e, target, 1);
            if (!slot || slot->kind != SLOT_VAR || slot->region == e->region)
                continue;
            if (slot->item.kind == ITEM_VIEW)
                reject(e, target,
                       "a loop cannot change a view that outlives it; carry a position or a flag, "
                       "and make the view from that, as in `where(flag, a, b)`");
            carry_slot(e, loop, slot);
        }
    }
}

/* Runs a loop's body once, and returns whether it may go round again. */
static Item run_iteration(Elaborator *e, const Node *node, Op *op, Loop *loop, const Item *variable)
{
    Frame *frame = e->frame;
    Loop *outer = frame->loop;
    Slot *top = e->top;
    bool was_unrolling = frame->unrolling;
    frame->loop = loop;
    frame->unrolling = false;
    carry_assigned(e, op, node->body);
    if (variable)
        declare_slot(e, node, SLOT_LET, *variable);
    run_block(e, node->body);
    close_scope(e, top);
    frame->loop = outer;
    frame->unrolling = was_unrolling;

    Item looping = frame->flags[FLAG_LOOPING]->item;
    set_flag(e, FLAG_RUNNING, bool_item(true));
    set_flag(e, FLAG_LOOPING, bool_item(true));
    e->b.loc = node->loc;
    return looping;
}

/* Of the jumps in a loop, only `return` reaches past it. */
static void resume_after_loop(Elaborator *e)
{
    Item active = e->frame->flags[FLAG_ACTIVE]->item;
    if (is_static_bool(&active, true))
        return;
    set_flag(e, FLAG_RUNNING, active);
    set_flag(e, FLAG_LOOPING, active);
}

enum { START, STOP, STEP, RANGE_PARTS };

/* Whether `counter` is short of the stop; with `stepped`, by more than a step. Nothing wraps. */
static Value *has_more(Builder *b, Value *counter, Value *const *range, bool stepped)
{
    Value *zero = ir_i64(b, 0), *more = ir_const(b, ELEM_BOOL, false);
    for (int down = 0; down < 2; down++) {
        Value *from = down ? range[STOP] : counter, *to = down ? counter : range[STOP];
        Value *stride = down ? ir_unary(b, OP_NEG, range[STEP]) : range[STEP];
        Value *heading =
            down ? ir_binary(b, OP_LT, range[STEP], zero) : ir_binary(b, OP_LT, zero, range[STEP]);
        Value *room = stepped ? ir_binary(b, OP_LT, ir_convert(b, stride, ELEM_U64),
                                          ir_convert(b, ir_binary(b, OP_SUB, to, from), ELEM_U64))
                              : ir_binary(b, OP_LT, from, to);
        more = ir_binary(b, OP_OR, more, ir_binary(b, OP_AND, heading, room));
    }
    return more;
}

/* for (start, stop, step, initial...) becomes while (enter, start, initial...). The counter, which
 * was the block's first parameter, is now its first carried value. */
static void turn_into_while(Elaborator *e, Op *op, Value *const *range)
{
    Builder ahead = ir_builder_before(e->b.f, op);
    int count = op->arg_count;
    Value **args = op->args;
    op->code = OP_WHILE;
    op->args = NULL;
    op->arg_count = 0;
    ir_add_arg(e->b.f, op, has_more(&ahead, range[START], range, false));
    ir_add_arg(e->b.f, op, range[START]);
    for (int i = RANGE_PARTS; i < count; i++)
        ir_add_arg(e->b.f, op, args[i]);
    ir_add_result(e->b.f, op, range[START]->type);
}

static Item view_at(Elaborator *e, const Node *at, const View *view, Item position)
{
    Node index = {.kind = NODE_NAME, .loc = at->loc};
    Node subscript = {.kind = NODE_INDEX, .loc = at->loc, .items = &index};
    position.at = at;
    return view_item(subscript_view(e, &subscript, view, (Item[SUBSCRIPT_PARTS]){position}));
}

/* With a `view`, the loop's variable is view[counter]. */
static void run_range(Elaborator *e, const Node *node, const Item *parts, const View *view)
{
    Builder *b = &e->b;
    Value *range[RANGE_PARTS];
    for (int i = 0; i < RANGE_PARTS; i++)
        range[i] = to_position(e, &parts[i]);
    Op *op = ir_op(b, OP_FOR, range, RANGE_PARTS, NULL, 0);
    Region body = open_region(e, node, op);
    Value *counter = ir_add_param(b->f, body.block, range[START]->type);
    Item variable = tile_item(counter);
    if (view)
        variable = view_at(e, node->left, view, variable);
    Item looping = run_iteration(e, node, op, &(Loop){0}, &variable);

    Value *leading[2] = {0};
    if (!is_static_bool(&looping, true)) {
        turn_into_while(e, op, range);
        leading[0] =
            ir_binary(b, OP_AND, own_tile(e, &looping).value, has_more(b, counter, range, true));
        leading[1] = ir_binary(b, OP_ADD, counter, range[STEP]);
    }
    close_region(e, &body);
    join_loop(e, op, &body, leading, leading[0] ? 2 : 0);
    resume_after_loop(e);
}

typedef struct {
    const Node *node;
    Item variable;
} Unrolling;

static void run_unrolled_iteration(Elaborator *e, void *data)
{
    const Unrolling *unrolling = data;
    Slot *top = e->top;
    declare_slot(e, unrolling->node, SLOT_LET, unrolling->variable);
    run_block(e, unrolling->node->body);
    close_scope(e, top);
}

static void unroll(Elaborator *e, const Node *node, Item variable)
{
    Frame *frame = e->frame;
    bool was_unrolling = frame->unrolling;
    spend(e, node, 1);
    frame->unrolling = true;
    unless_jumped(e, node, run_unrolled_iteration, &(Unrolling){node, variable});
    frame->unrolling = was_unrolling;
}

static void run_static_range(Elaborator *e, const Node *node, const Item *parts)
{
    int64_t stop = expect_integer(e, &parts[STOP]), step = expect_integer(e, &parts[STEP]);
    Exact counter = expect_integer(e, &parts[START]), trips = step ? (stop - counter) / step : 0;
    spend(e, node->left, trips > MAX_OPERATIONS ? 8 * MAX_OPERATIONS : 1);
    for (; step > 0 ? counter < stop : step < 0 && counter > stop; counter += step)
        unroll(e, node, integer_item(counter));
}

static void run_over_view(Elaborator *e, const Node *node, const Item *view)
{
    Item extents[2 * MAX_RANK];
    if (view_extents(view->view, extents) == 0)
        reject(e, node->left, "a view of rank 0 has no axis to loop along");
    run_range(e, node, (Item[]){integer_item(0), extents[0], integer_item(1)}, view->view);
}

void run_for(Elaborator *e, const Node *node)
{
    Item over = evaluate(e, node->left);
    e->b.loc = node->loc;
    if (over.kind == ITEM_LIST)
        for (int i = 0; i < over.count; i++)
            unroll(e, node, over.items[i]);
    else if (over.kind == ITEM_VIEW)
        run_over_view(e, node, &over);
    else if (over.kind != ITEM_RANGE)
        reject_kind(e, &over, "`range(...)`, `static_range(...)`, a list or a view");
    else if (over.unrolled)
        run_static_range(e, node, over.items);
    else
        run_range(e, node, over.items, NULL);
}

/* The condition may have effects, so it is not evaluated after a jump. */
static Value *test_again(Elaborator *e, const Node *node, const Item *looping)
{
    if (is_static_bool(looping, false))
        return ir_const(&e->b, ELEM_BOOL, false);
    if (is_static_bool(looping, true) || node->left->kind == NODE_BOOL) {
        Item again = evaluate_condition(e, node->left);
        return ir_binary(&e->b, OP_AND, own_tile(e, looping).value, own_tile(e, &again).value);
    }
    Op *op = ir_op(&e->b, OP_IF, &looping->value, 1, &(Type){.elem = ELEM_BOOL}, 1);
    for (int side = 0; side < 2; side++) {
        Region region = open_region(e, node, op);
        Item again = side ? bool_item(false) : evaluate_condition(e, node->left);
        ir_yield(&e->b, &(Value *){own_tile(e, &again).value}, 1);
        close_region(e, &region);
    }
    return op->results[0];
}

void run_while(Elaborator *e, const Node *node)
{
    Item enter = evaluate_condition(e, node->left);
    if (is_static_bool(&enter, false))
        return;
    Op *op = ir_op(&e->b, OP_WHILE, &(Value *){own_tile(e, &enter).value}, 1, NULL, 0);
    Region body = open_region(e, node, op);
    Loop loop = {0};
    Item looping = run_iteration(e, node, op, &loop, NULL);
    Value *again = test_again(e, node, &looping);
    close_region(e, &body);
    join_loop(e, op, &body, &again, 1);
    bool only_returns = is_static_bool(&enter, true) && !loop.broken &&
                        !is_static_bool(&e->frame->flags[FLAG_ACTIVE]->item, true);
    if (only_returns)
        set_flag(e, FLAG_ACTIVE, bool_item(false));
    resume_after_loop(e);
}

/* In `if c { return x; } return 0;`, the literal takes the type of x. */
static Item like_model(Elaborator *e, Item item, const Item *model)
{
    if (is_exact(&item) && is_number(model) && !is_exact(model)) {
        Type type = type_of(e, model);
        if (type.shape.rank == 0 && can_assign(e, &item, type.elem))
            return to_tile(e, &item, type);
    }
    return item;
}

static void set_result(Elaborator *e, const Node *node)
{
    Frame *frame = e->frame;
    if (node->items && !frame->fn)
        reject(e, node->items, "a kernel returns no value; write results to an `out` array");
    if (frame->returned && !frame->returned->items != !node->items) {
        complain(e, node, "a `fn` must return a value on every run-time path, or on none");
        note_at(e->c, frame->returned->loc, "the other `return` is here");
        give_up(e);
    }
    frame->returned = node;
    if (!node->items)
        return;
    int base = evaluate_each(e, node->items), count = e->operands.count - base;
    const Item *model = &frame->model;
    bool modelled = count == 1 || (model->kind == ITEM_LIST && model->count == count);
    for (int i = 0; modelled && i < count; i++)
        e->operands.items[base + i] =
            like_model(e, e->operands.items[base + i], count == 1 ? model : &model->items[i]);
    frame->model = count == 1 ? e->operands.items[--e->operands.count] : pop_list(e, node, base);
    set_slot(e, frame->result, frame->model);
}

void run_jump(Elaborator *e, const Node *node)
{
    Frame *frame = e->frame;
    const char *word = node->kind == NODE_BREAK ? "break" : "continue";
    Flag last = node->kind == NODE_BREAK ? FLAG_LOOPING : FLAG_RUNNING;
    if (node->kind == NODE_RETURN) {
        set_result(e, node);
        last = FLAG_ACTIVE;
    } else if (frame->unrolling) {
        reject(e, node,
               "`%s` is not for `static_range` or a list, whose loop is unrolled; use `range`, or "
               "an `if`",
               word);
    } else if (!frame->loop) {
        reject(e, node, "`%s` is outside any loop", word);
    } else {
        frame->loop->broken |= node->kind == NODE_BREAK;
    }
    for (Flag flag = 0; flag <= last; flag++)
        set_flag(e, flag, bool_item(false));
}

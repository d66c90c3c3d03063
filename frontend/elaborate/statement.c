/* Blocks, declarations and assignments.
 *
 * The IR has no jumps. `return`, `break` and `continue` lower the frame's flags, and whatever may
 * follow one is guarded:
 *
 *     if c { return; } rest;        if not c { rest; }
 *
 * The first few guards nest, so that what they declare stays plain to the analyses. Later ones
 * follow each other, and hand their names on as results, so a block may have any number. */
#include "frontend/elaborate/elaborator.h"

enum { MAX_NESTED_GUARDS = 8 };

void set_flag(Elaborator *e, Flag flag, Item item)
{
    set_slot(e, e->frame->flags[flag], item);
}

/* Leaves one operand for each of the node's targets, and returns where they begin. */
static int evaluate_for_targets(Elaborator *e, const Node *node)
{
    int wanted = count_nodes(node->targets);
    int base = evaluate_each(e, node->items);
    spend(e, node, wanted);
    if (wanted > 1 && !node->items->next && e->operands.items[base].kind == ITEM_LIST) {
        Item list = e->operands.items[--e->operands.count];
        for (int i = 0; i < list.count; i++) {
            PUSH(e->c, e->operands, list.items[i]);
            e->operands.items[base + i].at = list.at;
        }
    }
    int count = e->operands.count - base;
    if (count != wanted)
        reject(e, node, "there %s %d name%s on the left, but %d value%s on the right",
               wanted == 1 ? "is" : "are", wanted, wanted == 1 ? "" : "s", count,
               count == 1 ? "" : "s");
    e->b.loc = node->loc;
    return base;
}

static void run_declaration(Elaborator *e, const Node *node)
{
    int base = evaluate_for_targets(e, node), index = base;
    bool unpacks = node->targets->next && !node->items->next;
    EACH_NODE(target, node->targets) {
        Item item = e->operands.items[index++];
        if (node->kind == NODE_CONST && !is_static(&item))
            reject(e, item.at, "a `const` must be known at compile time, but this is %s; use `let`",
                   describe_item(e, &item));
        if (node->kind == NODE_VAR && !is_number(&item) && item.kind != ITEM_VIEW)
            reject(e, item.at, "a `var` holds a tile or a view, but this is %s; name it with `let`",
                   describe_item(e, &item));
        if (node->kind == NODE_VAR && is_number(&item))
            declare_slot(e, target, SLOT_VAR, own_tile(e, &item))->start = unpacks ? NULL : item.at;
        else
            declare_slot(e, target, node->kind == NODE_VAR ? SLOT_VAR : SLOT_LET, item);
    }
    e->operands.count = base;
}

static Slot *find_var(Elaborator *e, const Node *target)
{
    Slot *slot = find_slot(e, target->name);
    const char *name = target->name->text;
    if (slot && slot->kind == SLOT_VAR)
        return slot;
    const Node *declaration = slot ? slot->declaration : target->name->definition;
    if (!declaration) {
        Speller speller = {.word = name};
        for (slot = e->top; slot->frame == e->frame && slot->below; slot = slot->below)
            if (slot->kind == SLOT_VAR)
                offer_spelling(&speller, slot->declaration->name->text);
        if (speller.best)
            reject(e, target, "unknown name `%s`; did you mean `%s`?", name, speller.best);
        reject(e, target, "unknown name `%s`; declare it with `let %s = ...;` or `var %s = ...;`",
               name, name, name);
    }
    complain(e, target, "cannot assign to `%s`, which is not a `var`%s", name,
             slot && slot->item.kind == ITEM_VIEW ? "; write to an array with `store`" : "");
    note_at(e->c, declaration->loc, "it is declared here");
    give_up(e);
}

/* A `var` or a part of one, whose subscripts are evaluated once and wait among the operands. */
typedef struct {
    const Node *node;
    Slot *slot;
    int base;
} Target;

static Target open_target(Elaborator *e, const Node *node)
{
    Slot *slot = find_var(e, assigned_name(node));
    if (node->kind == NODE_INDEX && slot->item.kind == ITEM_VIEW)
        reject(e, node, "a part of a view cannot be assigned; write to an array with `store`");
    int base = node->kind == NODE_INDEX ? evaluate_subscripts(e, node) : e->operands.count;
    return (Target){node, slot, base};
}

static void assign(Elaborator *e, Target target, Item item)
{
    const Item *old = &target.slot->item;
    if (old->kind == ITEM_VIEW) {
        expect_same_kind_of_view(e, old, &item);
    } else if (target.node->kind == NODE_INDEX) {
        e->b.loc = target.node->loc;
        item = assign_part(e, target.node, old, e->operands.items + target.base, &item);
    } else {
        check_room(e, target.slot, &item);
        item = to_assigned(e, &item, old->value->type, target.node->name->text);
    }
    set_slot(e, target.slot, item);
    e->operands.count = target.base;
}

static void run_update(Elaborator *e, const Node *node)
{
    Target target = open_target(e, node->targets);
    Item operands[2] = {target.slot->item};
    if (target.node->kind == NODE_INDEX)
        operands[0] = subscript_tile(e, target.node, operands, e->operands.items + target.base);
    operands[0].at = target.node;
    operands[1] = evaluate(e, node->items);
    operands[0] = apply_operator(e, node, node->op, operands);
    operands[0].at = node;
    assign(e, target, operands[0]);
}

static void run_assignment(Elaborator *e, const Node *node)
{
    if (node->op != OPERATOR_NONE) {
        run_update(e, node);
        return;
    }
    int base = evaluate_for_targets(e, node), index = base;
    EACH_NODE(target, node->targets) {
        Item item = e->operands.items[index++];
        assign(e, open_target(e, target), item);
    }
    e->operands.count = base;
}

static void run_call(Elaborator *e, const Node *node)
{
    evaluate_call(e, node);
}

static void run_statement(Elaborator *e, const Node *node)
{
    static void (*const runners[])(Elaborator *, const Node *) = {
        [NODE_CALL] = run_call,         [NODE_LET] = run_declaration,
        [NODE_VAR] = run_declaration,   [NODE_CONST] = run_declaration,
        [NODE_ASSIGN] = run_assignment, [NODE_FOR] = run_for,
        [NODE_WHILE] = run_while,       [NODE_IF] = run_if,
        [NODE_RETURN] = run_jump,       [NODE_BREAK] = run_jump,
        [NODE_CONTINUE] = run_jump,
    };
    const Node *outer = e->statement;
    e->statement = e->frame->fn ? outer : node;
    descend(e, node);
    e->b.loc = node->loc;
    runners[node->kind](e, node);
    e->statement = outer;
    e->depth--;
}

void unless_jumped(Elaborator *e, const Node *at, void (*body)(Elaborator *, void *), void *data)
{
    Frame *frame = e->frame;
    const Item *running = &frame->flags[FLAG_RUNNING]->item;
    if (running->kind == ITEM_CONSTANT) {
        if (running->bits)
            body(e, data);
        return;
    }
    const Slot *scope = e->top;
    e->b.loc = at->loc;
    Op *op = ir_op(&e->b, OP_IF, &running->value, 1, NULL, 0);
    Region branches[2];

    branches[0] = open_region(e, at, op);
    for (Flag flag = 0; flag < FLAG_COUNT; flag++)
        set_flag(e, flag, bool_item(true));
    set_slot(e, frame->result, (Item){0});
    e->guards++;
    body(e, data);
    e->guards--;
    close_region(e, &branches[0]);

    /* Outside loops, the only jump is `return`. */
    branches[1] = open_region(e, at, op);
    for (Flag flag = 0; flag < (frame->loop ? FLAG_LOOPING : FLAG_COUNT); flag++)
        set_flag(e, flag, bool_item(false));
    close_region(e, &branches[1]);
    join_branches(e, op, branches, scope);
}

/* Runs statements up to and including the first that may jump. */
static void run_until_jump(Elaborator *e, void *data)
{
    const Node **next = data;
    for (; *next && is_static_bool(&e->frame->flags[FLAG_RUNNING]->item, true);
         *next = (*next)->next)
        if (!e->is_retry || !pass_over(e, next))
            run_statement(e, *next);
}

static void run_to_end(Elaborator *e, void *data)
{
    const Node **next = data;
    run_block(e, *next);
    *next = NULL;
}

void run_block(Elaborator *e, const Node *next)
{
    Slot *top = e->top;
    run_until_jump(e, &next);
    while (next && !is_static_bool(&e->frame->flags[FLAG_RUNNING]->item, false))
        unless_jumped(e, next, e->guards < MAX_NESTED_GUARDS ? run_to_end : run_until_jump, &next);
    close_scope(e, top);
}

/* SSA for structured control flow. While an IR block is open, the first change to each outer slot
 * is noted in a journal. Closing the block undoes them, and joining makes each an op's result:
 *
 *     var x = 1; if c { x = 2; }        %x = if %c { yield 2 } else { yield 1 }
 *
 * So the cost is that of what a block changes, not of all that is in scope. */
#include "frontend/elaborate/elaborator.h"

#include <string.h>

void set_slot(Elaborator *e, Slot *slot, Item item)
{
    if (slot->region != e->region)
        PUSH(e->c, e->journal, (Change){slot, slot->item, slot->region});
    slot->region = e->region;
    slot->item = item;
}

Region open_region(Elaborator *e, const Node *at, Op *owner)
{
    e->region++;
    descend(e, at);
    e->operations += 3; /* its share of the owner, its yield, and the record of its changes */
    e->b.block = ir_add_block(e->b.f, owner, NULL, 0);
    return (Region){.block = e->b.block, .mark = e->journal.count};
}

void close_region(Elaborator *e, Region *region)
{
    region->change_count = e->journal.count - region->mark;
    region->changes = NEW_ARRAY(e->c, Change, region->change_count);
    spend(e, NULL, 2 * region->change_count);
    for (int i = 0; i < region->change_count; i++) {
        const Change *before = &e->journal.items[region->mark + i];
        region->changes[i] = (Change){.slot = before->slot, .item = before->slot->item};
        before->slot->item = before->item;
        before->slot->region = before->region;
    }
    e->journal.count = region->mark;
    e->b.block = region->block->owner->parent;
    e->region--;
    e->depth--;
}

/* An `if` or a loop that is being given results. A loop has one side, its body. */
typedef struct {
    Elaborator *e;
    Op *op;
    LIST(Value *) yields[2];
} Join;

static Builder *inside(Join *join, int side)
{
    join->e->b.block = join->op->blocks[side];
    join->e->b.before = NULL;
    return &join->e->b;
}

static Builder *ahead(Join *join)
{
    join->e->b.block = join->op->parent;
    join->e->b.before = join->op;
    return &join->e->b;
}

static void finish(Join *join)
{
    for (int side = 0; side < join->op->block_count; side++)
        ir_yield(inside(join, side), join->yields[side].items, join->yields[side].count);
    ahead(join)->before = NULL;
}

static Value *join_values(Join *join, Value *then, Value *otherwise)
{
    if (then == otherwise)
        return then;
    PUSH(join->e->c, join->yields[0], then);
    PUSH(join->e->c, join->yields[1], otherwise);
    return ir_add_result(join->e->b.f, join->op, then->type);
}

/* Makes a value of one side visible after the op. It is never used where that side did not run. */
static Value *export_value(Join *join, int side, Value *value)
{
    Function *f = join->e->b.f;
    Bits bits;
    if (!value || value->block != join->op->blocks[side])
        return value;
    if (ir_constant(value, &bits))
        return ir_splat(ahead(join), value->type, bits);
    if (join->op->code == OP_IF) {
        Value *unused = ir_splat(inside(join, !side), value->type, 0);
        return side ? join_values(join, unused, value) : join_values(join, value, unused);
    }
    ir_add_arg(f, join->op, ir_splat(ahead(join), value->type, 0));
    ir_add_param(f, join->op->blocks[0], value->type);
    PUSH(f->c, join->yields[0], value);
    return ir_add_result(f, join->op, value->type);
}

static const View *export_view(Join *join, int side, const View *inner)
{
    if (!inner)
        return NULL;
    View *view = copy_view(join->e, inner);
    for (int i = 0; i < view->rank; i++) {
        Value **parts = view->axes[i].parts;
        for (int part = 0; part < VIEW_PARTS; part++)
            parts[part] = export_value(join, side, parts[part]);
    }
    view->condition = export_value(join, side, view->condition);
    for (int i = 0; i < COUNT_OF(view->bases); i++)
        view->bases[i] = export_view(join, side, view->bases[i]);
    return view;
}

static Item export_item(Join *join, int side, Item item)
{
    Elaborator *e = join->e;
    spend(e, NULL, 1);
    if (is_static(&item))
        return item;
    if (item.kind == ITEM_TILE) {
        item.value = export_value(join, side, item.value);
        item.wide = export_value(join, side, item.wide);
    } else if (item.kind == ITEM_VIEW) {
        item.view = export_view(join, side, item.view);
    } else {
        Item *items = NEW_ARRAY(e->c, Item, item.count);
        for (int i = 0; i < item.count; i++)
            items[i] = export_item(join, side, item.items[i]);
        item.items = items;
    }
    return item;
}

/* Only what a `fn` returns can differ in kind: a `var` keeps its type. */
static noreturn void reject_join(Join *join, const Item *sides)
{
    Elaborator *e = join->e;
    complain(e, sides[1].at,
             "a `fn` must return the same types and shapes on every run-time path, but this is %s",
             describe_item(e, &sides[1]));
    if (sides[0].at)
        note_at(e->c, sides[0].at->loc, "another path returns %s", describe_item(e, &sides[0]));
    give_up(e);
}

static Item join_numbers(Join *join, const Item *sides)
{
    Elaborator *e = join->e;
    Type type = type_of(e, &sides[is_exact(&sides[0])]);
    Item tiles[2];
    for (int side = 0; side < 2; side++) {
        const Item *number = &sides[side];
        bool adopts = is_exact(number) && !is_exact(&sides[!side]) && type.shape.rank == 0 &&
                      can_assign(e, number, type.elem);
        if (!adopts && !type_equal(type_of(e, number), type))
            reject_join(join, sides);
        inside(join, side);
        tiles[side] = to_tile(e, number, type);
    }
    Item joined = tiles[0];
    joined.value = join_values(join, tiles[0].value, tiles[1].value);
    if (tiles[0].wide || tiles[1].wide) {
        for (int side = 0; side < 2; side++) {
            inside(join, side);
            tiles[side].wide = wide_half(e, &tiles[side]);
        }
        joined.wide = join_values(join, tiles[0].wide, tiles[1].wide);
    }
    return joined;
}

static Item join_views(Join *join, const Item *sides)
{
    Elaborator *e = join->e;
    const View *then = sides[0].view, *otherwise = sides[1].view;
    Item joined = sides[0];
    if (!views_agree(e, then, otherwise))
        reject_join(join, sides);
    if (!views_are_alike(then, otherwise)) {
        then = export_view(join, 0, then);
        otherwise = export_view(join, 1, otherwise);
        ahead(join)->before = NULL;
        joined.view = choose_view(e, joined.at, join->op->args[0], then, otherwise);
        return joined;
    }
    View *view = copy_view(e, then);
    for (int i = 0; i < view->rank; i++) {
        ViewAxis *a = &view->axes[i];
        a->windowed |= otherwise->axes[i].windowed;
        for (int part = 0; part < VIEW_PARTS; part++)
            a->parts[part] = join_values(join, a->parts[part], otherwise->axes[i].parts[part]);
    }
    joined.view = view;
    return joined;
}

static bool identical(const Item *a, const Item *b)
{
    if (a->kind != b->kind)
        return false;
    switch (a->kind) {
    case ITEM_INTEGER:
        return a->integer == b->integer;
    case ITEM_CONSTANT:
    case ITEM_TYPE:
        return a->elem == b->elem && a->bits == b->bits;
    case ITEM_FLOAT:
        return a->bits == b->bits;
    case ITEM_STRING:
    case ITEM_MODE:
        return strcmp(a->string, b->string) == 0;
    case ITEM_VIEW:
        return a->view == b->view;
    case ITEM_FN:
        return a->fn == b->fn;
    default:
        return a->kind == ITEM_NONE || a->kind == ITEM_NOTHING;
    }
}

static Item join_items(Join *join, Item then, Item otherwise)
{
    Elaborator *e = join->e;
    const Item sides[] = {then, otherwise};
    spend(e, NULL, 1);
    if (identical(&then, &otherwise))
        return then;
    if (then.kind == ITEM_NOTHING || otherwise.kind == ITEM_NOTHING) {
        int side = then.kind == ITEM_NOTHING;
        return export_item(join, side, sides[side]);
    }
    if (is_static_bool(&then, true) && is_static_bool(&otherwise, false))
        return tile_item(join->op->args[0]);
    if (is_static_bool(&then, false) && is_static_bool(&otherwise, true))
        return tile_item(ir_unary(ahead(join), OP_NOT, join->op->args[0]));
    if (is_number(&then) && is_number(&otherwise))
        return join_numbers(join, sides);
    if (then.kind == ITEM_VIEW && otherwise.kind == ITEM_VIEW)
        return join_views(join, sides);
    if (then.kind != ITEM_LIST || otherwise.kind != ITEM_LIST || then.count != otherwise.count)
        reject_join(join, sides);
    Item *items = NEW_ARRAY(e->c, Item, then.count);
    for (int i = 0; i < then.count; i++)
        items[i] = join_items(join, then.items[i], otherwise.items[i]);
    return make_list(e, then.at, items, then.count);
}

void join_branches(Elaborator *e, Op *op, const Region branches[2], const Slot *scope)
{
    Join join = {.e = e, .op = op};
    e->b.loc = op->loc;
    for (int i = 0; i < branches[1].change_count; i++)
        branches[1].changes[i].slot->change = &branches[1].changes[i];
    for (int i = 0; i < branches[0].change_count; i++) {
        Slot *slot = branches[0].changes[i].slot;
        Item otherwise = slot->change ? slot->change->item : slot->item;
        set_slot(e, slot, join_items(&join, branches[0].changes[i].item, otherwise));
        slot->change = NULL;
    }
    for (int i = 0; i < branches[1].change_count; i++) {
        Slot *slot = branches[1].changes[i].slot;
        if (slot->change)
            set_slot(e, slot, join_items(&join, slot->item, slot->change->item));
        slot->change = NULL;
    }
    for (Slot *slot = e->top; slot != scope; slot = slot->below) {
        slot->item = export_item(&join, 0, slot->item);
        slot->region = e->region;
    }
    bool empty = !op->blocks[0]->first && !op->blocks[1]->first && op->result_count == 0;
    finish(&join);
    if (empty)
        ir_remove(op);
}

static Value *carry_value(Elaborator *e, Op *loop, Value *initial)
{
    ir_add_arg(e->b.f, loop, initial);
    return ir_add_param(e->b.f, loop->blocks[0], initial->type);
}

/* A var that may have a twin carries both halves, since the body may yet give it padding. */
void carry_slot(Elaborator *e, Op *loop, Slot *slot)
{
    Item item = slot->item;
    if (may_have_twin(item.value->type.elem)) {
        Builder body = e->b;
        e->b = ir_builder_before(e->b.f, loop);
        item.wide = wide_half(e, &item);
        e->b = body;
    }
    item.value = carry_value(e, loop, item.value);
    item.wide = item.wide ? carry_value(e, loop, item.wide) : NULL;
    set_slot(e, slot, item);
}

static Value *loop_result(Join *join, Value *last)
{
    PUSH(join->e->c, join->yields[0], last);
    return ir_add_result(join->e->b.f, join->op, last->type);
}

/* The vars come first in the journal, in the order in which they were carried. What follows them is
 * state that a `return` set, which the body never reads, as the loop ends there. */
static Item after_loop(Join *join, const Change *change)
{
    Elaborator *e = join->e;
    Item last = change->item, before = change->slot->item;
    inside(join, 0);
    if (change->slot->kind == SLOT_VAR) {
        Value *wide = may_have_twin(last.value->type.elem) ? wide_half(e, &last) : NULL;
        bool padded = last.wide || before.wide;
        last.value = loop_result(join, last.value);
        wide = wide ? loop_result(join, wide) : NULL;
        last.wide = padded ? wide : NULL;
        return last;
    }
    if (before.kind == ITEM_NOTHING)
        return export_item(join, 0, last);
    if (identical(&before, &last))
        return before;
    Value *flag = own_tile(e, &last).value;
    ahead(join);
    carry_value(e, join->op, own_tile(e, &before).value);
    return tile_item(loop_result(join, flag));
}

void join_loop(Elaborator *e, Op *loop, const Region *body, Value *const *leading, int count)
{
    Join join = {.e = e, .op = loop};
    for (int i = 0; i < count; i++)
        PUSH(e->c, join.yields[0], leading[i]);
    for (int i = 0; i < body->change_count; i++)
        set_slot(e, body->changes[i].slot, after_loop(&join, &body->changes[i]));
    finish(&join);
}

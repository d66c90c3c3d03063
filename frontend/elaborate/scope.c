/* Names. Each has a stack of slots, so a lookup is one step; a frame sees its own slots, then the
 * top level, then what is predeclared. */
#include "frontend/builtins/builtins.h"

Elaborator *new_elaborator(Context *c, const KernelSyntax *kernel)
{
    Elaborator *e = NEW(c, Elaborator);
    *e = (Elaborator){.c = c, .kernel = kernel, .b.loc = kernel->name->loc};
    /* The limit on operations bounds memory, and four nodes take as much of it as one op. */
    e->operations = kernel->program->node_count / 4;
    e->b.f = ir_function(c, NULL, e->b.loc);
    e->b.block = e->b.f->body;
    enter_frame(e, NEW(c, Frame), NULL, NULL);
    return e;
}

Slot *find_slot(const Elaborator *e, const Name *name)
{
    Slot *slot = name_map_get(&e->slots, name);
    return slot && slot->frame == e->frame ? slot : NULL;
}

static Slot *push_slot(Elaborator *e, SlotKind kind, Item item)
{
    Slot *slot = e->spare ? e->spare : NEW(e->c, Slot);
    e->spare = slot->below;
    *slot =
        (Slot){.item = item, .kind = kind, .region = e->region, .frame = e->frame, .below = e->top};
    return e->top = slot;
}

Slot *declare_slot(Elaborator *e, const Node *name, SlotKind kind, Item item)
{
    const Slot *other = find_slot(e, name->name);
    if (other && other->kind == SLOT_VAR) {
        complain(e, name,
                 "this would hide the var `%s`; assign it with `%s = ...;`, or choose "
                 "another name",
                 name->name->text, name->name->text);
        note_at(e->c, other->declaration->loc, "the var is declared here");
        give_up(e);
    }
    Slot *slot = push_slot(e, kind, item);
    slot->declaration = name;
    show_watcher(e, name, item);
    slot->hidden = name_map_get(&e->slots, name->name);
    name_map_put(e->c, &e->slots, name->name, slot);
    return slot;
}

void close_scope(Elaborator *e, Slot *top)
{
    while (e->top != top) {
        Slot *slot = e->top;
        if (slot->declaration)
            name_map_put(e->c, &e->slots, slot->declaration->name, slot->hidden);
        e->top = slot->below;
        slot->below = e->spare;
        e->spare = slot;
    }
}

Slot *enter_frame(Elaborator *e, Frame *frame, const Node *fn, const Node *call)
{
    Slot *top = e->top;
    *frame = (Frame){.caller = e->frame, .fn = fn, .call = call};
    e->frame = frame;
    e->calls += fn != NULL;
    for (int i = 0; i < FLAG_COUNT; i++)
        frame->flags[i] = push_slot(e, SLOT_STATE, bool_item(true));
    frame->result = push_slot(e, SLOT_STATE, (Item){0});
    return top;
}

void leave_frame(Elaborator *e, Slot *top)
{
    close_scope(e, top);
    e->frame = e->frame->caller;
    e->calls--;
}

noreturn void reject_unknown_name(Elaborator *e, const Node *name, const char *what)
{
    const Syntax *syntax = e->kernel->program;
    Speller speller = {.word = name->name->text};
    for (int i = syntax->names.count - 1; i >= 0; i--) {
        const Name *other = syntax->names.items[i];
        if (other != name->name && (find_slot(e, other) || other->builtin ||
                                    visible_definition(syntax, other, name->loc.source)))
            offer_spelling(&speller, other->text);
    }
    const char *hint = spelling_hint(e, &speller);
    if (name_map_get(&e->slots, name->name))
        hint = "; a `fn` sees only its parameters and the top level, so pass it as an argument";
    else if (name->name->definition)
        hint = "; it is defined in a file that this one does not import";
    reject(e, name, "unknown %s `%s`%s", what, name->name->text, hint);
}

static Item compute_const(Elaborator *e, const Node *definition, const Node *use)
{
    Item defined = defined_values(e, definition);
    if (defined.kind == ITEM_LIST && defined.count > 1)
        reject(e, definition, "-D gives %d values, but the const `%s` takes one", defined.count,
               definition->name->text);
    if (defined.kind == ITEM_LIST)
        return defined.items[0];
    Frame frame;
    Slot *top = enter_frame(e, &frame, definition, use);
    Item item = evaluate(e, definition->items);
    if (!is_static(&item))
        reject_kind(e, &item, "a value known at compile time for the `const`");
    leave_frame(e, top);
    return item;
}

/* Computed at its first use, or with a NULL `use` when its turn comes. */
Item global_const(Elaborator *e, const Node *definition, const Node *use)
{
    Item *known = name_map_get(&e->consts, definition->name);
    if (!known) {
        known = NEW(e->c, Item);
        name_map_put(e->c, &e->consts, definition->name, known);
        *known = compute_const(e, definition, use);
    }
    if (known->kind == ITEM_NOTHING)
        reject(e, use, "the const `%s` depends on itself", definition->name->text);
    return *known;
}

Item look_up(Elaborator *e, const Node *name)
{
    const Slot *slot = find_slot(e, name->name);
    if (slot && slot->spoiled)
        unwind(e->c, FAILURE_SOURCE);
    if (slot && slot->item.kind == ITEM_NOTHING)
        reject(e, name,
               "each member of a list has its own `%s`; ask for one with `shape(list[i], axis)`",
               name->name->text);
    if (slot)
        return slot->item;
    const Node *definition = visible_definition(e->kernel->program, name->name, name->loc.source);
    if (definition && definition->kind == NODE_FN)
        return (Item){.kind = ITEM_FN, .fn = definition};
    if (definition)
        return global_const(e, definition, name);
    if (!name->name->builtin)
        reject_unknown_name(e, name, "name");
    return builtin_value(e, name);
}

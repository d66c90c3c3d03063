/* Calls. A built-in runs its row's function; a `fn` is elaborated afresh in a frame of its own. */
#include "frontend/builtins/builtins.h"

int evaluate_arguments(Elaborator *e, const Node *call)
{
    EACH_NODE(argument, call->items)
        if (argument->kind == NODE_KEYWORD && argument->next &&
            argument->next->kind != NODE_KEYWORD)
            reject(e, argument->next, "a positional argument cannot follow a named one");
    descend(e, call);
    int base = evaluate_each(e, call->items);
    e->depth--;
    return base;
}

static int parameter_position(Elaborator *e, const Node *fn, const Node *keyword)
{
    Speller speller = {.word = keyword->name->text};
    int position = 0;
    EACH_NODE(param, fn->targets) {
        spend(e, keyword, 1);
        if (param->name == keyword->name)
            return position;
        position++;
    }
    EACH_NODE(param, fn->targets)
        offer_spelling(&speller, param->name->text);
    reject(e, keyword, "`%s` has no parameter `%s`%s", fn->name->text, speller.word,
           spelling_hint(e, &speller));
}

static void check_count(Elaborator *e, const Node *call, const Node *fn, int count)
{
    int most = count_nodes(fn->targets), least = 0;
    EACH_NODE(param, fn->targets)
        least += param->kind != NODE_KEYWORD;
    if (least <= count && count <= most)
        return;
    complain(e, call, "`%s` takes %s%d argument%s, but is given %d", fn->name->text,
             least < most ? format_string(e->c, "%d to ", least) : "", most,
             least == 1 && most == 1 ? "" : "s", count);
    note_at(e->c, fn->loc, "it is defined here");
    give_up(e);
}

/* Puts the operands from `base` up in the order of the parameters, with ITEM_NOTHING for those that
 * are left to their defaults. */
static void order_arguments(Elaborator *e, const Node *call, const Node *fn, int base)
{
    int count = e->operands.count - base, wanted = count_nodes(fn->targets), index = 0;
    spend(e, call, wanted);
    for (int i = 0; i < MAX(count, wanted); i++)
        PUSH(e->c, e->operands, (Item){0});
    Item *written = e->operands.items + base, *ordered = written + count;
    EACH_NODE(argument, call->items) {
        int position = argument->kind == NODE_KEYWORD ? parameter_position(e, fn, argument) : index;
        check_count(e, call, fn, count);
        if (given(&ordered[position]))
            reject(e, argument, "the argument `%s` is given twice", argument->name->text);
        ordered[position] = written[index++];
    }
    index = 0;
    EACH_NODE(param, fn->targets)
        if (!given(&ordered[index++]) && param->kind != NODE_KEYWORD)
            reject(e, call, "the argument `%s` of `%s` is missing", param->name->text,
                   fn->name->text);
    for (int i = 0; i < wanted; i++)
        written[i] = ordered[i];
    e->operands.count = base + wanted;
}

static void check_not_recursive(Elaborator *e, const Node *call, const Node *fn)
{
    spend(e, call, 1 + e->calls / 16);
    for (const Frame *frame = e->frame; frame; frame = frame->caller)
        if (frame->fn == fn)
            reject(e, call,
                   "`%s` calls itself, but a `fn` is inlined and may not recurse; use a "
                   "loop instead of recursion",
                   fn->name->text);
}

/* A default is evaluated in the `fn`'s frame, so it sees the parameters before it. */
static void bind_parameters(Elaborator *e, const Node *fn, int base)
{
    int index = base;
    EACH_NODE(param, fn->targets) {
        if (find_slot(e, param->name))
            reject(e, param, "the parameter `%s` is declared twice", param->name->text);
        bool is_given = index < e->operands.count && given(&e->operands.items[index]);
        declare_slot(e, param, SLOT_LET,
                     is_given ? e->operands.items[index] : evaluate(e, param->left));
        index++;
    }
    e->operands.count = base;
}

Item inline_fn(Elaborator *e, const Node *call, const Node *fn, int base)
{
    check_count(e, call, fn, e->operands.count - base);
    check_not_recursive(e, call, fn);
    Frame frame;
    Slot *top = enter_frame(e, &frame, fn, call);
    bind_parameters(e, fn, base);
    run_block(e, fn->body);
    Item result = frame.result->item;
    if (result.kind != ITEM_NOTHING && !is_static_bool(&frame.flags[FLAG_ACTIVE]->item, false))
        reject(e, fn,
               "`%s` returns a value on some run-time paths, but can reach its end without "
               "a `return`",
               fn->name->text);
    leave_frame(e, top);
    e->b.loc = call->loc;
    return result;
}

/* Not inlined, so that its locals are off the stack while arguments are evaluated. */
static __attribute__((noinline)) Item run_builtin(Elaborator *e, const Node *node, int base)
{
    const Builtin *row = node->name->builtin;
    if (row->flags & IN_BODY && !e->in_body)
        reject(e, node, "`%s` can be used only in a kernel's body, where a block is running",
               row->name);
    BuiltinCall call;
    match_arguments(e, node, row, base, &call);
    bool known = !(row->flags & IN_BODY);
    for (int i = base; i < e->operands.count; i++)
        known &= is_static(&e->operands.items[i]);
    e->b.loc = node->loc;
    Item result = row->run(e, &call);
    e->operands.count = base;
    return known ? settle(result) : result;
}

static noreturn void reject_callee(Elaborator *e, const Node *call, const Item *callee)
{
    const char *name = call->name->text;
    if (callee->kind == ITEM_TYPE)
        reject(e, call, "a type cannot be called; convert with `x as %s`", name);
    reject(e, call, "`%s` is %s, not a function%s", name, describe_item(e, callee),
           call->name->builtin && !(call->name->builtin->flags & NOT_CALLED)
               ? "; this name hides the built-in"
               : "");
}

/* The `fn` that is called, or NULL for a built-in. */
static const Node *find_callee(Elaborator *e, const Node *call)
{
    const Builtin *row = call->name->builtin;
    if (!find_slot(e, call->name) &&
        !visible_definition(e->kernel->program, call->name, call->loc.source)) {
        if (!row)
            reject_unknown_name(e, call, "function");
        if (!(row->flags & NOT_CALLED))
            return NULL;
    }
    Item callee = look_up(e, call);
    if (callee.kind != ITEM_FN)
        reject_callee(e, call, &callee);
    return callee.fn;
}

Item evaluate_call(Elaborator *e, const Node *call)
{
    const Node *fn = find_callee(e, call);
    int base = evaluate_arguments(e, call);
    if (!fn)
        return run_builtin(e, call, base);
    const Node *last = call->items;
    while (last && last->next)
        last = last->next;
    if (last && last->kind == NODE_KEYWORD)
        order_arguments(e, call, fn, base);
    return inline_fn(e, call, fn, base);
}

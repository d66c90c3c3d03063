/* Lists a kernel's variants: each choice of static values, the last changing fastest, and then each
 * choice of which optional arrays are given. */
#include "frontend/variants/header.h"

#include <string.h>

/* A `require` may drop most choices, but they must be tried in good time. */
enum { MAX_CHOICES = 16 * MAX_VARIANTS };

typedef struct {
    Elaborator *e;
    const KernelOutline *outline;
    const Argument *args;
    Signature chosen; /* the statics so far, and which arrays are absent */
    Item *statics;
    Item *defined; /* by static: the list that -D gives, if any */
    bool *pinned;
    LIST(Variant) variants;
    int tried;
    const Node *impossible; /* the last `require` that dropped a variant */
} Listing;

static void *copy_of(Context *c, const void *items, int count, size_t size)
{
    return memcpy(allocate(c, (size_t)count, size), items, (size_t)count * size);
}

static noreturn void reject_too_many(Listing *listing)
{
    Elaborator *e = listing->e;
    e->signature = NULL;
    reject(e, e->kernel->name,
           "the kernel `%s` has too many variants: the limit is %d; list fewer "
           "values, or fix some with -D",
           listing->outline->name, MAX_VARIANTS);
}

static void add_variant(Listing *listing)
{
    Elaborator *e = listing->e;
    Context *c = e->c;
    if (++listing->tried > MAX_CHOICES)
        reject_too_many(listing);
    e->operations += e->b.f->value_count; /* so that the limit covers all the headers */
    e->b.f = ir_function(c, NULL, e->kernel->name->loc);
    e->b.block = e->b.f->body;

    Signature signature = listing->chosen;
    Slot *top = e->top;
    const Node *impossible = complete_signature(e, &signature, listing->statics, listing->pinned);
    close_scope(e, top);
    if (impossible) {
        listing->impossible = impossible;
        return;
    }
    if (listing->variants.count == MAX_VARIANTS)
        reject_too_many(listing);
    signature.statics = copy_of(c, signature.statics, signature.static_count, sizeof(StaticValue));
    signature.params = copy_of(c, signature.params, signature.param_count, sizeof(Param));
    Binding *binding = NEW(c, Binding);
    *binding = (Binding){
        e->consts, .statics = copy_of(c, listing->statics, signature.static_count, sizeof(Item))};
    PUSH(c, listing->variants, (Variant){signature, listing->outline, binding});
}

static void choose_arrays(Listing *listing, int index)
{
    for (; index < listing->chosen.param_count; index++) {
        Param *param = &listing->chosen.params[index];
        if (param->kind == PARAM_SCALAR || !param->optional)
            continue;
        param->absent = false;
        if (!listing->args)
            choose_arrays(listing, index + 1);
        param->absent = !listing->args || !listing->args[index].given;
    }
    add_variant(listing);
}

static StaticValue describe_static(Elaborator *e, const char *name, Item *value)
{
    if (value->kind == ITEM_CONSTANT && value->elem == ELEM_BOOL)
        return (StaticValue){name, STATIC_BOOL, value->bits ? "true" : "false"};
    if (value->kind == ITEM_TYPE)
        return (StaticValue){name, STATIC_TYPE, elem_info[value->elem].name};
    if (value->kind == ITEM_CONSTANT)
        *value = exact_from_bits(value->elem, value->bits);
    if (!is_exact(value))
        reject_kind(e, value, "a type, an integer, a float or a bool, known at compile time");
    return (StaticValue){name, value->kind == ITEM_FLOAT ? STATIC_FLOAT : STATIC_INT,
                         exact_text(e, value)};
}

static void choose_statics(Listing *listing, int index);

static void try_static(Listing *listing, int index, Item value)
{
    Elaborator *e = listing->e;
    const Node *name = e->kernel->statics.items[index].name;
    Slot *top = e->top;
    listing->chosen.statics[index] = describe_static(e, name->name->text, &value);
    listing->chosen.static_count = index + 1;
    listing->statics[index] = value;
    declare_slot(e, name, SLOT_LET, value);
    choose_statics(listing, index + 1);
    close_scope(e, top);
    listing->chosen.static_count = index;
}

/* Whether the call has an array of that type where the kernel declares `name`. */
static bool is_passed(const Listing *listing, const Name *name, Elem elem)
{
    for (int i = 0; listing->args && i < listing->chosen.param_count; i++)
        if (listing->e->kernel->params.items[i].type->name == name && listing->args[i].given &&
            listing->args[i].elem == elem)
            return true;
    return false;
}

static void choose_statics(Listing *listing, int index)
{
    Elaborator *e = listing->e;
    if (index == listing->outline->static_count) {
        choose_arrays(listing, 0);
        return;
    }
    const StaticSyntax *syntax = &e->kernel->statics.items[index];
    const Item *defined = &listing->defined[index];
    const char *name = syntax->name->name->text;
    if (given(defined)) {
        for (int i = 0; i < defined->count; i++)
            try_static(listing, index, defined->items[i]);
    } else if (listing->outline->automatic >> index & 1) {
        Ladder ladder = ladder_of(e, syntax);
        for (int i = 0; i < ladder.count; i++)
            try_static(listing, index, integer_item(ladder.values[i]));
    } else if (syntax->values && !syntax->from_extents) {
        EACH_NODE(value, syntax->values)
            try_static(listing, index, evaluate(e, value));
        EACH_NODE(spare, syntax->spares) {
            Item type = evaluate(e, spare);
            if (is_passed(listing, syntax->name->name, expect_type(e, &type)))
                try_static(listing, index, type);
        }
    } else if (listing->args || syntax->fallback) {
        try_static(listing, index, infer_static(e, syntax, listing->args));
    } else {
        e->signature = NULL;
        reject(e, syntax->name,
               "`%s` is open: a launch takes it from the arguments. To compile ahead of time, give "
               "its values with -D %s=V[,V...]",
               name, name);
    }
}

static bool required(const KernelSyntax *kernel, const Name *name)
{
    EACH_NODE(clause, kernel->clauses)
        if (strcmp(clause->name->text, "require") == 0 && mentions_name(clause, name))
            return true;
    return false;
}

static Signature blank_signature(Context *c, const KernelOutline *outline)
{
    const KernelSyntax *kernel = outline->syntax;
    Signature signature = {
        .kernel = outline->name,
        .param_count = outline->param_count,
        .symbol_count = kernel->symbols.count,
        .statics = NEW_ARRAY(c, StaticValue, outline->static_count),
        .params = copy_of(c, outline->params, outline->param_count, sizeof(Param)),
        .symbols = NEW_ARRAY(c, const char *, kernel->symbols.count),
    };
    for (int i = 0; i < signature.symbol_count; i++)
        signature.symbols[i] = kernel->symbols.items[i]->name->text;
    return signature;
}

static noreturn void reject_empty(const Listing *listing)
{
    Elaborator *e = listing->e;
    const Node *why = listing->impossible->items->next;
    bool explained = why && why->kind == NODE_STRING;
    Signature last = listing->chosen;
    last.static_count = listing->outline->static_count;
    e->signature = &last;
    reject(e, listing->impossible, "no variant of `%s` is left: `%.200s` is false%s%s",
           listing->outline->name, quote_node(e, listing->impossible->items), explained ? ": " : "",
           explained ? why->string : "");
}

Elaborator *new_header_elaborator(Context *c, const KernelOutline *kernel, const Define *defines,
                                  int define_count)
{
    const Syntax *program = kernel->syntax->program;
    Elaborator *e = new_elaborator(c, kernel->syntax);
    e->defines = defines;
    e->define_count = define_count;
    for (int i = 0; i < program->consts.count; i++)
        global_const(e, program->consts.items[i], NULL);
    return e;
}

Variants list_variants(Context *c, const KernelOutline *kernel, const Define *defines,
                       int define_count, const Argument *args)
{
    if (kernel->derivation)
        return list_gradient_variants(c, kernel, defines, define_count, args);
    const KernelSyntax *syntax = kernel->syntax;
    Elaborator *e = new_header_elaborator(c, kernel, defines, define_count);
    int count = kernel->static_count;
    Listing listing = {e,
                       kernel,
                       args,
                       blank_signature(c, kernel),
                       .statics = NEW_ARRAY(c, Item, count),
                       .defined = NEW_ARRAY(c, Item, count),
                       .pinned = NEW_ARRAY(c, bool, count)};
    for (int i = 0; i < count; i++) {
        const StaticSyntax *item = &syntax->statics.items[i];
        listing.defined[i] = defined_values(e, item->name);
        listing.pinned[i] = item->from_extents &&
                            !(given(&listing.defined[i]) && required(syntax, item->name->name));
    }
    e->signature = &listing.chosen;
    choose_statics(&listing, 0);
    if (listing.variants.count == 0)
        reject_empty(&listing);
    return (Variants){listing.variants.count, listing.variants.items};
}

/* What a kernel's header says whatever the variant: its names, its named extents, its clauses. */
#include "frontend/syntax/syntax.h"

#include <string.h>

enum { MAX_STATICS = 64 };

typedef struct {
    Context *c;
    KernelSyntax *kernel;
    LIST(const Node *) declared;
} Header;

static const Node *find_among(const Node *const *nodes, int count, const Name *name)
{
    for (int i = 0; i < count; i++)
        if (nodes[i]->name == name)
            return nodes[i];
    return NULL;
}

static void declare_once(Header *header, const Node *name)
{
    const Node *other = find_among(header->declared.items, header->declared.count, name->name);
    if (other) {
        error_at(header->c, name->loc, "the parameter `%s` is declared twice", name->name->text);
        note_at(header->c, other->loc, "the other declaration is here");
        unwind(header->c, FAILURE_SOURCE);
    }
    PUSH(header->c, header->declared, name);
}

static void declare_if_new(Header *header, const Node *name)
{
    KernelSyntax *kernel = header->kernel;
    const Node *definition = visible_definition(kernel->program, name->name, name->loc.source);
    if (find_among(header->declared.items, header->declared.count, name->name) ||
        (definition && definition->kind == NODE_CONST) || strcmp(name->name->text, "num_sms") == 0)
        return;
    if (kernel->symbols.count == MAX_SYMBOLS)
        fail_at(header->c, name->loc, "a kernel has at most %d named extents", MAX_SYMBOLS);
    PUSH(header->c, header->declared, name);
    PUSH(header->c, kernel->symbols, name);
}

static bool is_symbol(const Node *name, void *data)
{
    const KernelSyntax *kernel = data;
    return find_among(kernel->symbols.items, kernel->symbols.count, name->name);
}

/* New names count below operators only: in `cdiv(n, 8)`, `n` must be declared by another extent. */
static void declare_symbols(Header *header, const Node *extent)
{
    for (; extent->kind == NODE_BINARY || extent->kind == NODE_UNARY; extent = extent->left)
        if (extent->right)
            declare_symbols(header, extent->right);
    if (extent->kind == NODE_NAME)
        declare_if_new(header, extent);
}

static Param outline_param(Context *c, const ParamSyntax *param)
{
    int rank = count_nodes(param->extents);
    if (rank > MAX_RANK)
        fail_at(c, param->name->loc, "`%s` has %srank %d, but the limit is %d",
                param->name->name->text, param->list ? "members of " : "", rank - param->list,
                MAX_RANK - param->list);
    if (param->kind != PARAM_SCALAR && param->fallback && param->fallback->kind != NODE_NONE)
        fail_at(c, param->fallback->loc, "an array's default can only be `none`");
    const Node *batch = param->list ? param->extents->next : param->extents;
    if (param->batched && batch->kind != NODE_NAME)
        fail_at(c, batch->loc,
                "`...` takes a name, which stands for the product of the leading axes");
    Param outline = {.name = param->name->name->text,
                     .kind = param->kind,
                     .rank = rank,
                     .list = param->list,
                     .batched = param->batched,
                     .optional = param->fallback};
    int axis = 0;
    EACH_NODE(extent, param->extents)
        outline.extents[axis++].text = node_text(c, extent);
    return outline;
}

static bool note_shared(const Node *name, void *data)
{
    KernelSyntax *kernel = data;
    for (int i = 0; i < kernel->symbols.count; i++)
        kernel->own_symbols &= ~((uint64_t)(kernel->symbols.items[i]->name == name->name) << i);
    return false;
}

static void find_own_symbols(KernelSyntax *kernel)
{
    for (int i = 0; i < kernel->symbols.count; i++)
        kernel->own_symbols |= 1ULL << i;
    for (int i = 0; i < kernel->params.count; i++) {
        const ParamSyntax *param = &kernel->params.items[i];
        EACH_NODE(extent, param->extents)
            if (!param->list || extent == param->extents)
                any_name(extent, note_shared, kernel);
    }
}

/* ELEM_COUNT if the name is not a type's, or something hides it. */
static Elem plain_type(const Header *header, const Node *type)
{
    if (type->name->definition ||
        find_among(header->declared.items, header->declared.count, type->name))
        return ELEM_COUNT;
    return elem_named(type->name->text);
}

static void check_clauses(Context *c, KernelSyntax *kernel)
{
    EACH_NODE(clause, kernel->clauses) {
        const char *name = clause->name->text;
        if (strcmp(name, "grid") == 0) {
            if (kernel->grid)
                fail_at(c, clause->loc, "a kernel has only one `grid` clause");
            kernel->grid = clause;
        } else if (strcmp(name, "require") != 0 && strcmp(name, "hint") != 0) {
            fail_at(c, clause->loc, "unknown clause `%s`; expected `grid`, `require` or `hint`",
                    name);
        }
    }
    if (!kernel->grid)
        fail_at(c, kernel->name->loc,
                "the kernel `%s` needs a `grid(...)` clause before its body, to say how many "
                "blocks run",
                kernel->name->name->text);
}

/* `auto` is a name like any other, which the program may have taken for something else. */
static bool is_auto(const Header *header, const StaticSyntax *item)
{
    const Node *value = item->values;
    return value && !value->next && (value->kind == NODE_NAME || value->kind == NODE_CALL) &&
           strcmp(value->name->text, "auto") == 0 &&
           !visible_definition(header->kernel->program, value->name, value->loc.source) &&
           !find_among(header->declared.items, header->declared.count, value->name);
}

KernelOutline outline_kernel(Context *c, KernelSyntax *kernel)
{
    KernelOutline outline = {.name = kernel->name->name->text,
                             .loc = kernel->name->loc,
                             .static_count = kernel->statics.count,
                             .param_count = kernel->params.count,
                             .syntax = kernel};
    if (outline.static_count > MAX_STATICS || outline.param_count > MAX_PARAMS)
        fail_at(c, kernel->name->loc, "a kernel has at most %d parameters and %d static ones",
                MAX_PARAMS, MAX_STATICS);
    Header header = {.c = c, .kernel = kernel};
    Param *params = NEW_ARRAY(c, Param, outline.param_count);
    outline.params = params;
    outline.type_names = NEW_ARRAY(c, const char *, outline.param_count);
    outline.static_names = NEW_ARRAY(c, const char *, outline.static_count);

    for (int i = 0; i < outline.static_count; i++)
        declare_once(&header, kernel->statics.items[i].name);
    for (int i = 0; i < outline.param_count; i++) {
        declare_once(&header, kernel->params.items[i].name);
        params[i] = outline_param(c, &kernel->params.items[i]);
        params[i].elem = plain_type(&header, kernel->params.items[i].type);
        outline.type_names[i] = kernel->params.items[i].type->name->text;
    }
    for (int i = 0; i < outline.param_count; i++)
        EACH_NODE(extent, kernel->params.items[i].extents)
            declare_symbols(&header, extent);
    find_own_symbols(kernel);
    for (int i = 0; i < outline.static_count; i++) {
        StaticSyntax *item = &kernel->statics.items[i];
        outline.static_names[i] = item->name->name->text;
        outline.listed |= (uint64_t)(item->spares || (item->values && item->values->next)) << i;
        outline.automatic |= (uint64_t)is_auto(&header, item) << i;
        if (__builtin_popcountll(outline.automatic) > MAX_AUTOS)
            fail_at(c, item->name->loc, "a kernel has at most %d `auto` values", MAX_AUTOS);
        item->from_extents = !(outline.automatic >> i & 1) && item->values && !item->values->next &&
                             any_name(item->values, is_symbol, kernel);
        outline.open |= (uint64_t)(!item->values || item->from_extents) << i;
    }
    check_clauses(c, kernel);
    return outline;
}

Loc find_formula(const KernelOutline *kernel, const char *name)
{
    const KernelSyntax *syntax = kernel->syntax;
    for (int i = 0; i < kernel->static_count; i++) {
        const Node *value = syntax->statics.items[i].values;
        if (strcmp(kernel->static_names[i], name) == 0)
            return value && !value->next && !(kernel->automatic >> i & 1) ? value->loc : (Loc){0};
    }
    const Name *found = find_name(syntax->program, name);
    const Node *definition = found ? found->definition : NULL;
    return definition && definition->kind == NODE_CONST ? definition->items->loc : (Loc){0};
}

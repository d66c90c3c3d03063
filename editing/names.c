/* Which names mean what at a place. This reads the syntax alone, so it serves code that has errors
 * of type, and a `fn` that nothing calls. */
#include "editing/draft.h"

#include "frontend/syntax/parsing.h"

#include <string.h>

typedef struct {
    Context *c;
    Tokens tokens;
    uint32_t offset;
    LIST(const Node *) locals; /* the outermost first */
} Scope;

Loc name_under(Context *c, const Source *source, uint32_t offset)
{
    Tokens tokens = scan_file(c, source);
    for (int i = 0; i < tokens.count; i++) {
        Loc loc = tokens.items[i].loc;
        if (tokens.items[i].is_name && loc.begin <= offset && offset <= loc.end)
            return loc;
    }
    return (Loc){0};
}

/* Whether the place is in a block of this statement, given that no later one begins before it. */
static bool is_inside(const Scope *scope, const Node *statement)
{
    int depth = 0;
    for (int i = 0; i < scope->tokens.count; i++) {
        Loc loc = scope->tokens.items[i].loc;
        char symbol = loc.source->text[loc.begin];
        if (loc.begin >= statement->loc.begin && loc.end <= scope->offset)
            depth += (symbol == '{') - (symbol == '}');
    }
    return depth > 0;
}

static bool touches(const Scope *scope, const Node *name)
{
    return name->loc.begin <= scope->offset && scope->offset <= name->loc.end;
}

static void enter_blocks(Scope *scope, const Node *statements)
{
    while (statements) {
        const Node *last = NULL;
        for (const Node *at = statements; at && at->loc.begin <= scope->offset; at = at->next) {
            last = at;
            if (at->kind != NODE_LET && at->kind != NODE_VAR && at->kind != NODE_CONST)
                continue;
            EACH_NODE(target, at->targets)
                if (at->loc.end <= scope->offset || touches(scope, target))
                    PUSH(scope->c, scope->locals, target);
        }
        if (!last || (last->kind != NODE_FOR && last->kind != NODE_WHILE && last->kind != NODE_IF))
            return;
        bool inside = is_inside(scope, last);
        if (last->kind == NODE_FOR && (inside || touches(scope, last)))
            PUSH(scope->c, scope->locals, last);
        const Node *otherwise = last->kind == NODE_IF ? last->otherwise : NULL;
        bool in_else = otherwise && otherwise->loc.begin <= scope->offset;
        statements = !inside ? NULL : in_else ? otherwise : last->body;
    }
}

static void enter_kernel(Scope *scope, const KernelSyntax *kernel)
{
    for (int i = 0; i < kernel->statics.count; i++)
        PUSH(scope->c, scope->locals, kernel->statics.items[i].name);
    for (int i = 0; i < kernel->symbols.count; i++)
        PUSH(scope->c, scope->locals, kernel->symbols.items[i]);
    for (int i = 0; i < kernel->params.count; i++)
        PUSH(scope->c, scope->locals, kernel->params.items[i].name);
    enter_blocks(scope, kernel->body);
}

/* Enters the last definition of the draft that begins before the place. */
static void enter_definition(Scope *scope, const Syntax *syntax)
{
    const KernelSyntax *kernel = NULL;
    for (int i = 0; i < syntax->kernels.count; i++)
        if (syntax->kernels.items[i]->name->loc.begin <= scope->offset)
            kernel = syntax->kernels.items[i];
    const Node *last = kernel ? kernel->name : NULL;
    for (int i = 0; i < syntax->names.count; i++) {
        const Node *other = syntax->names.items[i]->definition;
        if (other && other->loc.source->index == 0 && other->loc.begin <= scope->offset &&
            (!last || other->loc.begin > last->loc.begin))
            last = other;
    }
    if (kernel && last == kernel->name) {
        enter_kernel(scope, kernel);
    } else if (last && last->kind == NODE_FN) {
        EACH_NODE(param, last->targets)
            PUSH(scope->c, scope->locals, param);
        enter_blocks(scope, last->body);
    }
}

static const char *fn_usage(Context *c, const Node *fn)
{
    Text text = {.c = c};
    text_printf(&text, "fn %s(", fn->name->text);
    EACH_NODE(param, fn->targets) {
        text_printf(&text, "%s%s", param == fn->targets ? "" : ", ", param->name->text);
        if (param->kind == NODE_KEYWORD)
            text_printf(&text, " = %s", node_text(c, param->left));
    }
    text_put(&text, ")");
    return text.data;
}

static KnownName top_level_meaning(Context *c, const Name *name)
{
    const Node *definition = name->definition;
    const char *usage = NULL;
    if (definition && definition->kind == NODE_FN)
        usage = fn_usage(c, definition);
    else if (!definition && !(name->builtin->flags & NOT_CALLED))
        usage = builtin_usage(c, name->builtin);
    return (KnownName){name->text, usage ? NAME_FUNCTION : NAME_VALUE, usage,
                       definition ? definition->loc : (Loc){0}};
}

KnownNames names_in_scope(Context *c, const Draft *draft, uint32_t offset)
{
    static const char *const keywords[] = {
        "and",  "as",   "break", "const",   "continue", "else",  "false",  "fn",    "for",
        "grid", "hint", "if",    "import",  "in",       "inout", "kernel", "let",   "none",
        "not",  "or",   "out",   "require", "return",   "true",  "var",    "while", "auto"};
    const Syntax *syntax = parse_draft(c, draft);
    Scope scope = {.c = c, .tokens = scan_file(c, draft->source), .offset = offset};
    enter_definition(&scope, syntax);

    KnownNames known = {0};
    bool *taken = NEW_ARRAY(c, bool, syntax->names.count);
    for (int i = scope.locals.count - 1; i >= 0; i--) {
        const Node *local = scope.locals.items[i];
        if (!taken[local->name->id])
            PUSH(c, known, (KnownName){local->name->text, NAME_VALUE, NULL, local->loc});
        taken[local->name->id] = true;
    }
    for (int i = 0; i < syntax->names.count; i++) {
        const Name *name = syntax->names.items[i];
        if (!taken[i] && (name->definition || name->builtin))
            PUSH(c, known, top_level_meaning(c, name));
        taken[i] |= name->definition != NULL;
    }
    for (int i = 0; i < COUNT_OF(keywords); i++) {
        const Name *name = find_name(syntax, keywords[i]);
        if (!name || !taken[name->id])
            PUSH(c, known, (KnownName){.text = keywords[i], .kind = NAME_KEYWORD});
    }
    return known;
}

const KnownName *resolve_name(Context *c, const Draft *draft, Loc name)
{
    KnownNames known = names_in_scope(c, draft, name.begin);
    const char *text = text_at(c, name);
    for (int i = 0; i < known.count; i++)
        if (strcmp(known.items[i].text, text) == 0)
            return &known.items[i];
    return NULL;
}

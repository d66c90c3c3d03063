/* What a name stands for, found by watching the elaborator, and what the back end does with it:
 *
 *     load(...): bf16[64, 64]
 *
 *     With T=bf16 BM=64 BN=64 BK=64 on sm_90a, for large, aligned arrays:
 *     load a bf16[64, 64]: TMA into pipeline 0, of 6 stages */
#include "editing/draft.h"

#include "ir/passes.h"
#include "runtime/formatting.h"

#include <string.h>

enum { MAX_MEANINGS = 8 };

typedef struct {
    Watcher watcher;
    Loc name;
    const char *word;
    LIST(const char *) meanings;
    bool passed; /* the elaborator has come by the name, or by its arguments */
    const char *arch;
    const Variant *variant;
    Text plan;
} Inquiry;

/* A run-time extent shows as its name, or as `?`. */
static const char *extent_text(Elaborator *e, const Item *extent)
{
    if (is_exact(extent))
        return exact_text(e, extent);
    for (int i = 0; i < e->kernel->symbols.count; i++)
        if (extent->kind == ITEM_TILE && extent->value == e->symbols[i])
            return e->kernel->symbols.items[i]->name->text;
    return "?";
}

static const char *view_text(Elaborator *e, const View *view)
{
    Item extents[2 * MAX_RANK];
    int rank = view_extents(view, extents);
    const Param *param = &e->signature->params[view->param];
    Text text = {.c = e->c};
    text_printf(&text, "%s[", elem_info[param->elem].name);
    for (int axis = 0; axis < rank; axis++)
        text_printf(&text, "%s%s", axis ? ", " : "", extent_text(e, &extents[axis]));
    text_printf(&text, "], a view of %s", param->name);
    return text.data;
}

static const char *item_text(Elaborator *e, const Item *item)
{
    if (item->kind == ITEM_TILE)
        return type_string(e->c, item->value->type);
    if (item->kind == ITEM_VIEW && item->view->kind != VIEW_LIST)
        return view_text(e, item->view);
    if (item->kind == ITEM_CONSTANT && item->elem == ELEM_BOOL)
        return item->bits ? "true" : "false";
    return describe_item(e, item);
}

static void see(Watcher *watcher, Elaborator *e, const Node *node, const Item *item)
{
    Inquiry *q = (Inquiry *)watcher;
    if (node->loc.source != q->name.source)
        return;
    const char *text = q->name.source->text, *after = text + q->name.end;
    const char *start = text + node->loc.begin;
    start += strspn(start, "( \t\r\n");
    q->passed |= start == after + strspn(after, "( \t\r\n");
    if (start != text + q->name.begin || item->kind == ITEM_FN ||
        (node->kind != NODE_NAME && node->kind != NODE_CALL && node->kind != NODE_FOR &&
         node->kind != NODE_KEYWORD) ||
        q->meanings.count == MAX_MEANINGS)
        return;
    const char *meaning = format_string(e->c, "%s%s: %s", q->word,
                                        node->kind == NODE_CALL ? "(...)" : "", item_text(e, item));
    for (int i = 0; i < q->meanings.count; i++)
        if (strcmp(q->meanings.items[i], meaning) == 0)
            return;
    PUSH(e->c, q->meanings, meaning);
}

static bool has_plan(const char *word)
{
    return strcmp(word, "load") == 0 || strcmp(word, "store") == 0 || strcmp(word, "mma") == 0;
}

/* Takes the report's lines for this built-in on this line, and those indented under them. */
static void find_plan(Context *c, void *data)
{
    Inquiry *q = data;
    BackendOptions options = {.target = q->arch ? *target_named(q->arch) : *default_target(),
                              .report = true};
    text_printf(&q->plan, "\nOn %s, for large, aligned arrays:\n", options.target.name);
    Function *f = elaborate(c, q->variant);
    optimize(f);
    Facts facts;
    reference_facts(c, f, &facts);
    const char *start = format_string(c, "line %d: %s ", loc_line(q->name), q->word);
    bool taking = false, found = false;
    for (const char *line = compile_entry(c, f, &facts, "k", &options)->report; *line;) {
        const char *next = strchr(line, '\n') + 1;
        bool is_first = strncmp(line, start, strlen(start)) == 0;
        taking = is_first || (taking && *line == ' ');
        line = is_first ? strchr(line, ':') + 2 : line;
        text_put_bytes(&q->plan, line, taking ? (size_t)(next - line) : 0);
        found |= taking;
        line = next;
    }
    text_put(&q->plan, found ? "" : "no plan of its own: it is merged with another, or unused\n");
}

static void watch_variant(Context *c, Inquiry *q, const Variant *variant)
{
    Arena mark = c->arena;
    int known = q->meanings.count;
    elaborate(c, variant);
    if (!q->variant && (q->passed || q->meanings.count))
        q->variant = variant;
    if (q->meanings.count == known)
        arena_rewind(&c->arena, mark);
}

const char *describe_name(Context *c, const Draft *draft, Loc name)
{
    const KnownName *known = resolve_name(c, draft, name);
    Syntax *syntax = parse_draft(c, draft);
    Inquiry q = {
        .watcher = {see}, .name = name, .word = text_at(c, name), .arch = draft->arch, .plan.c = c};
    Text text = {.c = c};
    text_put(&text, "");
    for (int i = 0; i < syntax->program.kernel_count; i++) {
        Variants variants =
            sample_variants(c, draft, &syntax->program.kernels[i], &(Diagnostics){0});
        syntax->watcher = &q.watcher;
        for (int j = 0; j < variants.count; j++)
            watch_variant(c, &q, &variants.items[j]);
        syntax->watcher = NULL;
    }
    if (known && known->usage)
        text_printf(&text, "%s\n", known->usage);
    for (int i = 0; i < q.meanings.count; i++)
        text_printf(&text, "%s\n", q.meanings.items[i]);
    if (q.variant && known && !known->declaration.source && has_plan(q.word)) {
        if (protect(c, find_plan, &q))
            text_put(&q.plan, c->message);
        text_put(&text, q.plan.data);
    }
    if (q.variant && q.variant->signature.static_count)
        text_printf(&text, "\nThe first variant is %s [%s].\n", q.variant->kernel->name,
                    format_statics(&(TextBuffer){0}, &q.variant->signature));
    return text.data;
}

/* Checks a draft with no call at hand. Open and `auto` values are then unknown, so they are
 * guessed, and a kernel is at fault only if no guess suits it. */
#include "editing/draft.h"

#include <inttypes.h>
#include <string.h>

/* So that an answer comes between two keys. */
enum { MAX_SAMPLED_VARIANTS = 64, LARGEST_GUESS = 1 << 16 };

typedef struct {
    const char *type;
    int64_t size;
} Guess;

static const Guess guesses[] = {{"bf16", 64}, {"f32", 128}, {"i32", 64},    {"bf16", 32},
                                {"f32", 256}, {"f32", 16},  {"bf16", 1024}, {"i32", 8}};

typedef struct {
    Context *c;
    Diagnostics heard;
    int error_count;
    uint32_t reach; /* the furthest place in the draft that they point at */
} Hearing;

static void hear(void *data, Loc loc, Severity severity, const char *text)
{
    Hearing *h = data;
    PUSH(h->c, h->heard, (Diagnostic){loc, severity, format_string(h->c, "%s", text)});
    h->error_count += severity == SEVERITY_ERROR;
    if (loc.source && loc.source->index == 0)
        h->reach = MAX(h->reach, loc.begin);
}

static Hearing listen_to(Context *c, void (*body)(Context *, void *), void *data)
{
    Hearing hearing = {.c = c};
    c->listener = hear;
    c->listener_data = &hearing;
    Failure failure = protect(c, body, data);
    c->listener = NULL;
    c->listener_data = NULL;
    if (failure && !hearing.error_count)
        unwind(c, failure);
    forget_failure(c);
    return hearing;
}

typedef struct {
    const Draft *draft;
    const KernelOutline *kernel;
    Guess guess;
    int known; /* a guess that lists no more variants than this is passed over */
    bool has_guesses;
    Variants variants;
} Trial;

static bool is_type_parameter(const KernelSyntax *kernel, const Name *name)
{
    for (int i = 0; i < kernel->params.count; i++)
        if (mentions_name(kernel->params.items[i].type, name))
            return true;
    return false;
}

/* NULL if the source gives the value. */
static const char *guess_value(Context *c, const Trial *trial, int index, Ladder ladder)
{
    const KernelSyntax *kernel = trial->kernel->syntax;
    const StaticSyntax *item = &kernel->statics.items[index];
    int64_t size = trial->guess.size;
    if (ladder.count) {
        int rung = 0;
        while (rung < ladder.count - 1 && ladder.values[rung] < size)
            rung++;
        size = ladder.values[rung];
    } else if (!(trial->kernel->open >> index & 1) || item->fallback) {
        return NULL;
    } else if (is_type_parameter(kernel, item->name->name)) {
        return trial->guess.type;
    }
    return format_string(c, "%" PRId64, size);
}

static void try_guess(Context *c, void *data)
{
    Trial *trial = data;
    const KernelOutline *kernel = trial->kernel;
    LIST(Define) defines = {0};
    for (int i = 0; i < trial->draft->define_count; i++) {
        const char *text = trial->draft->defines[i];
        int length = (int)strcspn(text, "=");
        PUSH(c, defines, (Define){format_string(c, "%.*s", length, text), text + length + 1});
    }
    const Ladder *ladders = list_ladders(c, kernel, defines.items, defines.count);
    for (int i = 0; i < kernel->static_count; i++) {
        const char *value = guess_value(c, trial, i, ladders[i]);
        for (int j = 0; value && j < defines.count; j++)
            if (strcmp(defines.items[j].name, kernel->static_names[i]) == 0)
                value = NULL;
        if (value)
            PUSH(c, defines, (Define){kernel->static_names[i], value});
    }
    trial->has_guesses = defines.count > trial->draft->define_count;
    Variants variants = list_variants(c, kernel, defines.items, defines.count, NULL);
    variants.count = MIN(variants.count, MAX_SAMPLED_VARIANTS);
    trial->variants = variants.count > trial->known ? variants : (Variants){0};
    for (int i = 0; i < trial->variants.count; i++) {
        Arena mark = c->arena;
        elaborate(c, &trial->variants.items[i]); /* it reports nothing unless it fails */
        arena_rewind(&c->arena, mark);
    }
}

/* Whether the complaint is of a whole clause, as when a `require` leaves no variant. */
static bool blames_clause(const KernelOutline *kernel, Loc loc)
{
    EACH_NODE(clause, kernel->syntax->clauses)
        if (clause->loc.source == loc.source && clause->loc.begin == loc.begin &&
            clause != kernel->syntax->grid)
            return true;
    return false;
}

static void add_heard(Context *c, Diagnostics *diagnostics, const Hearing *hearing)
{
    for (int i = 0; i < hearing->heard.count; i++)
        PUSH(c, *diagnostics, hearing->heard.items[i]);
}

/* A `require` may keep some variants for one size, as the norms do those that loop over a row. */
static Variants add_rare_variants(Context *c, Trial trial, Diagnostics *diagnostics)
{
    Variants common = trial.variants;
    trial.known = common.count;
    for (trial.guess.size = 8; trial.guess.size <= LARGEST_GUESS; trial.guess.size *= 2) {
        trial.variants = (Variants){0};
        Hearing hearing = listen_to(c, try_guess, &trial);
        if (!trial.variants.count)
            continue;
        add_heard(c, diagnostics, &hearing);
        if (hearing.error_count)
            break;
        Variants all = {0, NEW_ARRAY(c, Variant, common.count + trial.variants.count)};
        for (int i = 0; i < common.count + trial.variants.count; i++)
            all.items[all.count++] =
                i < common.count ? common.items[i] : trial.variants.items[i - common.count];
        return all;
    }
    return common;
}

static bool is_better(const Hearing *a, const Hearing *b)
{
    return a->reach != b->reach ? a->reach > b->reach : a->error_count < b->error_count;
}

Variants sample_variants(Context *c, const Draft *draft, const KernelOutline *kernel,
                         Diagnostics *diagnostics)
{
    Hearing best = {0};
    bool has_guesses = true;
    for (int i = 0; i < COUNT_OF(guesses) && has_guesses; i++) {
        Trial trial = {.draft = draft, .kernel = kernel, .guess = guesses[i]};
        Hearing hearing = listen_to(c, try_guess, &trial);
        if (!hearing.error_count)
            return trial.has_guesses && kernel->listed ? add_rare_variants(c, trial, diagnostics)
                                                       : trial.variants;
        if (i == 0 || is_better(&hearing, &best))
            best = hearing;
        has_guesses = trial.has_guesses;
    }
    if (has_guesses && blames_clause(kernel, best.heard.items[0].loc)) {
        Diagnostic unchecked = {best.heard.items[0].loc, SEVERITY_WARNING,
                                "the body is not checked, since no guess at the open and `auto` "
                                "values meets this; give some to `tilec lsp` with -D"};
        PUSH(c, *diagnostics, unchecked);
        return (Variants){0};
    }
    add_heard(c, diagnostics, &best);
    return (Variants){0};
}

typedef struct {
    const Draft *draft;
    const Program *program;
} Reading;

static void read_draft(Context *c, void *data)
{
    Reading *reading = data;
    reading->program = &parse_draft(c, reading->draft)->program;
    warn_of_slips(c, reading->program);
}

bool check_draft(Context *c, const Draft *draft, Diagnostics *diagnostics)
{
    Reading reading = {.draft = draft};
    *diagnostics = listen_to(c, read_draft, &reading).heard;
    for (int i = 0; reading.program && i < reading.program->kernel_count; i++)
        sample_variants(c, draft, &reading.program->kernels[i], diagnostics);
    return reading.program;
}

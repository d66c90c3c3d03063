/* See records.h. Records are compared as the words that their file holds. A launch looks through
 * them only for a call that is new to it. */
#include "runtime/tune/records.h"

#include "runtime/formatting.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

/* ---- The fields ---- */

static const char tilec_field[] = "tilec " TILEC_VERSION;

/* Saving a file with other line ends, another indentation or a byte-order mark leaves it as it is.
 */
static uint32_t digest(Context *c, const char *bytes, size_t size)
{
    size_t skipped = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0, count = 0;
    uint8_t *kept = NEW_ARRAY(c, uint8_t, size + 1);
    for (size_t i = skipped; i < size; i++)
        if ((unsigned char)bytes[i] > ' ')
            kept[count++] = (uint8_t)bytes[i];
    return description_checksum(kept, count);
}

/* Whether the define is the last to set a top-level constant. */
static bool sets_constant(const TileModule *module, int index)
{
    const char *name = module->defines.items[index].name;
    for (int i = index + 1; i < module->defines.count; i++)
        if (strcmp(module->defines.items[i].name, name) == 0)
            return false;
    for (int i = 0; i < module->kernel_count; i++)
        if (find_static(&module->kernels[i], name) >= 0)
            return false;
    return true;
}

static const char *source_field(Context *c, const TileModule *module)
{
    Arena mark = c->arena;
    uint32_t sum = digest(c, module->file, module->file_size);
    Imports imports = module->program ? module->program->imports : (Imports){0};
    for (int i = 0; i < imports.count; i++)
        sum += digest(c, imports.items[i].text, imports.items[i].size);
    for (int i = 0; i < module->defines.count; i++) {
        const Define *define = &module->defines.items[i];
        const char *text = format_string(c, "%s=%s", define->name, define->values);
        sum += sets_constant(module, i) ? digest(c, text, strlen(text)) : 0;
    }
    arena_rewind(&c->arena, mark);
    return format_string(c, "source %08x", sum);
}

/* A compiled module has but one target for a card, so that goes unsaid. */
static const char *card_field(Context *c, const TileModule *module, const Limits *limits)
{
    const Target *target = module->target ? module->target : limits->target;
    const char *text = format_string(c, "%s, %d SMs", limits->name, limits->sm_count);
    if (module->program && target)
        text = format_string(c, "%s, %s", text, target->name);
    return as_field(c, text, strlen(text));
}

/* "x=4x1000:bf16", and then ":along0" if its elements lie along another axis than the last. */
static void put_array(Text *out, const Argument *array)
{
    int along = array->rank - 1;
    for (int axis = 0; axis < array->rank; axis++) {
        text_printf(out, "%s%" PRId64, axis ? "x" : "", array->extents[axis]);
        if (array->strides[axis] == 1 && array->strides[array->rank - 1] > 1)
            along = axis;
    }
    text_printf(out, ":%s", elem_info[array->elem].name);
    if (along != array->rank - 1)
        text_printf(out, ":along%d", along);
}

/* The arrays, and of the scalars those with a bit in `scalars`, once they are bound. Floats seldom
 * bear on speed, and are left out. */
static const char *call_field(Context *c, const Arguments *arguments, uint64_t scalars)
{
    Text out = {.c = c};
    text_put(&out, "");
    for (int i = 0; i < arguments->count; i++) {
        const Argument *arg = &arguments->args[i];
        bool is_scalar = arguments->params[i].kind == TILE_PARAM_SCALAR;
        if (is_scalar && (!(scalars >> i & 1) || elem_is_float(arg->elem)))
            continue;
        text_printf(&out, "%s%s=", out.length ? " " : "", arguments->params[i].name);
        if (is_scalar)
            text_put_int(&out, (int64_t)arg->bits);
        else if (arg->given)
            put_array(&out, arg);
        else
            text_put(&out, "none");
    }
    return out.data;
}

static const char *static_word(Context *c, const StaticValue *value)
{
    return format_string(c, "%s=%s", value->name, value->text);
}

/* ---- Reading a choice ---- */

static const char split_word[] = "split:";

bool record_names(Context *c, const Record *record, const Signature *signature)
{
    for (int i = 0; i < signature->static_count; i++)
        if (!has_words(record->fields[FIELD_CHOICE], static_word(c, &signature->statics[i])))
            return false;
    return true;
}

bool rungs_of_record(const TileKernel *kernel, const Record *record, Rungs *rungs)
{
    *rungs = (Rungs){0};
    for (int axis = 0; axis < kernel->auto_count; axis++)
        while (!has_words(record->fields[FIELD_CHOICE],
                          format_rungs(&(TextBuffer){0}, kernel, rungs, axis)))
            if (++rungs->of[axis] == kernel->autos[axis].ladder.count)
                return false;
    return true;
}

int split_of_record(const Record *record)
{
    const char *digits = find_word(record->fields[FIELD_CHOICE], split_word, strlen(split_word));
    long split = digits ? strtol(digits, NULL, 10) : 1;
    return (int)MIN(MAX(split, 1), UINT8_MAX);
}

/* ---- Following records ---- */

typedef struct {
    TileKernel *kernel;
    Arguments *arguments;
    const Limits *limits;
    Choice *choice;
    const char *note;
    TileError error;
} Lookup;

/* Whether a step succeeded. A failure that is the record's own only rules that record out. */
static bool succeeds(Context *c, Lookup *s, TileStatus status)
{
    if (status == TILE_ERROR_HOST_MEMORY)
        unwind(c, FAILURE_MEMORY);
    if (status == TILE_ERROR_INTERNAL)
        fail_internal(c, "%s", s->error.message);
    return !status;
}

/* The arrays may lie otherwise than those that were timed, and then the choice may not fit. */
static bool can_run(Context *c, Lookup *s, const Choice *choice)
{
    const KernelVariant *variant = choice->variant;
    for (int i = 0; i < variant->entry_count; i++)
        if (MAX(variant->entries[i].facts.split, 1) == choice->split &&
            entry_suits(&variant->entries[i], choice, s->arguments, s->limits))
            return true;
    if (!variant->source)
        return false;
    const Profile *profile;
    BackendOptions options = backend_options(s->kernel->module, s->limits);
    return succeeds(c, s,
                    find_profile(s->kernel, choice, s->arguments, &options, &profile, &s->error));
}

/* Binds the arguments to the record's choice, if that is one which the call could get. */
static bool bind_record(Context *c, Lookup *s, const Record *record, Choice *choice)
{
    Rungs rungs;
    TileKernel *fixed;
    if (!rungs_of_record(s->kernel, record, &rungs) ||
        !succeeds(c, s, fix_rungs(s->kernel, &rungs, &fixed, &s->error)) ||
        !succeeds(c, s,
                  choose_variant(kernel_for_gpu(fixed, s->limits), s->arguments,
                                 s->limits->sm_count, choice, &s->error)))
        return false;
    choice->split = split_of_record(record);
    choice->record = record;
    for (int i = 0; i < choice->list->count; i++) {
        choice->variant = choice->list->items[i];
        if (record_names(c, record, choice->variant->signature) &&
            !bind_arguments(choice->variant->signature, s->arguments, &choice->call).kind)
            return has_words(call_field(c, s->arguments, UINT64_MAX), record->fields[FIELD_CALL]) &&
                   can_run(c, s, choice);
    }
    return false;
}

/* Calls that differ in a scalar which the record names must not share a plan. */
static void heed_scalars(Context *c, TileKernel *kernel, const Record *record)
{
    for (int i = 0; i < kernel->param_count; i++) {
        const char *prefix = format_string(c, "%s=", kernel->params[i].name);
        if (kernel->params[i].kind == TILE_PARAM_SCALAR &&
            find_word(record->fields[FIELD_CALL], prefix, strlen(prefix)))
            atomic_fetch_or(&kernel->deciding_scalars, 1ULL << i);
    }
}

static void search_records(Context *c, void *data)
{
    Lookup *s = data;
    const TileModule *module = s->kernel->module;
    const char *card = card_field(c, module, s->limits), *other_card = NULL;
    const char *arrays = call_field(c, s->arguments, 0);
    long long least = LLONG_MAX;
    bool knows_card = false;
    for (const Record *at = atomic_load(&module->records); at; at = at->next) {
        if (at->owner ? at->owner != s->kernel
                      : strcmp(at->fields[FIELD_KERNEL], s->kernel->name) != 0)
            continue;
        if (strcmp(at->fields[FIELD_CARD], card) != 0) {
            other_card = at->owner ? other_card : at->fields[FIELD_CARD];
            continue;
        }
        knows_card = true;
        Choice choice;
        long long time = at->owner ? -1 : strtoll(at->fields[FIELD_TIME], NULL, 10);
        if (time >= least || !has_words(at->fields[FIELD_CALL], arrays))
            continue;
        heed_scalars(c, s->kernel, at);
        if (bind_record(c, s, at, &choice)) {
            *s->choice = choice;
            least = time;
        }
    }
    if (s->choice->record)
        bind_scalars(s->choice->variant->signature, s->choice->call.symbols, s->arguments);
    if (other_card && !knows_card)
        s->note = format_string(c, "%s: its tuning is not used: that is for %s, and this is %s",
                                s->kernel->name, other_card, card);
}

TileStatus follow_records(TileKernel *kernel, Arguments *arguments, const Limits *limits,
                          Choice *choice, TileError *error)
{
    choice->record = NULL;
    if (!limits || !atomic_load(&kernel->module->records))
        return TILE_OK;
    Context c = {0};
    Lookup lookup = {kernel, arguments, limits, choice, .note = NULL};
    TileStatus status = attempt(&c, search_records, &lookup, error);
    if (!status && lookup.note)
        status = note_once(kernel->module, lookup.note, error);
    arena_release(&c.arena);
    return status;
}

/* ---- Adding records ---- */

typedef struct {
    TileModule *module;
    Records records;
    const Measurement *measurement; /* what they come from: this, or */
    const char *path;
    Text note;
} Adding;

static void keep_records(Context *c, void *data)
{
    Adding *a = data;
    const Record *first = atomic_load(&a->module->records);
    for (int i = 0; i < a->records.count; i++) {
        Record *kept = NEW(c, Record);
        *kept = a->records.items[i];
        for (int field = 0; field < FIELD_COUNT; field++)
            kept->fields[field] = format_string(c, "%s", kept->fields[field]);
        kept->given = kept->given ? format_string(c, "%s", kept->given) : NULL;
        kept->next = first;
        first = kept;
    }
    atomic_store(&a->module->records, first);
}

/* Runs `make` in `c`, and keeps the records that it leaves. */
static TileStatus add_records(Context *c, void (*make)(Context *, void *), Adding *a,
                              TileError *error)
{
    TRY(attempt(c, make, a, error));
    if (a->note.length)
        TRY(note_once(a->module, a->note.data, error));
    lock_acquire(&a->module->lock);
    TileStatus status = module_attempt(a->module, keep_records, a, error);
    lock_release(&a->module->lock);
    return status;
}

static void describe_measurement(Context *c, void *data)
{
    Adding *a = data;
    const Measurement *m = a->measurement;
    const Signature *signature = m->choice->variant->signature;
    uint64_t scalars = atomic_load(&m->raced->deciding_scalars);
    for (int i = 0; i < signature->param_count; i++)
        scalars |= (uint64_t)(signature->params[i].elem == ELEM_BOOL) << i;
    Text choice = {.c = c}, given = {.c = c};
    text_put(&choice, "");
    text_put(&given, "");
    for (int i = 0; i < signature->static_count; i++) {
        const char *word = static_word(c, &signature->statics[i]);
        text_printf(&choice, "%s ", word);
        if (!(m->varied >> i & 1))
            text_printf(&given, "%s ", word);
    }
    if (m->choice->split > 1)
        text_printf(&choice, "%s%d", split_word, m->choice->split);
    PUSH(c, a->records,
         (Record){.fields = {[FIELD_KERNEL] = m->raced->name,
                             [FIELD_CARD] = card_field(c, a->module, m->limits),
                             [FIELD_CALL] = call_field(c, m->arguments, scalars),
                             [FIELD_CHOICE] = as_field(c, choice.data, choice.length),
                             [FIELD_TIME] = format_string(c, "%lld ns", llround(m->seconds * 1e9)),
                             [FIELD_TILEC] = tilec_field,
                             [FIELD_SOURCE] = source_field(c, a->module)},
                  .owner = m->winner,
                  .given = given.data});
}

TileStatus record_measurement(const Measurement *measurement, TileError *error)
{
    Context c = {0};
    Adding adding = {.module = measurement->raced->module, .measurement = measurement};
    TileStatus status = add_records(&c, describe_measurement, &adding, error);
    arena_release(&c.arena);
    return status;
}

static bool has_kernel(const TileModule *module, const char *name)
{
    for (int i = 0; i < module->kernel_count; i++)
        if (strcmp(module->kernels[i].name, name) == 0)
            return true;
    return false;
}

/* A file may serve several modules, so records of kernels that this one lacks are not stale. */
static void drop_stale(Context *c, void *data)
{
    Adding *a = data;
    const char *source = source_field(c, a->module), *name = a->module->name;
    Record first_stale = {0};
    int fresh = 0, stale = 0;
    for (int i = 0; i < a->records.count; i++) {
        Record record = a->records.items[i];
        if (!has_kernel(a->module, record.fields[FIELD_KERNEL]))
            continue;
        if (strcmp(record.fields[FIELD_TILEC], tilec_field) == 0 &&
            strcmp(record.fields[FIELD_SOURCE], source) == 0)
            a->records.items[fresh++] = record;
        else if (!stale++)
            first_stale = record;
    }
    a->records.count = fresh;
    if (!fresh && !stale)
        text_printf(&a->note, "%s has no tuning for any kernel of %s", a->path, name);
    if (!stale)
        return;
    text_printf(&a->note, "%s:%d: this tuning of `%s` is stale, and is not used: ", a->path,
                first_stale.line, first_stale.fields[FIELD_KERNEL]);
    if (strcmp(first_stale.fields[FIELD_TILEC], tilec_field) != 0)
        text_printf(&a->note, "it is from %s, and this is %s", first_stale.fields[FIELD_TILEC],
                    tilec_field);
    else
        text_printf(&a->note, "it was measured on another source than %s", name);
    if (stale > 1)
        text_printf(&a->note, "; so %s %d more", stale == 2 ? "is" : "are", stale - 1);
    text_put(&a->note, "\ntune again, or delete what is stale");
}

TileStatus tile_module_load_tuning(TileModule *module, const char *path, TileError *error)
{
    if (!module || !path)
        return error_null(error, __func__, module ? "path" : "module");
    if (module->flags & TILE_REPRODUCIBLE) {
        TextBuffer note = {0};
        buffer_printf(&note, "%s is not used: %s is reproducible, and tuning could change its bits",
                      path, module->name);
        TRY(note_once(module, note.text, error));
        return error_clear(error);
    }
    Context c = {0};
    Adding adding = {.module = module, .path = path, .note.c = &c};
    TileStatus status = read_tuning_file(&c, path, &adding.records, error);
    if (!status)
        status = add_records(&c, drop_stale, &adding, error);
    arena_release(&c.arena);
    return status ? status : error_clear(error);
}

/* ---- Saving ---- */

typedef struct {
    const TileKernel *kernel;
    Records records;
} Saving;

static void collect_measured(Context *c, void *data)
{
    Saving *s = data;
    for (const Record *at = atomic_load(&s->kernel->module->records); at; at = at->next)
        if (at->owner && at->owner->index == s->kernel->index)
            PUSH(c, s->records, *at);
}

TileStatus tile_kernel_save_tuning(const TileKernel *kernel, const char *path, TileError *error)
{
    if (!kernel || !path)
        return error_null(error, __func__, kernel ? "path" : "kernel");
    Context c = {0};
    Saving saving = {.kernel = kernel};
    TileStatus status = attempt(&c, collect_measured, &saving, error);
    if (!status && !saving.records.count)
        status = error_set(error, TILE_ERROR_USAGE, "there is nothing to save; tune it first");
    if (!status)
        status = merge_tuning_file(path, &saving.records, error);
    arena_release(&c.arena);
    return error_conclude(error, status, kernel->name);
}

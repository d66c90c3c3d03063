/* From a variant to a function that can be launched: pick or compile an entry, hold it against the
 * GPU's limits, and have the driver load it. The limits are checked here because the driver answers
 * nearly all of them with a bare "invalid value". */
#include "runtime/module.h"

#include "runtime/formatting.h"

#include <stdlib.h>

enum { PORTABLE_CLUSTER = 8, LARGEST_CLUSTER = 16, SHARED_WITHOUT_OPT_IN = 48 << 10 };

typedef struct {
    TileKernel *kernel;
    ContextState *state;
    KernelVariant *variant;
    const Choice *choice;
    const Arguments *arguments;
    Facts facts; /* of the call, from source */
    BackendOptions options;
    Context *work;
    const Function *function; /* of the variant, in `work` */
    Arch arch;
    Excerpt code;
    TextBuffer misfit;  /* the last limit that an entry was over */
    Loaded loaded;      /* what is being made */
    const Loaded *kept; /* and its copy in the store */
} Loading;

static const Image *image_of(const Loading *l)
{
    return best_part(l->kernel->module, &l->state->limits);
}

static bool is_for_this_gpu(const Loading *l)
{
    return arch_runs_on(&l->arch, l->state->limits.capability);
}

static TileStatus advise_arch(const Loading *l, TileStatus status, TileError *error)
{
    const Target *best = l->state->limits.target;
    if (best)
        error_append(error, "\nfor this GPU, compile with --arch %s", best->name);
    else
        error_append(error, "\ntilec needs a GPU of %s or later", targets[0].name);
    return status;
}

typedef struct {
    TileStatus code;
    const char *what, *remedy;
} Resource;

static const Resource shared_memory = {TILE_ERROR_SHARED_LIMIT, "bytes of shared memory",
                                       "use smaller tiles, or a smaller hint(stages =)"};
static const Resource block_threads = {TILE_ERROR_THREAD_LIMIT, "threads in a block",
                                       "use smaller tiles, or a smaller hint(warps =)"};
static const Resource cluster_blocks = {
    TILE_ERROR_GRID_LIMIT, "blocks in a cluster",
    "use smaller tiles in a loop, or open the source on this GPU"};

static TileStatus check_limit(Loading *l, Resource resource, int needed, int limit,
                              TileError *error)
{
    const Signature *signature = l->variant->signature;
    if (needed <= limit)
        return TILE_OK;
    l->misfit.length = 0;
    buffer_printf(&l->misfit, "it needs %d %s, over the limit: GPU %d allows no more than %d",
                  needed, resource.what, l->state->device, limit);
    error_set(error, resource.code, "loading entry %s", l->loaded.entry->name);
    if (signature->static_count)
        error_append(error, " (%s)", format_statics(&(TextBuffer){0}, signature));
    error_append(error, ": %s\n%s", l->misfit.text, resource.remedy);
    return l->variant->source ? resource.code : advise_arch(l, resource.code, error);
}

static TileStatus check_limits(Loading *l, TileError *error)
{
    const Entry *entry = l->loaded.entry;
    const Limits *limits = &l->state->limits;
    TRY(check_limit(l, shared_memory, entry->shared_bytes, limits->shared_per_block, error));
    TRY(check_limit(l, block_threads, entry->threads, limits->threads_per_block, error));
    return check_limit(l, cluster_blocks, entry->cluster,
                       limits->has_clusters ? LARGEST_CLUSTER : 1, error);
}

/* The driver saw an excerpt, so its line numbers are turned back into the module's. */
static void append_log(const char *log, const Excerpt *code, TileError *error)
{
    if (*log)
        error_append(error, "\nthe JIT log:\n");
    for (const char *at; (at = strstr(log, "line "));) {
        char *end;
        at += strlen("line ");
        unsigned long line = strtoul(at, &end, 10);
        error_append(error, "%.*s", (int)(at - log), log);
        if (end != at)
            error_append(error, "%lu",
                         line + (line > (unsigned)code->preamble_lines ? code->skipped_lines : 0));
        log = end;
    }
    size_t length = strlen(log);
    error_append(error, "%.*s", (int)(length - (length && log[length - 1] == '\n')), log);
}

static TileStatus explain_load(const Loading *l, CUresult result, const char *log, TileError *error)
{
    const char *call = "cuModuleLoadDataEx";
    bool rejected = result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_INVALID_IMAGE;
    TileStatus code = rejected ? TILE_ERROR_JIT : TILE_OK;
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || (rejected && !is_for_this_gpu(l)))
        code = TILE_ERROR_ARCH;
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        code = TILE_ERROR_OLD_DRIVER;
    TextBuffer step = {0};
    buffer_printf(&step, "loading entry %s of %s", l->loaded.entry->name, l->kernel->module->name);
    if (!code)
        return driver_check(error, result, call, "%s", step.text);

    driver_fail(error, code, result, call, "%s", step.text);
    append_log(log, &l->code, error);
    if (code == TILE_ERROR_ARCH)
        error_append(error, "\nthe module is for %s, and GPU %d is sm_%d",
                     l->variant->source ? l->arch.name : l->kernel->module->arches,
                     l->state->device, l->state->limits.capability);
    else if (code == TILE_ERROR_OLD_DRIVER)
        error_append(error, "\nthe PTX version is too new for the driver: update the driver, or "
                            "compile to a .cubin");
    else if (l->variant->source)
        error_append(error, "\ntilec wrote this PTX, so this is a bug in tilec: please report it");
    else
        error_append(error, "\nthe module is damaged: compile it again from its source");
    return advise_arch(l, code, error);
}

static TileStatus load_code(Loading *l, SharedCode **code, TileError *error)
{
    const Image *image = image_of(l);
    size_t size = image->kind == IMAGE_CUBIN ? image->size : strlen(l->code.text);
    *code = code_find(l->state->id, l->code.text, size);
    if (*code)
        return TILE_OK;
    char log[4096] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(uintptr_t)(sizeof log - 1)};
    CUmodule made;
    CUresult result =
        driver.cuModuleLoadDataEx(&made, l->code.text, COUNT_OF(options), options, values);
    if (result)
        return explain_load(l, result, log, error);
    *code = code_add(l->state->id, l->code.text, size, made, NULL);
    return *code ? TILE_OK : error_no_memory(error);
}

static TileStatus load_function(Loading *l, TileError *error)
{
    Loaded *loaded = &l->loaded;
    const char *name = loaded->entry->name;
    SharedCode **code =
        l->kernel->module->image.kind == IMAGE_CUBIN ? &l->state->cubin : &loaded->code;
    if (!*code)
        TRY(load_code(l, code, error));
    CUresult result = driver.cuModuleGetFunction(&loaded->function, (*code)->module, name);
    if (result != CUDA_ERROR_NOT_FOUND)
        return driver_check(error, result, "cuModuleGetFunction", "finding entry %s", name);
    driver_fail(error, TILE_ERROR_MODULE, result, "cuModuleGetFunction", "finding entry %s", name);
    error_append(error, "\nthe module is damaged: compile it again from its source");
    return TILE_ERROR_MODULE;
}

/* How many clusters of `size` can run at once; 0 if not even one. */
static TileStatus count_clusters(const Loaded *loaded, int size, int *count, TileError *error)
{
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {size, 1, 1}};
    CUlaunchConfig config = {size,
                             1,
                             1,
                             loaded->entry->threads,
                             1,
                             1,
                             loaded->entry->shared_bytes,
                             .attrs = &cluster,
                             .numAttrs = 1};
    *count = 0;
    CUresult result = driver.cuOccupancyMaxActiveClusters(count, loaded->function, &config);
    return driver_check(error, result == CUDA_ERROR_INVALID_CLUSTER_SIZE ? CUDA_SUCCESS : result,
                        "cuOccupancyMaxActiveClusters", "asking about clusters of %d", size);
}

static int next_smaller_cluster(int size)
{
    return size > PORTABLE_CLUSTER ? PORTABLE_CLUSTER : size - 1;
}

static TileStatus configure_cluster(Loading *l, TileError *error)
{
    Loaded *loaded = &l->loaded;
    int size = loaded->entry->cluster, count;
    if (size > PORTABLE_CLUSTER)
        TRY(DRIVER(error, cuFuncSetAttribute,
                   (loaded->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                   "allowing clusters of %d", size));
    TRY(count_clusters(loaded, size, &count, error));
    if (count == 0)
        return check_limit(l, cluster_blocks, size, size - 1, error);
    /* The SMs come in groups that clusters cannot straddle, so fewer may fit than a division says.
     */
    loaded->max_clusters = MIN(loaded->max_clusters, count);
    return TILE_OK;
}

static TileStatus map_record(Loaded *loaded, TileError *error)
{
    void *memory;
    TRY(DRIVER(error, cuMemHostAlloc, (&memory, sizeof(AssertRecord), CU_MEMHOSTALLOC_DEVICEMAP),
               "allocating a record for asserts"));
    loaded->record = memset(memory, 0, sizeof(AssertRecord));
    return DRIVER(error, cuMemHostGetDevicePointer, (&loaded->record_on_device, memory, 0),
                  "mapping the record for asserts");
}

static TileStatus configure(Loading *l, TileError *error)
{
    Loaded *loaded = &l->loaded;
    const Entry *entry = loaded->entry;
    int threads;
    TRY(DRIVER(error, cuFuncGetAttribute,
               (&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, loaded->function),
               "asking how many threads entry %s can have", entry->name));
    TRY(check_limit(l, block_threads, entry->threads, threads, error));
    if (entry->shared_bytes > SHARED_WITHOUT_OPT_IN)
        TRY(DRIVER(error, cuFuncSetAttribute,
                   (loaded->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    entry->shared_bytes),
                   "asking for %d bytes of shared memory", entry->shared_bytes));
    if (entry->resident)
        loaded->max_clusters =
            MAX(1, (int64_t)l->state->limits.sm_count * entry->resident / entry->cluster);
    if (entry->cluster > 1)
        TRY(configure_cluster(l, error));
    for (int i = 0; i < entry->recipe_count; i++)
        if (entry->recipes[i].kind == RECIPE_STATUS)
            return map_record(loaded, error);
    return TILE_OK;
}

void unload(Loaded *loaded, bool context_is_alive)
{
    code_release(loaded->code, context_is_alive);
    if (loaded->record && context_is_alive)
        driver.cuMemFreeHost(loaded->record);
}

static uint64_t hash_address(const void *address)
{
    return hash_bytes(0, &address, sizeof address);
}

static bool is_entry(const void *item, const void *entry)
{
    return ((const Loaded *)item)->entry == entry;
}

const Loaded *find_loaded(const ContextState *state, const Entry *entry)
{
    return table_find(&state->loaded, hash_address(entry), is_entry, entry);
}

/* The grid's size is left out, as only some entries heed it. */
static uint64_t hash_facts(const Loading *l)
{
    const Signature *signature = l->variant->signature;
    uint64_t hash = hash_address(signature);
    hash = hash_bytes(hash, l->facts.arrays, signature->param_count * sizeof(ArrayFacts));
    return hash_bytes(hash, l->facts.symbols, signature->symbol_count * sizeof(SymbolFacts));
}

static bool packs_alike(const Entry *entry, const Facts *wants)
{
    return entry->pack_limits & wants->pack_limit &&
           (entry->packed == 1 || entry->reproducible || entry->pack_axis == wants->pack_axis);
}

static bool was_compiled_for(const void *item, const void *key)
{
    const Loaded *loaded = item;
    const Loading *l = key;
    const Facts *has = &loaded->entry->facts, *wants = &l->facts;
    return loaded->signature == l->variant->signature &&
           (!loaded->entry->heeds_grid || has->grid == wants->grid) &&
           packs_alike(loaded->entry, wants) && has->is_brief == wants->is_brief &&
           MAX(has->split, 1) == MAX(wants->split, 1) && has->small_terms == wants->small_terms &&
           has->fits_launch == wants->fits_launch && has->in_pairs == wants->in_pairs &&
           has->link == wants->link &&
           memcmp(has->arrays, wants->arrays, sizeof has->arrays) == 0 &&
           memcmp(has->scalars, wants->scalars, sizeof has->scalars) == 0 &&
           memcmp(has->symbols, wants->symbols, sizeof has->symbols) == 0;
}

static Entry *copy_entry(Context *c, const Entry *entry)
{
    Entry *copy = NEW(c, Entry);
    *copy = *entry;
    copy->ptx = NULL;
    copy->name = format_string(c, "%s", entry->name);
    copy->recipes = NEW_ARRAY(c, Recipe, entry->recipe_count);
    for (int i = 0; i < entry->recipe_count; i++)
        copy->recipes[i] = entry->recipes[i];
    copy->asserts = NEW_ARRAY(c, AssertSite, entry->assert_count);
    for (int i = 0; i < entry->assert_count; i++)
        copy->asserts[i] =
            (AssertSite){format_string(c, "%s", entry->asserts[i].file),
                         format_string(c, "%s", entry->asserts[i].why), entry->asserts[i].line};
    return copy;
}

static void keep(Context *c, void *data)
{
    Loading *l = data;
    Loaded *loaded = NEW(c, Loaded);
    *loaded = l->loaded;
    if (l->variant->source) {
        Entry *entry = copy_entry(c, loaded->entry);
        entry->facts = l->facts; /* all that it was asked for, by which it is found again */
        loaded->entry = entry;
    }
    loaded->next_of_context = l->state->all;
    loaded->next_asserting = atomic_load(&l->state->asserting);
    table_add(c, &l->state->loaded,
              l->variant->source ? hash_facts(l) : hash_address(loaded->entry), loaded);
    l->kept = l->state->all = loaded;
    if (loaded->record)
        atomic_store(&l->state->asserting, loaded);
}

/* Later calls then pass over the entry at once, and a user can find out why they are slow. */
static void keep_misfit(Context *c, void *data)
{
    Loading *l = data;
    TileModule *module = l->kernel->module;
    const Target *best = l->state->limits.target;
    Note *note = NEW(c, Note);
    note->text = format_string(c,
                               "%s: launches pass over entry %s of %s, which costs speed: %s\n"
                               "for this GPU, compile with --arch %s",
                               l->kernel->name, l->loaded.entry->name, module->name, l->misfit.text,
                               best ? best->name : targets[0].name);
    l->loaded.misfit = format_string(c, "%s", l->misfit.text);
    keep(c, l);
    add_note(module, note);
}

static void begin_entry(Loading *l, const Entry *entry)
{
    l->loaded = (Loaded){.state = l->state, .signature = l->variant->signature, .entry = entry};
}

static TileStatus load_entry(Loading *l, TileError *error)
{
    /* For another GPU, that is the thing to say, and the driver's log says it best. */
    if (is_for_this_gpu(l))
        TRY(check_limits(l, error));
    TileStatus status = load_function(l, error);
    if (!status)
        status = configure(l, error);
    if (!status)
        status = module_attempt(l->kernel->module, keep, l, error);
    if (status)
        unload(&l->loaded, true);
    return status;
}

static void optimize_variant(Context *c, void *data)
{
    Loading *l = data;
    l->function = optimized_function(c, l->variant->source);
}

static void keep_uses(Context *c, void *data)
{
    Loading *l = data;
    atomic_store(&l->variant->uses, find_array_uses(c, l->function));
}

/* False before the variant's first compilation, which finds the facts that it can use. */
static bool find_facts(Loading *l)
{
    const ArrayUses *uses = atomic_load(&l->variant->uses);
    if (uses)
        facts_of_choice(l->choice, uses, l->arguments, &l->facts);
    return uses;
}

static void compile(Context *c, void *data)
{
    Loading *l = data;
    /* It has no number: the same text is what our code cache and the driver's know again. */
    Entry *entry = compile_alone(c, l->function, &l->facts, &l->options);
    l->code = (Excerpt){.text = standalone_ptx(c, l->kernel->module, entry, &l->options)};
    begin_entry(l, entry);
    l->loaded.cluster_limit = l->options.target.max_cluster;
}

/* Finds the target and the facts. The caller holds the module's lock. */
static TileStatus begin_compiling(Loading *l, TileError *error)
{
    TileModule *module = l->kernel->module;
    const Limits *limits = &l->state->limits;
    if (!module->target && !limits->target)
        return advise_arch(l,
                           error_set(error, TILE_ERROR_ARCH, "GPU %d is sm_%d", l->state->device,
                                     limits->capability),
                           error);
    l->options = backend_options(module, limits);
    const Target *target = &l->options.target;
    l->arch = (Arch){.capability = target->capability, .reach = target->reach};
    strncpy(l->arch.name, target->name, sizeof l->arch.name - 1);
    TRY(attempt(l->work, optimize_variant, l, error));
    if (!atomic_load(&l->variant->uses))
        TRY(module_attempt(module, keep_uses, l, error));
    find_facts(l);
    return TILE_OK;
}

static TileStatus load_from_source(Loading *l, TileError *error)
{
    Target *target = &l->options.target;
    TRY(begin_compiling(l, error));
    for (;;) {
        TRY(attempt(l->work, compile, l, error));
        TileStatus status = load_entry(l, error);
        /* Only a loaded function can ask whether its cluster fits. If not, plan a smaller one. */
        if (status != TILE_ERROR_GRID_LIMIT || l->loaded.entry->cluster > target->max_cluster)
            return status;
        target->max_cluster = next_smaller_cluster(l->loaded.entry->cluster);
    }
}

static bool can_take_call(const Loading *l, const Entry *entry)
{
    return is_split_as_chosen(entry, l->choice) &&
           facts_hold(&entry->facts, l->variant->signature, l->arguments, &l->choice->call, NULL);
}

static void cut(Context *c, void *data)
{
    Loading *l = data;
    const Image *image = image_of(l);
    l->code = image->kind == IMAGE_PTX ? cut_entry(c, image, l->loaded.entry->name)
                                       : (Excerpt){.text = image->bytes};
}

static bool is_over_limit(TileStatus status)
{
    return status == TILE_ERROR_SHARED_LIMIT || status == TILE_ERROR_THREAD_LIMIT ||
           status == TILE_ERROR_GRID_LIMIT;
}

static TileStatus load_compiled(Loading *l, TileError *error)
{
    TileStatus status = TILE_OK;
    l->arch = image_of(l)->arch;
    for (int i = 0; i < l->variant->entry_count; i++) {
        const Entry *entry = &l->variant->entries[i];
        if (!can_take_call(l, entry))
            continue;
        l->kept = find_loaded(l->state, entry);
        if (l->kept && !l->kept->misfit)
            return TILE_OK;
        begin_entry(l, entry);
        TRY(attempt(l->work, cut, l, error));
        status = load_entry(l, error);
        if (!is_over_limit(status))
            return status;
        begin_entry(l, entry);
        if (!l->kept)
            TRY(module_attempt(l->kernel->module, keep_misfit, l, error));
    }
    return status ? status
                  : explain_missing_entry(l->kernel->module, &l->state->limits, l->choice,
                                          l->arguments, error);
}

/* Takes no lock. NULL if the entry that the call should get is not loaded yet. */
static const Loaded *find_ready(Loading *l)
{
    if (l->variant->source)
        return find_facts(l) ? table_find(&l->state->loaded, hash_facts(l), was_compiled_for, l)
                             : NULL;
    for (int i = 0; i < l->variant->entry_count; i++) {
        if (!can_take_call(l, &l->variant->entries[i]))
            continue;
        const Loaded *loaded = find_loaded(l->state, &l->variant->entries[i]);
        if (!loaded || !loaded->misfit)
            return loaded;
    }
    return NULL;
}

static TileStatus load_outside_capture(Loading *l, TileError *error)
{
    CUstreamCaptureMode mode;
    TRY(relax_capture(&mode, error));
    Context work = {.color = l->kernel->module->flags & TILE_COLOR};
    l->work = &work;
    TileStatus status = l->variant->source ? load_from_source(l, error) : load_compiled(l, error);
    l->work = NULL;
    arena_release(&work.arena);
    return restore_capture(mode, status, error);
}

TileStatus find_entry(TileKernel *kernel, ContextState *state, const Choice *choice,
                      const Arguments *arguments, const Loaded **found, TileError *error)
{
    Loading l = {kernel, state, choice->variant, choice, .arguments = arguments};
    *found = find_ready(&l);
    if (*found)
        return TILE_OK;
    lock_acquire(&kernel->module->lock);
    l.kept = find_ready(&l);
    TileStatus status = l.kept ? TILE_OK : load_outside_capture(&l, error);
    lock_release(&kernel->module->lock);
    *found = l.kept;
    return status;
}

static bool is_wanted(const Batch *batch, const Loading *l)
{
    for (int i = 0; i < batch->wanted.count; i++)
        if (batch->wanted.items[i].variant == l->variant &&
            memcmp(&batch->wanted.items[i].facts, &l->facts, sizeof l->facts) == 0)
            return true;
    return false;
}

/* Of a compiled module: takes the facts of the first entry that holds. False if none does. */
static bool pick_entry(Loading *l)
{
    for (int i = 0; i < l->variant->entry_count; i++)
        if (can_take_call(l, &l->variant->entries[i])) {
            begin_entry(l, &l->variant->entries[i]);
            l->facts = l->loaded.entry->facts;
            return true;
        }
    return false;
}

static TileStatus make_code(Loading *l, TileError *error)
{
    TileModule *module = l->kernel->module;
    if (!l->variant->source)
        return module->image.kind == IMAGE_PTX && l->loaded.entry ? attempt(l->work, cut, l, error)
                                                                  : TILE_OK;
    lock_acquire(&module->lock);
    TileStatus status = begin_compiling(l, error);
    lock_release(&module->lock);
    return status ? status : attempt(l->work, compile, l, error);
}

typedef struct {
    Batch *batch;
    Wanted wanted;
} Wanting;

static void add_wanted(Context *c, void *data)
{
    Wanting *w = data;
    w->wanted.text = w->wanted.text ? format_string(c, "%s", w->wanted.text) : NULL;
    PUSH(c, w->batch->wanted, w->wanted);
}

TileStatus want_entry(Batch *batch, size_t call, TileKernel *kernel, ContextState *state,
                      const Choice *choice, const Arguments *arguments, TileError *error)
{
    Context work = {.color = kernel->module->flags & TILE_COLOR};
    Loading l = {kernel, state, choice->variant, choice, .arguments = arguments, .work = &work};
    int64_t blocks;
    TRY(count_blocks(&choice->call, &blocks, error));
    if (!blocks || find_ready(&l) ||
        ((l.variant->source ? find_facts(&l) : pick_entry(&l)) && is_wanted(batch, &l)))
        return TILE_OK;
    TileStatus status = make_code(&l, error);
    if (!status)
        status = attempt(&batch->store, add_wanted,
                         &(Wanting){batch, {l.variant, l.facts, call, l.code.text, NULL}}, error);
    arena_release(&work.arena);
    return status;
}

/* A module in a context: finding the context for a call, hearing of failed asserts, waiting, and
 * closing. A caller may destroy a context at any time, and all that the module had there goes with
 * it. So a site is keyed by the context's id, and is touched only while that is known to be alive.
 */
#include "runtime/module.h"

/* Sets `first` to the first array that has any bytes, or -1, and `device` to its GPU. */
static TileStatus locate_arrays(const Arguments *arguments, int *first, int *device,
                                TileError *error)
{
    Allocation found = {0};
    for (int i = 0; i < arguments->count; i++) {
        Span span = arguments->spans[i];
        const char *name = arguments->params[i].name;
        if (span.begin == span.end)
            continue;
        TRY(check_device_bytes(name, span.begin, span.end, &found, error));
        if (*first < 0) {
            *first = i;
            *device = found.device;
        }
        if (found.device != *device)
            return error_set(error, TILE_ERROR_ARGUMENT,
                             "`%s` is on GPU %d, but `%s` is on GPU %d\n"
                             "put all the arrays on one GPU",
                             name, found.device, arguments->params[*first].name, *device);
    }
    return TILE_OK;
}

TileStatus enter_for_arguments(Scope *scope, TileKernel *kernel, Arguments *arguments, void *stream,
                               TileError *error)
{
    CUcontext current;
    int first = -1, device = ANY_DEVICE;
    TRY(driver_start(&current, error));
    TileStatus status = locate_arrays(arguments, &first, &device, error);
    if (status == TILE_ERROR_ARGUMENT) {
        /* A wrong type or extent makes a good buffer look too short, and is the better thing to
         * say. */
        Choice choice;
        TRY(choose_variant(kernel, arguments, HOST_NUM_SMS, &choice, error));
    }
    TRY(status);
    TRY(scope_enter(scope, current, stream, device, error));
    if (first >= 0 && scope->device != device)
        return scope_leave(scope,
                           error_set(error, TILE_ERROR_ARGUMENT,
                                     "`%s` is on GPU %d, but the stream is on GPU %d\n"
                                     "pass a stream of the arrays' GPU",
                                     arguments->params[first].name, device, scope->device),
                           error);
    return TILE_OK;
}

Site *find_site(TileModule *module, unsigned long long context_id)
{
    Site *site = atomic_load(&module->sites);
    while (site && site->scope.id != context_id)
        site = site->next;
    return site;
}

static TileStatus add_site(TileModule *module, const Scope *scope, Site **site, TileError *error)
{
    Limits limits;
    *site = find_site(module, scope->id);
    if (*site)
        return TILE_OK;
    TRY(device_limits(scope->device, &limits, error));
    *site = arena_alloc(&module->store.arena, sizeof **site);
    if (!*site)
        return error_no_memory(error);
    (*site)->scope = *scope;
    (*site)->limits = limits;
    (*site)->next = atomic_load(&module->sites);
    atomic_store(&module->sites, *site);
    return TILE_OK;
}

TileStatus need_site(TileModule *module, const Scope *scope, Site **site, TileError *error)
{
    *site = find_site(module, scope->id);
    if (*site)
        return TILE_OK;
    pthread_mutex_lock(&module->lock);
    TileStatus status = add_site(module, scope, site, error);
    pthread_mutex_unlock(&module->lock);
    return status;
}

TileStatus collect_asserts(Site *site, TileError *error)
{
    for (Loaded *loaded = atomic_load(&site->asserting); loaded; loaded = loaded->next_asserting) {
        AssertRecord *record = loaded->record;
        if (!__atomic_load_n(&record->site, __ATOMIC_RELAXED))
            continue;
        /* The exchange picks one thread to report it; the GPU keeps off until `claimed` is 0. */
        uint32_t number = __atomic_exchange_n(&record->site, 0, __ATOMIC_ACQUIRE);
        if (!number)
            continue;
        const int64_t block[] = {record->block[0], record->block[1], record->block[2]};
        __atomic_store_n(&record->claimed, 0, __ATOMIC_RELEASE);
        const Entry *entry = loaded->entry;
        const AssertSite unknown = {"?", "the module does not say which", 0};
        return report_assert(loaded->signature->kernel,
                             number <= (uint32_t)entry->assert_count ? &entry->asserts[number - 1]
                                                                     : &unknown,
                             block, error);
    }
    return TILE_OK;
}

/* In the current context, where the module has `site`, or none. */
static TileStatus wait_here(Site *site, void *stream, TileError *error)
{
    const char *kernel = site ? atomic_load(&site->last_kernel) : NULL;
    CUresult result = driver.cuStreamSynchronize(stream);
    if (kernel && driver_status(result) == TILE_ERROR_EARLIER_FAULT) {
        driver_fail(error, TILE_ERROR_FAULT, result, "cuStreamSynchronize", "waiting for %s",
                    kernel);
        error_append(error, "\nthat kernel was the module's last, but any work in the context may "
                            "have faulted, and so does a kernel whose arrays are freed too soon: "
                            "the process must restart, and compute-sanitizer can find the cause");
        return TILE_ERROR_FAULT;
    }
    TRY(driver_check(error, result, "cuStreamSynchronize", "waiting for %s",
                     kernel ? kernel : "the GPU"));
    return site ? collect_asserts(site, error) : TILE_OK;
}

static TileStatus wait_in(TileModule *module, CUcontext current, void *stream, int device,
                          TileError *error)
{
    Scope scope;
    TRY(scope_enter(&scope, current, stream, device, error));
    Site *site = module ? find_site(module, scope.id) : NULL;
    return scope_leave(&scope, wait_here(site, stream, error), error);
}

TileStatus wait_for_stream(TileModule *module, void *stream, TileError *error)
{
    CUcontext current;
    TRY(driver_start(&current, error));
    return wait_in(module, current, stream, ANY_DEVICE, error);
}

/* Whether launches on the default stream may be in this GPU's primary context, when that is not the
 * current one: they fell back on it, or come from another thread, and this one has no context. */
static bool may_be_in_primary(TileModule *module, CUcontext current, int device)
{
    CUcontext primary = retained_context(device);
    if (primary && primary == current)
        return false;
    if (!module)
        return primary;
    for (const Site *site = atomic_load(&module->sites); site; site = site->next)
        if (site->scope.device == device && (!current || site->scope.context == primary))
            return true;
    return false;
}

TileStatus tile_synchronize(TileModule *module, void *stream, TileError *error)
{
    CUcontext current;
    TRY(driver_start(&current, error));
    if (current || !stream_is_default(stream))
        TRY(wait_in(module, current, stream, ANY_DEVICE, error));
    for (int device = 0; stream_is_default(stream) && device < MAX_DEVICES; device++)
        if (may_be_in_primary(module, current, device))
            TRY(wait_in(module, NULL, stream, device, error));
    return error_clear(error);
}

static bool is_gone(const Site *site)
{
    unsigned long long id = site->scope.id;
    CUresult result = driver.cuCtxGetId(site->scope.context, &id);
    return id != site->scope.id || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
           result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_NOT_INITIALIZED ||
           result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_INVALID_VALUE;
}

/* There is nobody to tell of a failure here, so each step runs whatever became of the last. */
void close_site(Site *site)
{
    CUcontext popped;
    if ((!site->all && !site->cubin) || is_gone(site))
        return;
    bool pushed = false;
    for (int tries = 0; tries < 2 && !pushed; tries++) /* without it, everything would leak */
        pushed = driver.cuCtxPushCurrent(site->scope.context) == CUDA_SUCCESS;
    if (pushed)
        driver.cuCtxSynchronize();
    for (Loaded *loaded = site->all; loaded; loaded = loaded->next_of_site)
        unload(loaded);
    if (site->cubin)
        driver.cuModuleUnload(site->cubin);
    if (pushed)
        driver.cuCtxPopCurrent(&popped);
}

/* Loading many entries at once. Making an entry's PTX takes a millisecond, and the driver's JIT a
 * hundred, so only that is shared among threads. They leave their results in the code cache. */
#include "runtime/module.h"

#include <signal.h>
#include <unistd.h>

enum { MAX_THREADS = 16 };

typedef struct {
    Batch *batch;
    const ContextGuard *guard;
    atomic_int next;
} Crew;

/* The driver compiles one module at a time, but any number of libraries. */
static void compile_wanted(Wanted *wanted, unsigned long long context_id)
{
    size_t size = strlen(wanted->text);
    CUlibrary library;
    CUmodule module;
    wanted->code = code_find(context_id, wanted->text, size);
    if (wanted->code ||
        driver.cuLibraryLoadData(&library, wanted->text, NULL, NULL, 0, NULL, NULL, 0))
        return;
    if (driver.cuLibraryGetModule(&module, library) == CUDA_SUCCESS)
        wanted->code = code_add(context_id, wanted->text, size, module, library);
    else
        driver.cuLibraryUnload(library);
}

static void *work(void *data)
{
    Crew *crew = data;
    CUcontext popped;
    CUstreamCaptureMode mode;
    if (relax_capture(&mode, NULL) || driver.cuCtxPushCurrent(crew->guard->context))
        return NULL;
    for (int i; (i = atomic_fetch_add(&crew->next, 1)) < crew->batch->wanted.count;)
        if (crew->batch->wanted.items[i].text)
            compile_wanted(&crew->batch->wanted.items[i], crew->guard->id);
    driver.cuCtxPopCurrent(&popped);
    return NULL;
}

/* Calls whose facts differ often get the same code. */
static int drop_repeats(Batch *batch)
{
    int distinct = 0;
    for (int i = 0; i < batch->wanted.count; i++) {
        Wanted *wanted = &batch->wanted.items[i];
        for (const Wanted *other = batch->wanted.items; other < wanted && wanted->text; other++)
            if (other->text && strcmp(other->text, wanted->text) == 0)
                wanted->text = NULL;
        distinct += wanted->text != NULL;
    }
    return distinct;
}

void batch_compile(Batch *batch, const ContextGuard *guard)
{
    long distinct = drop_repeats(batch), cores = sysconf(_SC_NPROCESSORS_ONLN);
    if (distinct < 2)
        return;
    Crew crew = {batch, guard, 0};
    pthread_t threads[MAX_THREADS];
    int count = 0;
    /* The program's signals are not for these threads, which inherit the mask. */
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    while (count < MIN(MIN(distinct, cores), MAX_THREADS) &&
           pthread_create(&threads[count], NULL, work, &crew) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    while (count)
        pthread_join(threads[--count], NULL);
}

void batch_release(Batch *batch)
{
    for (int i = 0; i < batch->wanted.count; i++)
        code_release(batch->wanted.items[i].code, true);
    arena_release(&batch->store.arena);
}

/* ---- A range of calls of one kernel ---- */

typedef struct {
    TileKernel *kernel;
    const TileArg *args;
    size_t count, calls;
    ContextState *state;
    Context lists;
    TileArg complete[MAX_PARAMS];
    Arguments arguments;
    Choice choice;
} Calls;

static TileStatus choose_for(Calls *c, size_t call, TileError *error)
{
    const Limits *limits = &c->state->limits;
    const TileArg *args = c->args ? c->args + call * c->count : NULL;
    arena_release(&c->lists.arena);
    TileStatus status =
        imagine_arguments(&c->lists, c->kernel, args, c->count, c->complete, &c->arguments, error);
    if (!status)
        status =
            choose_schedule(c->kernel, &c->arguments, limits->sm_count, limits, &c->choice, error);
    if (status == TILE_ERROR_ARGUMENT)
        error_append(error, "\nthat is call %zu of those to prepare, counted from 0", call);
    return status;
}

static TileStatus prepare_rest(const Calls *c, int device, TileError *error)
{
    TileKernel *rest;
    TileArg args[MAX_PARAMS];
    TRY(find_rest(c->kernel, c->choice.variant->signature, &rest, error));
    if (!rest)
        return TILE_OK;
    arguments_of_rest(&c->arguments, rest, args);
    return tile_kernel_prepare(rest, args, rest->param_count, 1, device, error);
}

static TileStatus load_calls(Calls *c, Batch *batch, const ContextGuard *guard, TileError *error)
{
    TRY(need_state(c->kernel->module, guard, &c->state, error));
    for (size_t call = 0; call < c->calls; call++) {
        TRY(choose_for(c, call, error));
        TRY(want_entry(batch, call, c->kernel, c->state, &c->choice, &c->arguments, error));
        TRY(prepare_rest(c, guard->device, error));
    }
    batch_compile(batch, guard);
    for (int i = 0; i < batch->wanted.count; i++) {
        const Loaded *loaded;
        TRY(choose_for(c, batch->wanted.items[i].call, error));
        TRY(find_entry(c->kernel, c->state, &c->choice, &c->arguments, &loaded, error));
    }
    return TILE_OK;
}

static TileStatus prepare_calls(Calls *calls, int device, TileError *error)
{
    CUcontext current;
    ContextGuard guard;
    CUstreamCaptureMode mode;
    if (device < 0)
        return error_set(error, TILE_ERROR_NO_GPU, "there is no GPU %d", device);
    TRY(driver_start(&current, error));
    TRY(guard_enter(&guard, current, NULL, device, error));
    TileStatus status = relax_capture(&mode, error);
    if (!status) {
        Batch batch = {0};
        status = load_calls(calls, &batch, &guard, error);
        batch_release(&batch);
        arena_release(&calls->lists.arena);
        status = restore_capture(mode, status, error);
    }
    return guard_leave(&guard, status, error);
}

TileStatus tile_kernel_prepare(TileKernel *kernel, const TileArg *args, size_t count, size_t calls,
                               int device, TileError *error)
{
    if (!kernel)
        return error_null(error, __func__, "kernel");
    Calls all = {.kernel = kernel, .args = args, .count = count, .calls = calls};
    return error_conclude(error, prepare_calls(&all, device, error), kernel->name);
}

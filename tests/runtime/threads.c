/* Many threads on one module, and a small stack. ThreadSanitizer runs these too. */
#include "tests/runtime/harness.h"

#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 16 };

typedef struct {
    int index;
    const void *shared;
    pthread_barrier_t *start;
} Worker;

static void run_workers(int count, void *(*work)(void *), const void *shared)
{
    pthread_t threads[THREADS];
    Worker workers[THREADS];
    pthread_barrier_t start;
    pthread_attr_t small_stack;
    OK(pthread_barrier_init(&start, NULL, count));
    OK(pthread_attr_init(&small_stack));
    OK(pthread_attr_setstacksize(&small_stack, 512 << 10));
    for (int i = 0; i < count; i++) {
        workers[i] = (Worker){i, shared, &start};
        OK(pthread_create(&threads[i], &small_stack, work, &workers[i]));
    }
    for (int i = 0; i < count; i++)
        OK(pthread_join(threads[i], NULL));
}

static void *launch_many_shapes(void *data)
{
    const Worker *worker = data;
    TileModule *module = (TileModule *)worker->shared;
    char define[16];
    snprintf(define, sizeof define, "ADD=%d", 1 + worker->index % 2);
    pthread_barrier_wait(worker->start);
    float *x = device_ramp(0, 256), *y = device_ramp(0, 256);
    for (int i = 0; i < 60; i++) {
        int count = 1 + (i * 37 + worker->index * 11) % 256;
        TileKernel *kernel = tile_kernel_fix(only_kernel(module), DEFINES(define), &error);
        OK(tile_launch(kernel,
                       ARGS(tile_array_1d(x, TILE_F32, count), tile_array_1d(y, TILE_F32, count)),
                       NULL, &error));
        OK(tile_synchronize(module, NULL, &error));
        EXPECT(read_float(y, count - 1) == 1000 * count + count + worker->index % 2);
    }
    return NULL;
}

TEST(threads_share_a_module)
{
    static const char source[] =
        "kernel k[ADD in {1, 2}, TS in {64, 256}](x: f32[n], y: out f32[n]) require(n <= TS) "
        "grid(1)\n"
        "{ assert(n > 0, \"empty\"); store(y[:TS], load(x[:TS]) + ADD + 1000 * n); }";
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, source);
        run_workers(THREADS, launch_many_shapes, module);
        tile_module_close(module);
    }
}

/* The simulator's own lock orders the threads above, and could hide a race. These two use none. */
static void *interpret_many_shapes(void *data)
{
    const Worker *worker = data;
    TileKernel *kernel = only_kernel((TileModule *)worker->shared);
    pthread_barrier_wait(worker->start);
    for (int i = 0; i < 20; i++) {
        int32_t x[64] = {0}, count = 1 + (i * 7 + worker->index) % 64;
        OK(tile_interpret(kernel, ARGS(tile_array_1d(x, TILE_I32, count)), NULL, NULL, &error));
        EXPECT(x[0] == count);
    }
    return NULL;
}

TEST(threads_share_open_variants)
{
    TileModule *module = open_text("kernel k[N](x: out i32[N]) grid(1) { store(x[0], N); }");
    run_workers(THREADS, interpret_many_shapes, module);
    tile_module_close(module);
}

static atomic_int recent_hits;

static void *churn_recent(void *data)
{
    const Worker *worker = data;
    LaunchCache *cache = (LaunchCache *)worker->shared;
    int hits = 0;
    pthread_barrier_wait(worker->start);
    for (int i = 0; i < 20000; i++) {
        int64_t value = (i / 4 + worker->index) % 5;
        CallKey key = {.length = 2, .words = {value, ~value}}; /* all with one hash, so one slot */
        LaunchPlan plan;
        if (launch_cache_find(cache, &key, &plan)) {
            EXPECT(plan.blocks == value && plan.symbols[0] == value && plan.symbols[1] == value);
            hits++;
        } else {
            launch_cache_add(cache, &key,
                             &(LaunchPlan){.blocks = value, .symbols = {value, value}});
        }
    }
    atomic_fetch_add(&recent_hits, hits);
    return NULL;
}

TEST(threads_never_read_a_torn_plan)
{
    Arena arena = {0};
    run_workers(4, churn_recent, launch_cache_new(&arena, 2, 2));
    EXPECT(recent_hits > 0);
    arena_release(&arena);
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void expect_constant(const char *path, const char *define, float wanted)
{
    TileOptions options = {sizeof options, &define, define != NULL, .flags = 0};
    TileModule *module = tile_module_open(path, &options, &error);
    float *y = device_ramp(0, 1);
    OK(tile_launch(only_kernel(module), ARGS(tile_array_1d(y, TILE_F32, 1)), NULL, &error));
    EXPECT(read_float(y, 0) == wanted);
    tile_module_close(module);
}

static void *open_changing_files(void *data)
{
    const Worker *worker = data;
    char path[256], imported[256], text[256];
    snprintf(path, sizeof path, "%s/%d.tile", (const char *)worker->shared, worker->index);
    snprintf(imported, sizeof imported, "%s/n%d.tile", (const char *)worker->shared, worker->index);
    pthread_barrier_wait(worker->start);
    for (int n = 128; n <= 256; n += 128) {
        static const char kernel[] = "kernel k(y: out f32[1]) grid(1) { store(y[0], N); }";
        snprintf(text, sizeof text, "const N = %d;\n%s", n, kernel);
        write_file(path, text);
        expect_constant(path, NULL, (float)n);
        expect_constant(path, n == 128 ? "N=256" : "N=128", (float)(384 - n));
        snprintf(text, sizeof text, "const N = %d;\n", n + 1);
        write_file(imported, text);
        snprintf(text, sizeof text, "import \"n%d.tile\";\n%s", worker->index, kernel);
        write_file(path, text);
        expect_constant(path, NULL, (float)(n + 1));
    }
    EXPECT(unlink(path) == 0 && unlink(imported) == 0);
    return NULL;
}

TEST(threads_never_get_a_stale_kernel)
{
    char folder[] = "/tmp/tilec-XXXXXX";
    EXPECT(mkdtemp(folder));
    run_workers(THREADS, open_changing_files, folder);
    OK(rmdir(folder));
}

/* Each of `open`, `close` comes `depth` times, around `middle`. */
static char *nest(const char *before, const char *open, const char *middle, const char *close,
                  const char *after, int depth)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fprintf(out, "kernel k(x: f32[n], y: out f32[n]) grid(1) {\nvar v = load(x[:4]);\n%s", before);
    for (int i = 0; i < depth; i++)
        fputs(open, out);
    fputs(middle, out);
    for (int i = 0; i < depth; i++)
        fputs(close, out);
    fprintf(out, "%s\nstore(y[:4], v);\n}\n", after);
    fclose(out);
    return text;
}

/* Whether it compiles and runs; the only other outcome allowed is a located error. */
static bool runs(char *text)
{
    float host[4] = {0}, *x = device_ramp(0, 4);
    TileArg here = tile_array_1d(host, TILE_F32, 4), there = tile_array_1d(x, TILE_F32, 4);
    TileModule *module = tile_module_open_memory(text, strlen(text), "deep.tile", NULL, &error);
    bool ran = module &&
               !tile_interpret(only_kernel(module), ARGS(here, here), NULL, NULL, &error) &&
               !tile_launch(only_kernel(module), ARGS(there, there), NULL, &error);
    if (!ran)
        FAILS(error.code, TILE_ERROR_COMPILE, "deep.tile:");
    tile_module_close(module);
    free(text);
    return ran;
}

static void *compile_deep_programs(void *data)
{
    (void)data;
    static const int depths[] = {60, 190, 3000};
    for (int i = 0; i < COUNT_OF(depths); i++) {
        int depth = depths[i];
        bool all = runs(nest("v = ", "abs(v - ", "v", ")", ";", depth / 2));
        all &= runs(nest("v = v", "", "", " * v + 1", ";", depth / 2));
        all &= runs(nest("", "if n > 1 { ", "v = v + 1;", " }", "", depth));
        all &= runs(nest("", "for i in range(n - 3) { ", "v = v + 1;", " }", "", depth));
        all &= runs(nest("", "if n == 9 { v = v * 2; } else ", "{ v = v + 1; }", "", "", depth));
        EXPECT(runs(nest("", "v = v * v + 1;\n", "", "", "", depth)));
        EXPECT(all || depth > 100);
    }
    return NULL;
}

TEST(stack_of_512_kb_is_enough)
{
    run_workers(1, compile_deep_programs, NULL);
}

static void *hold_the_locks(void *data)
{
    const Worker *worker = data;
    TileModule *module = (TileModule *)worker->shared;
    lock_acquire(&module->lock);
    lock_acquire(&driver_lock);
    pthread_barrier_wait(worker->start);
    pthread_barrier_wait(worker->start);
    lock_release(&driver_lock);
    lock_release(&module->lock);
    return NULL;
}

static bool can_copy(TileModule *module, int count)
{
    float x[] = {1, 2, 3}, y[3] = {0};
    return !tile_interpret(
               only_kernel(module),
               ARGS(tile_array_1d(x, TILE_F32, count), tile_array_1d(y, TILE_F32, count)), NULL,
               NULL, &error) &&
           y[count - 1] == x[count - 1];
}

TEST(fork_while_another_thread_compiles)
{
    TileModule *module =
        open_text("kernel k[D](x: f32[D], y: out f32[D]) grid(1) { store(y, load(x)); }");
    pthread_t thread;
    pthread_barrier_t step;
    Worker worker = {0, module, &step};
    int status;
    EXPECT(can_copy(module, 2));
    OK(pthread_barrier_init(&step, NULL, 2));
    OK(pthread_create(&thread, NULL, hold_the_locks, &worker));
    pthread_barrier_wait(&step);
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        bool works = can_copy(module, 3) && can_copy(module, 2) && !driver_open(&error);
        tile_module_close(module);
        _exit(!works);
    }
    pthread_barrier_wait(&step);
    OK(pthread_join(thread, NULL));
    EXPECT(waitpid(child, &status, 0) == child && status == 0 && can_copy(module, 3));
    tile_module_close(module);
}

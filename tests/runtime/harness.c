/* See harness.h. */
#include "tests/runtime/harness.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TESTS = 256, SKIPPED = 77, TIME_LIMIT = 300 };

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static int test_count;

_Thread_local TileError error;
struct MoreCalls more;

void add_test(const char *name, void (*run)(void))
{
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

static noreturn void leave(int status)
{
    fflush(stdout);
    _exit(status);
}

noreturn void fail(const char *file, int line, const char *what)
{
    printf("%s:%d: expected %s\nthe last error is %s: %s\n", file, line, what,
           tile_status_name(error.code), error.message);
    leave(1);
}

noreturn void skip(const char *why)
{
    printf("  (%s)\n", why);
    leave(SKIPPED);
}

void expect_error(const char *file, int line, TileStatus got, TileStatus wanted,
                  const char *const *phrases)
{
    if (got != wanted || error.code != wanted)
        fail(file, line, tile_status_name(wanted));
    for (; *phrases; phrases++)
        if (!strstr(error.message, *phrases))
            fail(file, line, *phrases);
    if (getenv("SHOW_ERRORS"))
        printf("%s: %s\n", tile_status_name(got), error.message);
}

static bool is_chosen(const char *name, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strncmp(name, argv[i], strlen(argv[i])) == 0)
            return true;
    return argc == 1;
}

static bool passes(int index)
{
    int status = 0;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        alarm(TIME_LIMIT);
        tests[index].run();
        exit(0);
    }
    bool exited = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    int code = exited ? WEXITSTATUS(status) : -1;
    printf("%s %s\n", code == 0 ? "ok" : code == SKIPPED ? "skipped" : "FAILED", tests[index].name);
    return code == 0 || code == SKIPPED;
}

int main(int argc, char **argv)
{
    int ran = 0, failed = 0;
    bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (int i = 0; i < test_count; i++) {
        if (listing) {
            puts(tests[i].name);
        } else if (is_chosen(tests[i].name, argc, argv)) {
            ran++;
            failed += !passes(i);
        }
    }
    return failed || (!ran && !listing);
}

static void *driver_symbol(const char *name)
{
    const char *path = getenv("TILE_CUDA_DRIVER");
    void *library = dlopen(path ? path : "libcuda.so.1", RTLD_NOW);
    EXPECT(library);
    return dlsym(library, name);
}

const Simcuda *simulator(void)
{
    return driver_symbol("simcuda");
}

const Simcuda *need_simulator(void)
{
    if (!simulator())
        skip("only the simulator can stage this");
    return simulator();
}

void need_two_gpus(void)
{
    int count;
    if (simulator())
        simulator()->machine->gpus = 2;
    OK(tile_device_count(&count, &error));
    if (count < 2)
        skip("this needs two GPUs");
}

void start_cuda(void)
{
    static const char *const names[] = {"cuCtxCreate_v2",
                                        "cuCtxDestroy_v2",
                                        "cuCtxSetCurrent",
                                        "cuDevicePrimaryCtxReset_v2",
                                        "cuLibraryLoadData",
                                        "cuLibraryGetKernel",
                                        "cuMemAllocAsync",
                                        "cuDeviceGetDevResource",
                                        "cuDevSmResourceSplitByCount",
                                        "cuDevResourceGenerateDesc",
                                        "cuGreenCtxCreate",
                                        "cuCtxFromGreenCtx"};
    void *functions[COUNT_OF(names)];
    CUcontext current;
    for (int i = 0; i < COUNT_OF(names); i++) {
        functions[i] = driver_symbol(names[i]);
        EXPECT(functions[i]);
    }
    memcpy(&more, functions, sizeof more);
    OK(driver_start(&current, &error));
}

CUcontext use_gpu(int device)
{
    CUcontext context;
    start_cuda();
    OK(driver.cuDevicePrimaryCtxRetain(&context, device));
    OK(more.set_context(context));
    return context;
}

CUcontext current_context(void)
{
    CUcontext context;
    OK(driver.cuCtxGetCurrent(&context));
    return context;
}

/* The linker's --wrap sends this binary's allocations here. */
static atomic_long allocations, failing;

static bool may_allocate(void)
{
    return ++allocations != failing;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);

void *__wrap_malloc(size_t size)
{
    return may_allocate() ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return may_allocate() ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *old, size_t size)
{
    return may_allocate() ? __real_realloc(old, size) : NULL;
}

long allocation_count(void)
{
    return allocations;
}

bool fail_allocation(long n)
{
    bool pending = failing > allocations;
    failing = n ? allocations + n : 0;
    return pending;
}

/* The `tilec` command: runs one action, and turns every way it can end into an exit status. */
#include "cli/command.h"
#include "cli/files.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { SANITIZED = 1 }; /* a sanitizer's own report says more than ours */
#else
enum { SANITIZED = 0 };
#endif

static void report_crash(int signal_number)
{
    static const char message[] = "tilec: internal error: the command crashed; please report it\n";
    (void)signal_number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_INTERNAL);
}

/* A closed pipe and a file-size limit become failed writes, and a crash an internal error. */
static void handle_signals(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    static char stack[1 << 16];
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* were it left ignored, ptxas's status would be lost */
    if (SANITIZED)
        return;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_ONSTACK};
    for (int i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &action, NULL);
}

static bool wants_color(void)
{
    const char *terminal = getenv("TERM"), *no_color = getenv("NO_COLOR");
    return isatty(STDERR_FILENO) && !(no_color && *no_color) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

void require(Command *command, bool succeeded)
{
    const TileError *error = &command->error;
    if (succeeded)
        return;
    if (error->code == TILE_ERROR_INTERNAL)
        command->exit_status = EXIT_INTERNAL;
    if (error->code != TILE_ERROR_COMPILE && error->code != TILE_ERROR_INTERNAL)
        FAIL(command->c, "%s", error->message);
    fflush(stdout);
    fprintf(stderr, "%s\n", error->message); /* diagnostics come with their own prefix */
    unwind(command->c, FAILURE_SOURCE);
}

/* A bare word does, unless a file has that name. */
static bool names_shipped_kernel(const char *word)
{
    struct stat status;
    return !strpbrk(word, "./") && (stat(word, &status) != 0 || S_ISDIR(status.st_mode));
}

void open_module(Command *command)
{
    Options *given = &command->options;
    TileOptions options = {
        .size = sizeof options,
        .defines = given->defines.items,
        .define_count = (size_t)given->defines.count,
        .arch = given->arch,
        .flags = (given->lineinfo ? TILE_LINEINFO : 0) |
                 (given->native_scales ? TILE_NATIVE_SCALES : 0) |
                 (given->strict_fp ? TILE_STRICT_FP : 0) |
                 (given->reproducible ? TILE_REPRODUCIBLE : 0) |
                 (command->c->color ? TILE_COLOR : 0),
        .import_dirs = given->import_dirs.items,
        .import_dir_count = (size_t)given->import_dirs.count,
    };
    if (names_shipped_kernel(given->file)) {
        command->module = tile_module_open_shipped(given->file, &options, &command->error);
        given->kernel = given->kernel ? given->kernel : given->file;
    } else {
        command->module = tile_module_open(given->file, &options, &command->error);
    }
    if (command->error.code == TILE_ERROR_USAGE)
        fail_usage(command, "%s", command->error.message);
    require(command, command->module);
    if (given->tuning && tile_module_load_tuning(command->module, given->tuning, &command->error)) {
        require(command, command->error.code == TILE_ERROR_FILE);
        fprintf(stderr, "tilec: warning: %s\n", command->error.message);
    }
    /* Warnings wait, since errors would be hard to find among those that they bring. */
    if (module_warning_count(command->module) == 0)
        show_notes(command);
}

TileKernel *find_kernel(Command *command)
{
    const char *list = command->options.gradient;
    TileKernel *kernel =
        tile_module_kernel(command->module, command->options.kernel, &command->error);
    require(command, kernel);
    if (!list)
        return kernel;
    Words names = {0};
    do {
        int length = (int)strcspn(list, ",");
        PUSH(command->c, names, format_string(command->c, "%.*s", length, list));
        list += length;
    } while (*list++);
    kernel = tile_kernel_grad(kernel, names.items, (size_t)names.count, &command->error);
    require(command, kernel);
    return kernel;
}

void show_notes(Command *command)
{
    for (const char *note; (note = tile_module_note(command->module, command->notes_shown));
         command->notes_shown++)
        fprintf(stderr, "%s%s\n",
                command->notes_shown < module_warning_count(command->module) ? "" : "tilec: note: ",
                note);
}

typedef struct {
    Command command;
    int argc;
    char **argv;
} Invocation;

static void perform(Context *c, void *data)
{
    Invocation *invocation = data;
    Command *command = &invocation->command;
    parse_options(command, invocation->argc, invocation->argv);
    command->options.action(command);
    show_notes(command);
    if (fflush(stdout) != 0 || ferror(stdout))
        FAIL(c, "cannot write to standard output: %s", strerror(errno));
}

static void release(Command *command)
{
    tile_module_close(command->module);
    for (int i = 0; i < command->device_buffers.count; i++)
        tile_device_free(command->device_buffers.items[i], NULL);
    build_release(&command->build);
    arena_release(&command->c->arena);
}

int main(int argc, char **argv)
{
    handle_signals();
    Context c = {.color = wants_color()};
    Invocation invocation = {{.c = &c}, argc, argv};
    Command *command = &invocation.command;
    Failure failure = protect(&c, perform, &invocation);
    if (c.message_length) {
        fflush(stdout);
        fprintf(stderr, "tilec: %s%s", c.message, ends_with(c.message, "\n") ? "" : "\n");
    }
    release(command);
    if (failure == FAILURE_NONE || command->exit_status)
        return command->exit_status;
    return failure == FAILURE_INTERNAL ? EXIT_INTERNAL : EXIT_ERROR;
}

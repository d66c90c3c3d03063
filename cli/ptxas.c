/* Runs ptxas on files in a temporary folder, and traces its failures back to a kernel's source. */
#include "cli/ptxas.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static const char entry_marker[] = "Compiling entry function '";

typedef struct {
    const char *failure; /* completes "ptxas ..."; NULL if it succeeded */
    const char *log;     /* both its output streams */
} Outcome;

static const int interrupts[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/* What an interrupt must remove. A signal handler can reach only globals. */
static struct {
    const char *folder, *input, *output;
    volatile sig_atomic_t process; /* ptxas, while it runs */
    struct sigaction previous[COUNT_OF(interrupts)];
} scratch;

static void remove_scratch(void)
{
    unlink(scratch.output);
    unlink(scratch.input);
    rmdir(scratch.folder);
}

/* ptxas must be gone first, or it could still write its output. */
static void clean_up_and_die(int number)
{
    if (scratch.process && kill(scratch.process, SIGKILL) == 0)
        waitpid(scratch.process, NULL, 0);
    remove_scratch();
    signal(number, SIG_DFL);
    raise(number);
}

static sigset_t interrupt_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (int i = 0; i < COUNT_OF(interrupts); i++)
        sigaddset(&set, interrupts[i]);
    return set;
}

/* Returns the mask to restore. */
static sigset_t hold_interrupts(void)
{
    sigset_t held = interrupt_set(), before;
    sigprocmask(SIG_BLOCK, &held, &before);
    return before;
}

/* One that is ignored, as under nohup, stays so. */
static void catch_interrupts(void)
{
    struct sigaction action = {.sa_handler = clean_up_and_die, .sa_mask = interrupt_set()};
    for (int i = 0; i < COUNT_OF(interrupts); i++) {
        sigaction(interrupts[i], NULL, &scratch.previous[i]);
        if (scratch.previous[i].sa_handler != SIG_IGN)
            sigaction(interrupts[i], &action, NULL);
    }
}

static void release_interrupts(void)
{
    for (int i = 0; i < COUNT_OF(interrupts); i++)
        sigaction(interrupts[i], &scratch.previous[i], NULL);
}

const char *ptxas_find(Context *c)
{
    for (const char *folder = getenv("PATH"); folder && *folder;) {
        int length = (int)strcspn(folder, ":");
        const char *path = format_string(c, "%.*s%sptxas", length, folder, length ? "/" : "./");
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
            return path;
        folder += length + (folder[length] == ':');
    }
    return NULL;
}

/* An interrupt must not come between the start of the process and our record of it. The process
 * itself gets the usual mask. Returns 0 or an errno. */
static int spawn(pid_t *process, const char *const *argv, const posix_spawn_file_actions_t *actions)
{
    posix_spawnattr_t attributes;
    int error = posix_spawnattr_init(&attributes);
    if (error)
        return error;
    sigset_t before = hold_interrupts();
    posix_spawnattr_setsigmask(&attributes, &before);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    error = posix_spawn(process, argv[0], actions, &attributes, (char *const *)argv, environ);
    scratch.process = error ? 0 : *process;
    sigprocmask(SIG_SETMASK, &before, NULL);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Returns 0 or an errno. */
static int start(pid_t *process, const char *const *argv, const int log_pipe[2])
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    if (posix_spawn_file_actions_adddup2(&actions, log_pipe[1], STDOUT_FILENO) ||
        posix_spawn_file_actions_adddup2(&actions, log_pipe[1], STDERR_FILENO) ||
        posix_spawn_file_actions_addclose(&actions, log_pipe[0]))
        error = ENOMEM;
    else
        error = spawn(process, argv, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static const char *signal_name(Context *c, int number)
{
#define NAME(signal) [signal] = #signal
    static const char *const names[] = {NAME(SIGHUP),  NAME(SIGINT),  NAME(SIGILL), NAME(SIGABRT),
                                        NAME(SIGFPE),  NAME(SIGKILL), NAME(SIGBUS), NAME(SIGSEGV),
                                        NAME(SIGTERM), NAME(SIGXCPU)};
    const char *name = number < COUNT_OF(names) ? names[number] : NULL;
    return name ? format_string(c, "%s, %s", name, strsignal(number)) : strsignal(number);
}

static Outcome run(Context *c, const char *const *argv)
{
    int log_pipe[2], status = 0;
    pid_t process = 0;
    if (pipe(log_pipe) != 0)
        FAIL(c, "cannot start %s: %s", argv[0], strerror(errno));
    int error = start(&process, argv, log_pipe);
    close(log_pipe[1]);
    Text log = {.c = c};
    char chunk[4096];
    for (ssize_t count; (count = read(log_pipe[0], chunk, sizeof chunk)) > 0;)
        text_put_bytes(&log, chunk, (size_t)count);
    close(log_pipe[0]);
    if (!error && waitpid(process, &status, 0) < 0)
        error = errno;
    scratch.process = 0;

    Outcome outcome = {.log = log.data ? log.data : ""};
    if (error)
        outcome.failure = format_string(c, "could not be run (%s: %s)", argv[0], strerror(error));
    else if (WIFSIGNALED(status))
        outcome.failure = format_string(c, "was killed by signal %d (%s)", WTERMSIG(status),
                                        signal_name(c, WTERMSIG(status)));
    else if (WEXITSTATUS(status) != 0)
        outcome.failure =
            format_string(c, "rejected the PTX, with exit status %d", WEXITSTATUS(status));
    return outcome;
}

const char *ptxas_version(Context *c, const char *ptxas)
{
    const char *release = strstr(run(c, (const char *[]){ptxas, "--version", NULL}).log, "release");
    return release ? format_string(c, "%.*s", (int)strcspn(release, "\n"), release)
                   : "version unknown";
}

/* The entry with the PTX line that the log names, or else the last one that ptxas began. */
static const BuiltEntry *culprit(Context *c, const Build *build, const char *log)
{
    const char *line = strstr(log, ", line "), *latest = NULL;
    if (line && isdigit((unsigned char)line[strlen(", line ")]))
        return build_entry_at(build, (int)strtol(line + strlen(", line "), NULL, 10));
    const BuiltEntry *found = NULL;
    for (int i = 0; i < build->entry_count; i++) {
        const char *at = strstr(log, format_string(c, "'%s'", build->entries[i].name));
        if (at && (!latest || at > latest)) {
            latest = at;
            found = &build->entries[i];
        }
    }
    return found;
}

static void put_kernels(Text *out, const Build *build, const char *log)
{
    enum { SHOWN = 10 };
    const BuiltEntry *entry = culprit(out->c, build, log);
    if (entry) {
        text_printf(out, "\n%s:%d: note: in kernel `%s` [%s], entry %s", entry->file, entry->line,
                    entry->kernel, entry->statics, entry->name);
        return;
    }
    for (int i = 0, shown = 0; i < build->entry_count && shown < SHOWN; i++) {
        entry = &build->entries[i];
        if (i > 0 && strcmp(entry->kernel, entry[-1].kernel) == 0)
            continue;
        text_printf(out, "\n%s:%d: note: while assembling kernel `%s`", entry->file, entry->line,
                    entry->kernel);
        shown++;
    }
}

/* The start of the log, less the statistics that -v asked for. */
static void put_complaints(Text *out, const char *log)
{
    enum { ROOM = 3000 };
    for (const char *line = log; *line && out->length < ROOM;) {
        int length = (int)strcspn(line, "\n");
        const char *text = format_string(out->c, "%.*s", MIN(length, ROOM), line);
        if (!starts_with(text, "ptxas info") && !strstr(text, "bytes stack frame"))
            text_printf(out, "\n  %s", text);
        line += length + (line[length] == '\n');
    }
}

static const char *explain(Context *c, const Build *build, Outcome outcome, const char *ptx_path)
{
    Text text = {.c = c};
    text_printf(&text, "ptxas %s", outcome.failure);
    put_complaints(&text, outcome.log);
    put_kernels(&text, build, outcome.log);
    text_printf(&text, "\nnote: the PTX is kept in %s", ptx_path);
    return text.data;
}

static void make_scratch(Context *c)
{
    const char *parent = getenv("TMPDIR");
    char *folder = format_string(c, "%s/tilec-XXXXXX", parent && *parent ? parent : "/tmp");
    sigset_t before = hold_interrupts();
    if (!mkdtemp(folder))
        FAIL(c, "cannot make the folder %s for ptxas: %s; set TMPDIR", folder, strerror(errno));
    scratch.folder = folder;
    scratch.input = format_string(c, "%s/module.ptx", folder);
    scratch.output = format_string(c, "%s/module.cubin", folder);
    catch_interrupts();
    sigprocmask(SIG_SETMASK, &before, NULL);
}

typedef struct {
    const Build *build;
    Assembly result;
} Job;

static void assemble(Context *c, void *data)
{
    Job *job = data;
    const Build *build = job->build;
    const char *ptxas = ptxas_find(c), *input = scratch.input, *output = scratch.output;
    write_file(c, input, &(Bytes){build->text, build->size}, 1);

    Outcome outcome = {"was not found on the PATH. Add the CUDA Toolkit's bin folder (often "
                       "/usr/local/cuda/bin), or write a .ptx file, which needs no toolkit",
                       ""};
    if (ptxas)
        outcome = run(c, (const char *[]){ptxas, format_string(c, "-arch=%s", build->arch), "-v",
                                          "-o", output, input, NULL});
    Assembly assembly = {.log = outcome.log};
    if (!outcome.failure && file_exists(output))
        assembly.cubin = read_file(c, output);
    if (!outcome.failure &&
        (assembly.cubin.size < 4 || !starts_with(assembly.cubin.data, "\177ELF")))
        outcome.failure = "reported success, but wrote no cubin";
    if (outcome.failure)
        assembly.problem = explain(c, build, outcome, input);
    job->result = assembly;
}

Assembly ptxas_assemble(Context *c, const Build *build)
{
    Job job = {.build = build};
    make_scratch(c);
    Failure failure = protect(c, assemble, &job);
    if (job.result.problem)
        unlink(scratch.output);
    else
        remove_scratch();
    release_interrupts();
    if (failure)
        unwind(c, failure);
    return job.result;
}

/* The number that comes before `unit`, or -1. */
static long figure(const char *text, const char *unit)
{
    const char *at = strstr(text, unit);
    if (!at)
        return -1;
    while (at > text && isdigit((unsigned char)at[-1]))
        at--;
    return strtol(at, NULL, 10);
}

const char *ptxas_resources(Context *c, const Assembly *assembly, const BuiltEntry *entry)
{
    const char *at = strstr(assembly->log, format_string(c, "%s%s'", entry_marker, entry->name));
    long registers = at ? figure(at, " registers") : -1;
    if (registers < 0)
        return NULL;
    return format_string(c, "%ld registers, %ld bytes spill stores, %ld bytes spill loads",
                         registers, figure(at, " bytes spill stores"),
                         figure(at, " bytes spill loads"));
}

/* See file.h. A writer locks the file's folder, since the file itself is replaced: it reads what is
 * there, writes the result beside it, and renames that over it. Readers need no lock. */
#define _XOPEN_SOURCE 700 /* NOLINT: for realpath() */

#include "runtime/tune/file.h"

#include "runtime/module.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEADER "tilec tuning "
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* ---- Words ---- */

char *as_field(Context *c, const char *text, size_t size)
{
    char *field = NEW_ARRAY(c, char, size + 1), *end = field;
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)text[i] > ' ' && text[i] != '|')
            *end++ = text[i];
        else if (end > field && end[-1] != ' ')
            *end++ = ' ';
    }
    if (end > field && end[-1] == ' ')
        end[-1] = '\0';
    return field;
}

static const char *next_word(const char *word)
{
    word += strcspn(word, " ");
    return word + (*word == ' ');
}

const char *find_word(const char *field, const char *prefix, size_t prefix_size)
{
    for (; *field; field = next_word(field))
        if (strncmp(field, prefix, prefix_size) == 0)
            return field + prefix_size;
    return NULL;
}

bool has_words(const char *field, const char *words)
{
    for (; *words; words = next_word(words)) {
        const char *rest = find_word(field, words, strcspn(words, " "));
        if (!rest || (*rest && *rest != ' '))
            return false;
    }
    return true;
}

/* ---- Lines ---- */

typedef enum { LINE_REMARK, LINE_HEADER, LINE_RECORD, LINE_DAMAGED } LineKind;

typedef struct {
    LineKind kind;
    const char *text;
    Record record;
} Line;

typedef struct {
    const char *path, *bytes;
    size_t size;
    LIST(Line) lines;
    const char *refusal; /* why it is no tuning file that this release knows */
} File;

static const char *join_fields(Context *c, const Record *record)
{
    Text text = {.c = c};
    for (int i = 0; i < FIELD_COUNT; i++)
        text_printf(&text, "%s%s", i ? " | " : "", record->fields[i]);
    return text.data;
}

static const char *checksum_of(Context *c, const Record *record)
{
    const char *text = join_fields(c, record);
    return format_string(c, "%08x", description_checksum((const uint8_t *)text, strlen(text)));
}

static bool parse_record(Context *c, const char *text, Record *record)
{
    for (int i = 0; i < FIELD_COUNT; i++) {
        size_t size = strcspn(text, "|");
        if (!text[size])
            return false;
        record->fields[i] = as_field(c, text, size);
        text += size + 1;
    }
    return strcmp(as_field(c, text, strlen(text)), checksum_of(c, record)) == 0;
}

static Line parse_line(Context *c, File *file, const char *start, size_t size)
{
    Line line = {.text = memcpy(NEW_ARRAY(c, char, size + 1), start, size)};
    if (strncmp(line.text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line.text += strlen(BYTE_ORDER_MARK); /* on any line, as files may have been joined */
    const char *words = as_field(c, line.text, strlen(line.text));
    line.record.line = file->lines.count + 1;
    if (memchr(start, 0, size)) {
        line.kind = LINE_DAMAGED;
    } else if (strncmp(words, HEADER, strlen(HEADER)) == 0) {
        char *end;
        long version = strtol(words + strlen(HEADER), &end, 10);
        line.kind = version > 0 && !*end ? LINE_HEADER : LINE_DAMAGED;
        if (line.kind == LINE_HEADER && version > TUNING_FILE_VERSION)
            file->refusal = format_string(c,
                                          "has format version %ld, from a newer tilec, and this "
                                          "one reads up to %d",
                                          version, TUNING_FILE_VERSION);
    } else if (*words && *words != '#') {
        line.kind = parse_record(c, line.text, &line.record) ? LINE_RECORD : LINE_DAMAGED;
    }
    return line;
}

static void parse_file(Context *c, void *data)
{
    File *file = data;
    if (file->size > MAX_SOURCE_SIZE) {
        file->refusal = format_string(c, "is over the limit of %d MB", MAX_SOURCE_SIZE >> 20);
        return;
    }
    bool has_header = false;
    for (const char *at = file->bytes, *end = at + file->size; at < end;) {
        const char *start = at;
        while (at < end && *at != '\n' && *at != '\r')
            at++;
        Line line = parse_line(c, file, start, (size_t)(at - start));
        PUSH(c, file->lines, line);
        has_header |= line.kind == LINE_HEADER;
        if (at < end)
            at += at[0] == '\r' && at[1] == '\n' ? 2 : 1;
    }
    if (!has_header)
        file->refusal = "is not a tuning file: as UTF-8 text, it has no line `" HEADER "1`";
}

static TileStatus read_lines(Context *c, File *file, TileError *error)
{
    char *bytes = NULL;
    TileStatus status = read_module_file(file->path, &bytes, &file->size, error);
    file->bytes = bytes;
    if (!status)
        status = attempt(c, parse_file, file, error);
    free(bytes);
    return status;
}

/* ---- Reading ---- */

typedef struct {
    File file;
    Records *records;
} Reading;

static void collect_records(Context *c, void *data)
{
    Reading *reading = data;
    for (int i = 0; i < reading->file.lines.count; i++)
        if (reading->file.lines.items[i].kind == LINE_RECORD)
            PUSH(c, *reading->records, reading->file.lines.items[i].record);
}

TileStatus read_tuning_file(Context *c, const char *path, Records *records, TileError *error)
{
    Reading reading = {.file.path = path, .records = records};
    const File *file = &reading.file;
    TRY(read_lines(c, &reading.file, error));
    if (file->refusal)
        return error_set(error, TILE_ERROR_FILE, "%s %s", path, file->refusal);
    for (int i = 0; i < file->lines.count; i++)
        if (file->lines.items[i].kind == LINE_DAMAGED)
            return error_set(error, TILE_ERROR_FILE,
                             "%s:%d: this line is damaged, so none of the file is used\n"
                             "delete the line, or tune into the file again",
                             path, i + 1);
    return attempt(c, collect_records, &reading, error);
}

/* ---- Writing ---- */

typedef struct {
    File file;
    const Records *records;
    Text merged;
} Merging;

static bool is_replaced(const Record *old, const Record *by, int count)
{
    for (; count > 0; by++, count--) {
        bool same = has_words(old->fields[FIELD_CHOICE], by->given);
        for (int i = FIELD_KERNEL; i <= FIELD_CALL; i++)
            same &= strcmp(old->fields[i], by->fields[i]) == 0;
        if (same)
            return true;
    }
    return false;
}

/* The records come newest first. */
static void merge_lines(Context *c, void *data)
{
    Merging *m = data;
    const Record *records = m->records->items;
    if (!m->file.lines.count)
        text_printf(&m->merged,
                    HEADER "%d\n# kernel | card | call | choice | time | tilec | source | check\n",
                    TUNING_FILE_VERSION);
    for (int i = 0; i < m->file.lines.count; i++) {
        const Line *line = &m->file.lines.items[i];
        if (line->kind != LINE_DAMAGED &&
            !(line->kind == LINE_RECORD && is_replaced(&line->record, records, m->records->count)))
            text_printf(&m->merged, "%s\n", line->text);
    }
    for (int i = m->records->count - 1; i >= 0; i--)
        if (!is_replaced(&records[i], records, i))
            text_printf(&m->merged, "%s | %s\n", join_fields(c, &records[i]),
                        checksum_of(c, &records[i]));
}

/* These two return 0 or an errno. */
static int write_text(int descriptor, const Text *text)
{
    for (size_t done = 0; done < text->length;) {
        ssize_t count = write(descriptor, text->data + done, text->length - done);
        if (count < 0 && errno != EINTR)
            return errno;
        done += (size_t)MAX(count, 0);
    }
    return fsync(descriptor) ? errno : 0;
}

/* `old` is NULL for a new file. */
static int replace_file(const char *path, const struct stat *old, const Text *text)
{
    static _Atomic unsigned serial;
    char temporary[PATH_MAX + 32];
    (void)snprintf(temporary, sizeof temporary, "%s.%d-%u", path, (int)getpid(), serial++);
    if (text->length > MAX_SOURCE_SIZE)
        return EFBIG;
    if (old && access(path, W_OK))
        return errno;
    int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return errno;
    if (old)
        fchmod(descriptor, old->st_mode & 0777); /* not every file system has modes */
    int cause = write_text(descriptor, text);
    if (close(descriptor) && !cause)
        cause = errno;
    if (!cause && rename(temporary, path))
        cause = errno;
    if (cause)
        unlink(temporary);
    return cause;
}

/* `target` is `path` with its links followed, so that a link stays a link. */
static TileStatus merge(Context *c, const char *path, const char *target, const Records *records,
                        TileError *error)
{
    Merging m = {.file.path = path, .records = records, .merged.c = c};
    struct stat old;
    bool exists = stat(target, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return error_set(error, TILE_ERROR_FILE, "cannot write %s: it is not a plain file", path);
    if (exists && old.st_size)
        TRY(read_lines(c, &m.file, error));
    if (m.file.refusal)
        return error_set(error, TILE_ERROR_FILE, "%s is left as it is, since it %s", path,
                         m.file.refusal);
    TRY(attempt(c, merge_lines, &m, error));
    int cause = replace_file(target, exists ? &old : NULL, &m.merged);
    return cause ? error_file(error, "write", path, cause) : TILE_OK;
}

TileStatus merge_tuning_file(const char *path, const Records *records, TileError *error)
{
    char resolved[PATH_MAX], folder[PATH_MAX];
    const char *target = realpath(path, resolved) ? resolved : path, *slash = strrchr(target, '/');
    if (strlen(target) >= PATH_MAX - 1)
        return error_file(error, "write", path, ENAMETOOLONG);
    (void)snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash - target) + 1 : 0, target);
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0)
        return error_file(error, "write", path, errno);
    /* Where the file system has no locks, the file is still whole, and the last writer wins. */
    while (flock(lock, LOCK_EX) && errno == EINTR)
        continue;
    Context c = {0};
    TileStatus status = merge(&c, path, target, records, error);
    arena_release(&c.arena);
    flock(lock, LOCK_UN); /* a forked child may hold the descriptor too */
    close(lock);
    return status;
}

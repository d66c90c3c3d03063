/* Writes and reads the layout that image.h shows. Only the .target line and the description are
 * parsed: the rest is the driver's to judge. */
#include "runtime/format/image.h"

#include "runtime/formatting.h"
#include "support/format.h"

#include <elf.h>

#define ENTRY_MARK "\n// tilec entry "
#define DESCRIPTION_MARK "\n// tilec description"
#define DESCRIPTION_ARRAY " .b8 " DESCRIPTION_SYMBOL "["
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void write_entry(Text *out, const Signature *signature, const Entry *entry)
{
    TextBuffer what = {0}, how = {0};
    buffer_printf(&what, "%s[", signature->kernel);
    format_statics(&what, signature);
    buffer_printf(&what, "]");
    format_params(&what, signature);
    format_launch(&how, entry);
    buffer_printf(&how, "; assumes ");
    format_facts(&how, signature, &entry->facts);

    text_printf(out, ENTRY_MARK "%s: ", entry->name);
    text_put_escaped(out, what.text);
    text_put(out, "\n// ");
    text_put_escaped(out, how.text);
    text_put(out, "\n");
    text_put(out, entry->ptx);
}

void write_description(Text *out, Text description)
{
    enum { CONST_BANK_SIZE = 64 << 10, BYTES_PER_LINE = 32 };
    text_printf(out,
                DESCRIPTION_MARK
                ": the entries above, for the runtime\n.visible .%s .align 1" DESCRIPTION_ARRAY
                "%zu] = {",
                description.length <= CONST_BANK_SIZE ? "const" : "global", description.length);
    for (size_t i = 0; i < description.length; i++) {
        text_put(out, i == 0 ? "\n" : i % BYTES_PER_LINE ? "," : ",\n");
        text_put_int(out, (uint8_t)description.data[i]);
    }
    text_put(out, "\n};\n");
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

/* Skips white space and PTX's comments. */
static const char *skip_blank(const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n");
        const char *close = starts_with(at, "/*") ? strstr(at + 2, "*/") : NULL;
        if (close)
            at = close + 2;
        else if (starts_with(at, "//"))
            at += strcspn(at, "\n");
        else
            return at;
    }
}

static const char *skip_byte_order_mark(const char *text)
{
    return starts_with(text, BYTE_ORDER_MARK) ? text + strlen(BYTE_ORDER_MARK) : text;
}

ImageKind image_kind(const char *name, const char *bytes, size_t size)
{
    if (size >= SELFMAG && !memcmp(bytes, ELFMAG, SELFMAG))
        return IMAGE_CUBIN;
    if (starts_with(skip_blank(skip_byte_order_mark(bytes)), ".version") || ends_with(name, ".ptx"))
        return IMAGE_PTX;
    return ends_with(name, ".cubin") ? IMAGE_CUBIN : IMAGE_SOURCE;
}

/* Reads at most 9 digits; -1 if there is none. */
static int take_decimal(const char **at)
{
    int value = -1;
    for (int digits = 0; digits < 9 && **at >= '0' && **at <= '9'; digits++)
        value = 10 * MAX(value, 0) + *(*at)++ - '0';
    return value;
}

bool arch_runs_on(const Arch *arch, int capability)
{
    return reaches(arch->reach, arch->capability, capability);
}

static Arch read_target(Context *c, const char *text)
{
    const char *at = skip_blank(text);
    if (!starts_with(at, ".version"))
        refuse_module(c, "it is not PTX, which begins with .version");
    at = skip_blank(at + strlen(".version"));
    at = skip_blank(at + strspn(at, "0123456789."));
    at = starts_with(at, ".target") ? skip_blank(at + strlen(".target")) : "";
    const char *end = starts_with(at, "sm_") ? at + strlen("sm_") : "";
    Arch arch = {.capability = take_decimal(&end)};
    if (arch.capability < 0)
        refuse_module(c, "it has no .target line that names an architecture");
    arch.reach = *end == 'a' ? REACH_EXACT : *end == 'f' ? REACH_FAMILY : REACH_LATER;
    format_into(arch.name, sizeof arch.name, "%.*s", (int)(end - at) + (arch.reach != REACH_LATER),
                at);
    return arch;
}

static noreturn void refuse_undescribed(Context *c)
{
    refuse_module(c, "it has no description: it is cut short, or tilec did not write it");
}

static const char *copy_bytes(Context *c, const char *bytes, size_t size)
{
    return memcpy(NEW_ARRAY(c, uint64_t, size / sizeof(uint64_t) + 1), bytes, size);
}

/* The bytes from `size` on are the next part. */
static void end_part(Context *c, Image *image, size_t size)
{
    image->next = NEW(c, Image);
    *image->next = (Image){image->kind, image->bytes + size, .size = image->size - size};
    image->bytes = copy_bytes(c, image->bytes, size);
    image->size = size;
}

static void read_ptx(Context *c, Image *image)
{
    const char *text = skip_byte_order_mark(image->bytes);
    image->size -= (size_t)(text - image->bytes);
    image->bytes = text;
    image->arch = read_target(c, text);
    const char *next_part = strstr(skip_blank(text), "\n.version");
    if (next_part)
        end_part(c, image, (size_t)(next_part + 1 - text));
    text = image->bytes;

    /* The last match is the real one: a file's name in an earlier line could spell anything. */
    const char *at = NULL;
    for (const char *next = text; (next = strstr(next, DESCRIPTION_ARRAY)); next++)
        at = next;
    at = at ? strchr(at, '{') : NULL;
    if (!at)
        refuse_undescribed(c);
    uint8_t *bytes = NEW_ARRAY(c, uint8_t, strlen(at) / 2 + 1);
    size_t count = 0;
    do {
        at = skip_blank(at + 1);
        int value = take_decimal(&at);
        at = skip_blank(at);
        if (value < 0 || value > UINT8_MAX || (*at != ',' && *at != '}'))
            refuse_module(c, "its description is cut short or damaged, at byte %zu", count);
        bytes[count++] = (uint8_t)value;
    } while (*at == ',');
    image->description = read_description(c, bytes, count, image->size);
}

/* Returns where those bytes end. */
static size_t check_inside(Context *c, const Image *image, uint64_t offset, uint64_t size)
{
    if (offset > image->size || size > image->size - offset)
        refuse_module(c, "it is cut short or damaged: part of it lies beyond its %zu bytes",
                      image->size);
    return offset + size;
}

/* The driver is given no size, so it would read past the end of a cubin that is cut short. */
static Elf64_Ehdr check_elf(Context *c, const Image *image, size_t *end)
{
    Elf64_Ehdr header;
    if (!starts_with(image->bytes, ELFMAG))
        refuse_module(c, "it is not a cubin, which is an ELF file");
    check_inside(c, image, 0, sizeof header);
    memcpy(&header, image->bytes, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA ||
        header.e_shentsize != sizeof(Elf64_Shdr))
        refuse_module(c, "it is an ELF file, but not a cubin");
    size_t segments =
        check_inside(c, image, header.e_phoff, (uint64_t)header.e_phnum * header.e_phentsize);
    size_t sections = check_inside(c, image, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    *end = MAX(MAX(segments, sections), sizeof header);
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        memcpy(&section, image->bytes + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC) {
            size_t own = check_inside(c, image, section.sh_offset, section.sh_size);
            *end = MAX(*end, own);
        }
    }
    return header;
}

static void read_cubin(Context *c, Image *image)
{
    enum { ABI_OF_CUDA_13 = 8 }; /* which moved the capability to the flags' second byte */
    size_t size;
    Elf64_Ehdr header = check_elf(c, image, &size);
    if (starts_with(image->bytes + size, ELFMAG))
        end_part(c, image, size);
    else if ((uintptr_t)image->bytes % sizeof(uint64_t))
        image->bytes = copy_bytes(c, image->bytes, image->size);
    int shift = header.e_ident[EI_ABIVERSION] >= ABI_OF_CUDA_13 ? 8 : 0;
    image->arch =
        (Arch){.capability = (int)(header.e_flags >> shift & 0xff), .reach = REACH_FAMILY};
    format_into(image->arch.name, sizeof image->arch.name, "sm_%d", image->arch.capability);

    const char *end = image->bytes + image->size, *at = image->bytes;
    while ((at = memchr(at, DESCRIPTION_MAGIC[0], (size_t)(end - at))) &&
           !starts_with(at, DESCRIPTION_MAGIC))
        at++;
    if (!at)
        refuse_undescribed(c);
    image->description = read_description(c, (const uint8_t *)at, (size_t)(end - at), image->size);
}

static bool have_same_outline(const Signature *a, const Signature *b)
{
    bool same = strcmp(a->kernel, b->kernel) == 0 && a->static_count == b->static_count &&
                a->param_count == b->param_count;
    for (int i = 0; same && i < a->static_count; i++)
        same = strcmp(a->statics[i].name, b->statics[i].name) == 0;
    for (int i = 0; same && i < a->param_count; i++) {
        const Param *x = &a->params[i], *y = &b->params[i];
        same = strcmp(x->name, y->name) == 0 && x->kind == y->kind && x->rank == y->rank &&
               x->optional == y->optional && x->batched == y->batched && x->list == y->list;
    }
    return same;
}

static bool parts_agree(const Description *a, const Description *b)
{
    bool same = a->kernel_count == b->kernel_count && a->reproducible == b->reproducible;
    for (int i = 0; same && i < a->kernel_count; i++)
        same =
            have_same_outline(a->kernels[i].variants->signature, b->kernels[i].variants->signature);
    return same;
}

void read_image(Context *c, Image *image)
{
    int count = 0;
    for (Image *part = image; part; part = part->next) {
        if (++count > MAX_PARTS)
            refuse_module(c, "it has code for more than %d targets", MAX_PARTS);
        (part->kind == IMAGE_CUBIN ? read_cubin : read_ptx)(c, part);
        if (!parts_agree(&image->description, &part->description))
            refuse_module(c, "its parts for %s and %s differ in their kernels or options",
                          image->arch.name, part->arch.name);
    }
}

int count_lines(const char *text, size_t size)
{
    int lines = 0;
    for (const char *end = text + size; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        lines++;
    return lines;
}

Excerpt cut_entry(Context *c, const Image *image, const char *name)
{
    const char *text = image->bytes;
    const char *first = strstr(text, ENTRY_MARK);
    const char *begin = first ? strstr(first, format_string(c, ENTRY_MARK "%s:", name)) : NULL;
    const char *description = begin ? strstr(begin, DESCRIPTION_MARK) : NULL;
    const char *tail = description ? strchr(description, ';') : NULL;
    if (!tail) /* some tool has taken the comments out: slower, but as good */
        return (Excerpt){.text = text};
    const char *end = strstr(begin + 1, ENTRY_MARK);

    Text out = {.c = c};
    text_put_bytes(&out, text, (size_t)(first - text));
    text_put_bytes(&out, begin, (size_t)((end && end < description ? end : description) - begin));
    text_put(&out, tail + 1);
    return (Excerpt){.text = out.data,
                     .preamble_lines = count_lines(text, (size_t)(first - text)) + 1,
                     .skipped_lines = count_lines(first, (size_t)(begin - first))};
}

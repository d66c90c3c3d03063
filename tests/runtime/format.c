/* The module format: what is damaged is refused, what is newer is skipped or named, and what only
 * looks different still runs. */
#include "tests/runtime/harness.h"

static const char array_start[] = "] = {\n";

typedef struct {
    char *ptx;
    uint8_t bytes[4096];
    size_t size;
} Opened;

static void open_up(Opened *opened, const char *source)
{
    opened->ptx = compile_to_ptx(source, NULL);
    opened->size = 0;
    char *at = strstr(strstr(opened->ptx, DESCRIPTION_SYMBOL), array_start) + strlen(array_start);
    for (at--; *at != '\n' || at[1] != '}';)
        opened->bytes[opened->size++] = (uint8_t)strtol(at + 1, &at, 10);
}

/* The module with the description as it now stands, its checksum made good if `seal`. */
static TileModule *reopen(Opened *opened, bool seal)
{
    Context c = {0};
    Text text = {.c = &c};
    uint32_t sum = description_checksum(opened->bytes + HEADER_SIZE, opened->size - HEADER_SIZE);
    if (seal)
        memcpy(opened->bytes + CHECKSUM_AT, &sum, sizeof sum);
    text_put_bytes(&text, opened->ptx, strstr(opened->ptx, "\n// tilec description") - opened->ptx);
    write_description(&text, (Text){.data = (char *)opened->bytes, .length = opened->size});
    TileModule *module = tile_module_open_memory(text.data, text.length, "test.ptx", NULL, &error);
    arena_release(&c.arena);
    return module;
}

TEST(format_of_a_newer_version_is_named)
{
    Opened opened;
    open_up(&opened, scale_source);
    opened.bytes[VERSION_AT] = FORMAT_VERSION + 1;
    FAILS_NULL(reopen(&opened, true), TILE_ERROR_MODULE, "test.ptx: ", "format version 3", "newer");
    free(opened.ptx);
}

TEST(format_with_any_byte_changed_is_refused)
{
    Opened opened;
    open_up(&opened, scale_source);
    for (size_t i = 0; i < opened.size; i++) {
        opened.bytes[i] ^= 0x10;
        EXPECT(!reopen(&opened, false) && error.code == TILE_ERROR_MODULE);
        opened.bytes[i] ^= 0x10;
    }
    free(opened.ptx);
}

/* The checksum is made good, so it is the reader's own checks that keep estimate() in bounds. */
TEST(format_with_any_byte_of_a_profile_changed_is_refused_or_priced)
{
    static const char source[] =
        "kernel k[B = auto](x: f32[m, n], y: out f32[m]) grid(m) {\n"
        "    var total = zeros([B]);\n"
        "    for j in range(bid(0), n, B) { total += load(x[0, j +: B]); }\n"
        "    store(y[bid(0)], sum(total));\n"
        "}\n";
    TileArg x = tile_array_2d(NULL, TILE_F32, 64, 4096);
    int priced = 0, refused = 0;
    Opened opened;
    open_up(&opened, source);
    for (size_t i = HEADER_SIZE; i < opened.size; i++) {
        uint8_t good = opened.bytes[i];
        for (int j = 0; j < 3; j++) {
            opened.bytes[i] = (uint8_t[]){0, good + 1, 127}[j];
            TileModule *module = reopen(&opened, true);
            TileKernel *k = module ? tile_module_kernel(module, NULL, NULL) : NULL;
            TileExplanation *said = k ? tile_kernel_explain(k, &x, 1, TILE_NO_DEVICE, NULL) : NULL;
            priced += said && strstr(said->plan, "estimate");
            refused += !module && strstr(error.message, "a region");
            free(said);
            tile_module_close(module);
        }
        opened.bytes[i] = good;
    }
    EXPECT(priced && refused);
    free(opened.ptx);
}

/* Gives an unknown number to the first of these tags, wherever they stand together. */
static int spoil(Opened *opened, const uint8_t *tags, size_t size)
{
    int count = 0;
    for (size_t at = HEADER_SIZE; at + size <= opened->size; at++) {
        if (memcmp(opened->bytes + at, tags, size) == 0) {
            opened->bytes[at] = 127;
            count++;
        }
    }
    return count;
}

TEST(format_with_an_unknown_fact_skips_that_entry)
{
    Opened opened;
    open_up(&opened, scale_source);
    TileModule *whole = reopen(&opened, true);
    EXPECT(spoil(&opened, (uint8_t[]){TAG_ALIGNED, 0, 4}, 3) == 1);
    TileModule *partial = reopen(&opened, true);
    EXPECT(partial->image.description.kernels->variants->entry_count ==
           whole->image.description.kernels->variants->entry_count - 1);
    expect_scale_works(partial, 0, NULL);

    EXPECT(spoil(&opened, (uint8_t[]){TAG_CLUSTER, 1, TAG_RESIDENT, 0, TAG_SHARED}, 5));
    TileModule *useless = reopen(&opened, true);
    FAILS(try_scale(useless), TILE_ERROR_MODULE, "scale: ", "no entry", "update tilec");
    tile_module_close(whole);
    tile_module_close(partial);
    tile_module_close(useless);
    free(opened.ptx);
}

TEST(format_that_is_cut_short_or_foreign)
{
    char *ptx = compile_to_ptx(scale_source, NULL);
    size_t end = (size_t)(strrchr(ptx, '}') - ptx);
    for (size_t size = 0; size <= end; size += size + 600 < end ? 97 : 1)
        FAILS_NULL(tile_module_open_memory(ptx, size, "cut.ptx", NULL, &error), TILE_ERROR_MODULE,
                   "cut.ptx: ", "compile it again");
    static const char foreign[] = ".version 8.0\n.target sm_90\n.entry k() { ret; }\n";
    FAILS_NULL(tile_module_open_memory(foreign, strlen(foreign), NULL, NULL, &error),
               TILE_ERROR_MODULE, "tilec did not write it");
    FAILS_NULL(tile_module_open_memory("\177ELF", 4, NULL, NULL, &error), TILE_ERROR_MODULE, "cut");
    FAILS_NULL(tile_module_open_memory("hello", 5, "a.cubin", NULL, &error), TILE_ERROR_MODULE,
               "not a cubin");
    FAILS_NULL(tile_module_open("/proc/self/exe", NULL, &error), TILE_ERROR_MODULE, "not a cubin");
    free(ptx);
}

TEST(format_survives_editing)
{
    char *ptx = compile_to_ptx(scale_source, NULL), *later = compile_to_ptx(scale_source, "sm_120");
    char *edits[] = {replaced(ptx, "\n", "\r\n"), replaced(ptx, "// tilec", "//"),
                     replaced(ptx, ".version", "// hello\n  .version"),
                     replaced(later, ".target sm_120", ".target sm_90")};
    for (int i = 0; i < COUNT_OF(edits); i++) {
        TileModule *module = open_text(edits[i]);
        expect_scale_works(module, 0, NULL);
        tile_module_close(module);
        free(edits[i]);
    }
    free(ptx);
    free(later);
}

TEST(format_is_ascii_whatever_the_source_says)
{
    static const char name[] = "caf\xc3\xa9 \"\n.b8 tilec_description[1] = {1};.tile";
    static const char source[] = "kernel k(y: out f32[n]) require(n # gr\xc3\xb6\xc3\x9f"
                                 "e\n < 9, \"\xe2\x82\xac\") grid(1)\n"
                                 "{ assert(n < 3, \"trop \xc3\xa9lev\xc3\xa9\"); }\n";
    TileOptions options = {.size = sizeof options, .flags = TILE_LINEINFO};
    TileModule *module = tile_module_open_memory(source, strlen(source), name, &options, &error);
    Build build;
    OK(module_build(module, &(BuildOptions){0}, &build, &error));
    for (const char *at = build.text; *at; at++)
        EXPECT(*at == '\n' || *at == '\t' || (*at >= ' ' && *at <= '~'));
    TileModule *compiled = open_text(build.text);
    float *y = device_ramp(0, 9);
    FAILS(tile_launch(only_kernel(compiled), ARGS(tile_array_1d(y, TILE_F32, 9)), NULL, &error),
          TILE_ERROR_ARGUMENT, "\xe2\x82\xac");
    OK(tile_launch(only_kernel(compiled), ARGS(tile_array_1d(y, TILE_F32, 8)), NULL, &error));
    FAILS(tile_synchronize(compiled, NULL, &error), TILE_ERROR_ASSERT, name, "\xc3\xa9lev\xc3\xa9");
    build_release(&build);
    tile_module_close(module);
    tile_module_close(compiled);
}

TEST(format_numbers_every_elementwise_op)
{
    for (OpCode code = 0; code < OP_COUNT; code++)
        EXPECT(!op_info[code].eval || number_of(op_numbers, code) >= 0);
}

TEST(format_lines_lead_back_to_their_entries)
{
    TileModule *module =
        open_text("\nkernel a(y: out f32[n]) grid(1) { store(y[0], 1); }\n"
                  "kernel b[V in {1, 2}](y: out f32[n]) grid(1) { store(y[0], V); }");
    Build build;
    OK(module_build(module, &(BuildOptions){0}, &build, &error));
    EXPECT(build.entry_count >= 3 && !build_entry_at(&build, 1));
    for (int i = 0; i < build.entry_count; i++) {
        const BuiltEntry *entry = &build.entries[i];
        char heading[64];
        snprintf(heading, sizeof heading, ".entry %s", entry->name);
        const char *at = strstr(build.text, heading);
        EXPECT(build_entry_at(&build, 1 + count_lines(build.text, at - build.text)) == entry);
        EXPECT(entry->line == (entry->kernel[0] == 'a' ? 2 : 3));
    }
    build_release(&build);
    tile_module_close(module);
}

TEST(format_may_outgrow_the_constant_bank)
{
    static char clause[70000];
    snprintf(clause, sizeof clause, "require(n > 0, \"%0*d\") grid(", (int)sizeof clause - 50, 0);
    char *source = replaced(scale_source, "grid(", clause), *ptx = compile_to_ptx(source, NULL);
    EXPECT(strstr(ptx, ".global .align 1 .b8 " DESCRIPTION_SYMBOL));
    TileModule *module = open_text(ptx);
    expect_scale_works(module, 0, NULL);
    tile_module_close(module);
    free(source);
    free(ptx);
}

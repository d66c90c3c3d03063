/* For `-o ops.h` and `kernel scale(x: inout f32[n], by: f32)`, the header defines
 *
 *     ops_ptx, ops_open_module(error), ops_launch_scale(module, TileArg arg_x, float arg_by, ...)
 *
 * Every name of the user's gets a prefix, so none can be a keyword, a macro or one of ours. */
#include "cli/header.h"

#include "cli/files.h"

#include <ctype.h>

typedef struct {
    const char *c_type, *maker; /* `maker` turns the value into a TileArg */
} Passing;

static Passing passing_of(const TileParam *param)
{
    static const Passing exact[] = {
        [TILE_NO_TYPE] = {"TileArg", ""},      [TILE_BOOL] = {"bool", "tile_uint"},
        [TILE_I8] = {"int8_t", "tile_int"},    [TILE_U8] = {"uint8_t", "tile_uint"},
        [TILE_I16] = {"int16_t", "tile_int"},  [TILE_U16] = {"uint16_t", "tile_uint"},
        [TILE_I32] = {"int32_t", "tile_int"},  [TILE_U32] = {"uint32_t", "tile_uint"},
        [TILE_I64] = {"int64_t", "tile_int"},  [TILE_U64] = {"uint64_t", "tile_uint"},
        [TILE_I4] = {"int8_t", "tile_int"},    [TILE_U4] = {"uint8_t", "tile_uint"},
        [TILE_F64] = {"double", "tile_float"},
    };
    TileType type = param->kind == TILE_PARAM_SCALAR ? param->type : TILE_NO_TYPE;
    return (int)type < COUNT_OF(exact) && exact[type].c_type ? exact[type]
                                                             : (Passing){"float", "tile_float"};
}

static const char *prefix_for(Context *c, const char *path)
{
    const char *stem = without_extension(c, base_name(path));
    char *prefix = format_string(c, "%s%s", isalpha((unsigned char)*stem) ? "" : "module_", stem);
    for (char *letter = prefix; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '_';
    return prefix;
}

/* As numbers, since a compiler may limit a string literal to 4095 characters. */
static void put_module(Text *out, const char *prefix, Text ptx)
{
    enum { BYTES_A_LINE = 24 };
    text_put(out, "/* The module: its PTX, and a NUL. */\n");
    text_printf(out, "static const char %s_ptx[] = {", prefix);
    for (size_t i = 0; i <= ptx.length; i++) {
        if (i % BYTES_A_LINE == 0)
            text_put(out, "\n    ");
        text_put_int(out, ptx.data[i]);
        text_put(out, ",");
    }
    text_printf(out,
                "\n};\n\n"
                "/* Open it once, and close it with tile_module_close(). NULL on failure. */\n"
                "static inline TileModule *%s_open_module(TileError *error)\n{\n"
                "    return tile_module_open_memory(%s_ptx, sizeof %s_ptx - 1, \"%s\", NULL, "
                "error);\n}\n",
                prefix, prefix, prefix, prefix);
}

static void put_parameter(Text *out, const TileParam *param)
{
    static const char *const kinds[] = {"scalar", "array", "out array", "inout array"};
    text_printf(out, "    %s arg_%s, /* %s%s", passing_of(param).c_type, param->name,
                param->list ? "tile_list(), each an " : "", kinds[param->kind]);
    if (param->type != TILE_NO_TYPE)
        text_printf(out, " of %s", tile_type_name(param->type));
    if (param->kind != TILE_PARAM_SCALAR)
        text_printf(out, ", rank %d%s%s", param->rank - param->batched,
                    param->batched ? " or more" : "", param->optional ? ", or tile_none()" : "");
    text_put(out, " */\n");
}

static void put_launcher(Text *out, const char *prefix, const TileKernel *kernel)
{
    const char *name = tile_kernel_name(kernel);
    const TileParam *param;
    text_printf(out, "\nstatic inline TileStatus %s_launch_%s(\n    TileModule *module,\n", prefix,
                name);
    for (size_t i = 0; (param = tile_kernel_param(kernel, i)); i++)
        put_parameter(out, param);
    text_put(out, "    void *stream, TileError *error)\n{\n    const TileArg args[] = {\n");
    for (size_t i = 0; (param = tile_kernel_param(kernel, i)); i++) {
        const char *maker = passing_of(param).maker;
        if (*maker)
            text_printf(out, "        %s(arg_%s),\n", maker, param->name);
        else
            text_printf(out, "        arg_%s,\n", param->name);
    }
    text_printf(out,
                "    };\n"
                "    TileKernel *kernel = tile_module_kernel(module, \"%s\", error);\n"
                "    if (!kernel)\n"
                "        return error ? error->code : TILE_ERROR_NOT_FOUND;\n"
                "    return tile_launch(kernel, args, sizeof args / sizeof *args, stream, error);\n"
                "}\n",
                name);
}

void put_header(Text *out, Command *command, const char *path, Text ptx)
{
    const char *prefix = prefix_for(out->c, path), *name;
    text_printf(out,
                "/* Written by tilec %s. Do not edit. Link with libtilec. */\n"
                "#ifndef TILEC_MODULE_%s\n#define TILEC_MODULE_%s\n\n#include <tilec.h>\n\n",
                tile_version(), prefix, prefix);
    put_module(out, prefix, ptx);
    for (size_t i = 0; (name = tile_module_kernel_name(command->module, i)); i++) {
        const TileKernel *kernel = tile_module_kernel(command->module, name, &command->error);
        require(command, kernel);
        put_launcher(out, prefix, kernel);
    }
    text_put(out, "\n#endif\n");
}

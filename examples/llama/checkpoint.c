/* See checkpoint.h. A safetensors file is the length of a JSON header, that header, and then the
 * tensors' bytes. The files are mapped, so a tensor goes straight from the disk to the GPU. */
#include "checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char path[4096];
    char *bytes; /* NULL if it is empty, or is optional and absent */
    size_t size;
} File;

typedef struct Shard Shard;
struct Shard {
    Shard *next;
    File file;
    json_t *header;
    const char *data;
};

struct Checkpoint {
    Shard *shards;
    json_t *stop_tokens; /* one, or a list */
};

void die(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fputs("llama: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    exit(1);
}

void *zeroed(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        die("out of memory");
    return memory;
}

/* False if it is optional and absent. */
static bool map_file(File *file, const char *folder, const char *name, bool is_optional)
{
    struct stat status;
    snprintf(file->path, sizeof file->path, "%s/%s", folder, name);
    int descriptor = open(file->path, O_RDONLY);
    if (descriptor < 0 && errno == ENOENT && is_optional)
        return false;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        die("cannot read %s: %s", file->path, strerror(errno));
    if (status.st_size == 0)
        die("cannot read %s: it is empty, or cut short", file->path);
    file->size = (size_t)status.st_size;
    file->bytes = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (file->bytes == MAP_FAILED)
        die("cannot read %s: %s", file->path, strerror(errno));
    close(descriptor);
    return true;
}

static json_t *parse_object(const File *file, const char *text, size_t size)
{
    json_error_t error;
    json_t *value = json_loadb(text, size, 0, &error);
    if (!value)
        die("cannot read %s as JSON in UTF-8: line %d: %s", file->path, error.line, error.text);
    if (!json_is_object(value))
        die("%s does not hold a JSON object", file->path);
    return value;
}

static json_t *read_json(const char *folder, const char *name, bool is_optional)
{
    File file;
    if (!map_file(&file, folder, name, is_optional))
        return NULL;
    size_t mark = file.size >= 3 && memcmp(file.bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_t *value = parse_object(&file, file.bytes + mark, file.size - mark);
    munmap(file.bytes, file.size);
    return value;
}

/* ---- config.json. A setting that is null is as one that is absent; a default of 0 is none. ----
 */

static json_t *setting(const json_t *settings, const char *name)
{
    json_t *value = json_object_get(settings, name);
    return json_is_null(value) ? NULL : value;
}

static double number(const json_t *settings, const char *name, double otherwise)
{
    const json_t *value = setting(settings, name);
    double found = value ? json_number_value(value) : otherwise;
    if (found <= 0 || found > INT32_MAX)
        die("config.json: `%s` must be a positive number", name);
    return found;
}

static int64_t integer(const json_t *settings, const char *name, int64_t otherwise)
{
    double found = number(settings, name, (double)otherwise);
    if (found != floor(found))
        die("config.json: `%s` must be a positive integer", name);
    return (int64_t)found;
}

static const char *text(const json_t *settings, const char *name, const char *otherwise)
{
    const json_t *value = setting(settings, name);
    const char *found = value ? json_string_value(value) : otherwise;
    if (!found)
        die("config.json: `%s` must be a string", name);
    return found;
}

static bool flag(const json_t *settings, const char *name)
{
    const json_t *value = setting(settings, name);
    if (value && !json_is_boolean(value))
        die("config.json: `%s` must be true or false", name);
    return json_is_true(value);
}

static void refuse_if(bool is_asked, const char *feature, const char *name)
{
    if (is_asked)
        die("config.json asks for %s%s, which this example does not have", feature, name);
}

static void find_frequencies(const json_t *settings, Config *c)
{
    const char *name = setting(settings, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const json_t *rope = setting(settings, name);
    if (rope && !json_is_object(rope))
        die("config.json: `%s` must be an object", name);
    double theta = number(rope, "rope_theta", number(settings, "rope_theta", 10000));
    const char *kind = text(rope, "rope_type", text(rope, "type", "default"));
    bool is_scaled = strcmp(kind, "llama3") == 0;
    refuse_if(!is_scaled && strcmp(kind, "default") != 0, "the rope type ", kind);
    for (int i = 0; i < c->head_size / 2; i++) {
        double frequency = pow(theta, -2.0 * i / (double)c->head_size);
        if (is_scaled) { /* Llama 3 slows the turns that are few in its original context. */
            double few = number(rope, "low_freq_factor", 0);
            double many = number(rope, "high_freq_factor", 0);
            double turns =
                frequency * number(rope, "original_max_position_embeddings", 0) / (2 * acos(-1));
            if (many <= few)
                die("config.json: `high_freq_factor` must be above `low_freq_factor`");
            double kept = fmin(fmax((turns - few) / (many - few), 0), 1);
            frequency *= kept + (1 - kept) / number(rope, "factor", 0);
        }
        c->frequencies[i] = (float)frequency;
    }
}

static Quantization parse_quantization(const json_t *settings)
{
    const char *method = text(settings, "quant_method", "");
    bool is_gptq = strcmp(method, "gptq") == 0;
    refuse_if(!is_gptq && strcmp(method, "awq") != 0,
              "a `quantization_config` whose `quant_method` is neither gptq nor awq", "");
    refuse_if(integer(settings, "bits", 0) != 4, "weights of other than 4 bits", "");
    const char *usual = is_gptq ? "gptq" : "gemm";
    const char *layout =
        text(settings, is_gptq ? "checkpoint_format" : "version", text(settings, "format", usual));
    refuse_if(strcasecmp(layout, usual) != 0 && strcasecmp(layout, "gptq_v2") != 0, "the packing ",
              layout);
    bool is_whole = json_integer_value(setting(settings, "group_size")) == -1;
    return (Quantization){.method = is_gptq ? GPTQ : AWQ,
                          .group_size = is_whole ? 0 : integer(settings, "group_size", 128),
                          .has_act_order = is_gptq && flag(settings, "desc_act"),
                          .zero_point_offset = strcasecmp(layout, "gptq") == 0};
}

static void parse_config(const json_t *settings, Config *c)
{
    const char *family = text(settings, "model_type", NULL);
    const char *activation = text(settings, "hidden_act", "silu");
    bool is_qwen2 = strcmp(family, "qwen2") == 0, is_qwen3 = strcmp(family, "qwen3") == 0;
    refuse_if(!is_qwen2 && !is_qwen3 && strcmp(family, "llama") != 0, "the model type ", family);
    const json_t *quantization = setting(settings, "quantization_config");
    c->quantization = quantization ? parse_quantization(quantization) : (Quantization){0};
    refuse_if(flag(settings, "use_sliding_window"), "`use_sliding_window`", "");
    refuse_if(flag(settings, "mlp_bias"), "`mlp_bias`", "");
    refuse_if(strcmp(activation, "silu") != 0, "the activation ", activation);
    c->layers = integer(settings, "num_hidden_layers", 0);
    c->width = integer(settings, "hidden_size", 0);
    c->inner_width = integer(settings, "intermediate_size", 0);
    c->heads = integer(settings, "num_attention_heads", 0);
    c->key_heads = integer(settings, "num_key_value_heads", c->heads);
    c->head_size = integer(settings, "head_dim", is_qwen3 ? 128 : c->width / c->heads);
    c->vocabulary = integer(settings, "vocab_size", 0);
    c->eps = number(settings, "rms_norm_eps", 1e-6);
    c->is_tied = flag(settings, "tie_word_embeddings");
    c->has_output_bias = !is_qwen2 && flag(settings, "attention_bias");
    c->has_qkv_bias = is_qwen2 || c->has_output_bias;
    c->has_head_norms = is_qwen3;
    refuse_if(c->heads % c->key_heads, "heads that the key heads do not divide", "");
    refuse_if(c->head_size % 2 || c->head_size > MAX_HEAD_SIZE, "an odd or huge head size", "");
    find_frequencies(settings, c);
}

/* ---- Tensors ---- */

static const char *const type_names[] = {
    [TILE_I32] = "I32", [TILE_F32] = "F32", [TILE_F16] = "F16", [TILE_BF16] = "BF16"};

static bool add_shard(Checkpoint *checkpoint, const char *folder, const char *name,
                      bool is_optional)
{
    File file;
    uint64_t length = 0;
    if (!map_file(&file, folder, name, is_optional))
        return false;
    memcpy(&length, file.bytes, file.size < sizeof length ? 0 : sizeof length);
    if (file.size < sizeof length || length > file.size - sizeof length)
        die("%s is cut short, or only a Git LFS pointer", file.path);
    const char *header = file.bytes + sizeof length;
    Shard *shard = zeroed(sizeof *shard);
    *shard =
        (Shard){checkpoint->shards, file, parse_object(&file, header, length), header + length};
    checkpoint->shards = shard;
    return true;
}

/* NULL if no shard has it. */
static const Shard *shard_with(const Checkpoint *checkpoint, const char *name)
{
    const Shard *shard = checkpoint->shards;
    while (shard && !json_object_get(shard->header, name))
        shard = shard->next;
    return shard;
}

bool checkpoint_has(const Checkpoint *checkpoint, const char *name)
{
    return shard_with(checkpoint, name);
}

static void add_shards(Checkpoint *checkpoint, const char *folder)
{
    if (add_shard(checkpoint, folder, "model.safetensors", true))
        return;
    json_t *index = read_json(folder, "model.safetensors.index.json", true), *file;
    json_t *files = json_object_get(index, "weight_map");
    const char *tensor;
    if (!index)
        die("%s has neither model.safetensors nor model.safetensors.index.json", folder);
    if (!json_is_object(files))
        die("%s/model.safetensors.index.json has no `weight_map`", folder);
    json_object_foreach(files, tensor, file)
    {
        if (json_is_string(file) && !shard_with(checkpoint, tensor))
            add_shard(checkpoint, folder, json_string_value(file), false);
    }
    json_decref(index);
}

typedef struct {
    const Shard *shard;
    const char *type;
    json_t *shape;
    json_int_t begin, end;
} Tensor;

static Tensor find_tensor(const Checkpoint *checkpoint, const char *name)
{
    Tensor t = {.shard = shard_with(checkpoint, name)};
    if (!t.shard)
        die("the checkpoint has no tensor %s", name);
    if (json_unpack(json_object_get(t.shard->header, name), "{s:s, s:o, s:[II]}", "dtype", &t.type,
                    "shape", &t.shape, "data_offsets", &t.begin, &t.end) != 0 ||
        t.begin < 0 || t.end < t.begin)
        die("%s is damaged, in the header of %s", t.shard->file.path, name);
    if (t.end > t.shard->file.bytes + t.shard->file.size - t.shard->data)
        die("%s is cut short, before the end of %s", t.shard->file.path, name);
    return t;
}

const void *checkpoint_tensor(const Checkpoint *checkpoint, const char *name, TileArg like)
{
    Tensor t = find_tensor(checkpoint, name);
    json_t *shape = json_array();
    json_int_t size = (json_int_t)tile_type_size(like.type);
    for (int axis = 0; axis < like.rank; axis++) {
        json_array_append_new(shape, json_integer(like.extents[axis]));
        size *= like.extents[axis];
    }
    if (!json_equal(shape, t.shape))
        die("%s has the shape %s, but config.json implies %s", name,
            json_dumps(t.shape, JSON_ENCODE_ANY), json_dumps(shape, 0));
    json_decref(shape);
    if (strcmp(t.type, type_names[like.type]) != 0)
        die("%s is %s, but %s", name, t.type,
            like.type == TILE_I32 ? "must be I32" : "all tensors must be BF16, all F16 or all F32");
    if (t.end - t.begin != size)
        die("%s is damaged, in the header of %s", t.shard->file.path, name);
    return t.shard->data + t.begin;
}

static TileType float_type(const Checkpoint *checkpoint, const char *name)
{
    const char *type = find_tensor(checkpoint, name).type;
    return !strcmp(type, "F32") ? TILE_F32 : !strcmp(type, "F16") ? TILE_F16 : TILE_BF16;
}

Checkpoint *checkpoint_open(const char *folder, Config *config)
{
    Checkpoint *checkpoint = zeroed(sizeof *checkpoint);
    json_t *settings = read_json(folder, "config.json", false);
    parse_config(settings, config);
    json_object_update_new(settings, read_json(folder, "generation_config.json", true));
    checkpoint->stop_tokens = json_incref(json_object_get(settings, "eos_token_id"));
    json_decref(settings);

    add_shards(checkpoint, folder);
    char extra[64];
    snprintf(extra, sizeof extra, "model.layers.%" PRId64 ".input_layernorm.weight",
             config->layers);
    if (shard_with(checkpoint, extra))
        die("%s has more layers than config.json says", folder);
    config->type = float_type(checkpoint, "model.embed_tokens.weight");
    if (config->quantization.method)
        config->quantization.scale_type =
            float_type(checkpoint, "model.layers.0.self_attn.q_proj.scales");
    return checkpoint;
}

bool checkpoint_stops_at(const Checkpoint *checkpoint, int32_t token)
{
    const json_t *stops = checkpoint->stop_tokens;
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_integer_value(json_array_get(stops, i)) == token)
            return true;
    return json_is_integer(stops) && json_integer_value(stops) == token;
}

void checkpoint_close(Checkpoint *checkpoint)
{
    for (Shard *shard = checkpoint->shards, *next; shard; shard = next) {
        next = shard->next;
        json_decref(shard->header);
        munmap(shard->file.bytes, shard->file.size);
        free(shard);
    }
    json_decref(checkpoint->stop_tokens);
    free(checkpoint);
}

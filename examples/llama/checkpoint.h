/* A Hugging Face checkpoint folder: config.json, and safetensors files, sharded or not. Whatever is
 * wrong with it ends the program, with a message. */
#ifndef CHECKPOINT_H
#define CHECKPOINT_H

#include <stdnoreturn.h>
#include <tilec.h>

enum { MAX_HEAD_SIZE = 512 };

typedef enum { NOT_QUANTIZED, GPTQ, AWQ } Method;

typedef struct {
    Method method;
    int64_t group_size; /* 0 if each row is one group */
    bool has_act_order;
    int zero_point_offset; /* by which the stored ones are too low */
    TileType scale_type;
} Quantization;

typedef struct {
    int64_t layers, width, inner_width, heads, key_heads, head_size, vocabulary;
    double eps;
    float frequencies[MAX_HEAD_SIZE / 2];
    bool is_tied, has_qkv_bias, has_output_bias, has_head_norms;
    TileType type; /* of every tensor but those of 4-bit layers */
    Quantization quantization;
} Config;

typedef struct Checkpoint Checkpoint;

Checkpoint *checkpoint_open(const char *folder, Config *config);
bool checkpoint_stops_at(const Checkpoint *checkpoint, int32_t token);
bool checkpoint_has(const Checkpoint *checkpoint, const char *name);
/* The bytes of a tensor that must have the type and extents of `like`. They last until the close.
 */
const void *checkpoint_tensor(const Checkpoint *checkpoint, const char *name, TileArg like);
void checkpoint_close(Checkpoint *checkpoint);

void *zeroed(size_t size);
noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif

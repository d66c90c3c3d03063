/* Element types, and the conversions between them that `as` defines. */
#ifndef SUPPORT_ELEMENT_H
#define SUPPORT_ELEMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum {
    ELEM_BOOL,
    ELEM_I8,
    ELEM_U8,
    ELEM_I16,
    ELEM_U16,
    ELEM_I32,
    ELEM_U32,
    ELEM_I64,
    ELEM_U64,
    ELEM_F32,
    ELEM_F16,
    ELEM_BF16,
    ELEM_E4M3,
    ELEM_E5M2,
    ELEM_TF32, /* an f32 whose low 13 bits are 0 */
    ELEM_I4,
    ELEM_U4,
    ELEM_E2M1,
    ELEM_E8M0, /* a power of two, or NaN */
    ELEM_F64,
    ELEM_COUNT
} Elem;

typedef enum { KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT } ElemKind;

typedef struct {
    const char *name;
    int bits; /* in an array; a bool takes a byte, and any byte but 0 is true */
    ElemKind kind;
    Elem wide; /* what arithmetic widens it to */
} ElemInfo;

extern const ElemInfo elem_info[ELEM_COUNT];

/* One element of any type: a signed integer sign-extended, anything else zero-extended. */
typedef uint64_t Bits;

static inline int elem_bits(Elem elem)
{
    return elem_info[elem].bits;
}

/* In bytes, in a tile. A 4-bit element has a byte to itself there, and is its low half. */
static inline int elem_size(Elem elem)
{
    return (elem_bits(elem) + 7) / 8;
}

/* Whether an array has two elements in each byte, the first in the low half. */
static inline bool elem_is_packed(Elem elem)
{
    return elem_bits(elem) == 4;
}

static inline bool elem_is_float(Elem elem)
{
    return elem_info[elem].kind == KIND_FLOAT;
}

/* One that arithmetic is done in. */
static inline bool elem_is_wide_float(Elem elem)
{
    return elem == ELEM_F32 || elem == ELEM_F64;
}

static inline bool elem_is_signed(Elem elem)
{
    return elem_info[elem].kind == KIND_SIGNED;
}

static inline bool elem_is_integer(Elem elem)
{
    return elem_is_signed(elem) || elem_info[elem].kind == KIND_UNSIGNED;
}

static inline float bits_to_f32(Bits bits)
{
    uint32_t word = (uint32_t)bits;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static inline Bits f32_to_bits(float value)
{
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    return word;
}

static inline double bits_to_f64(Bits bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline Bits f64_to_bits(double value)
{
    Bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The element whose bits are the low ones of `bits`. Not for bool. */
static inline Bits elem_wrap(Elem elem, Bits bits)
{
    int unused = 64 - elem_bits(elem);
    bits <<= unused;
    return elem_is_signed(elem) ? (Bits)((int64_t)bits >> unused) : bits >> unused;
}

/* ELEM_COUNT if no type has that name. */
Elem elem_named(const char *name);
/* `bits as to`, rounded once. */
Bits elem_convert(Elem from, Elem to, Bits bits);
Bits elem_from_double(Elem to, double value);
double elem_to_double(Elem from, Bits bits);
/* The largest and the smallest finite value. */
Bits elem_max(Elem elem);
Bits elem_min(Elem elem);
/* One element as a tile keeps it. */
Bits elem_load(Elem elem, const void *address);
void elem_store(Elem elem, void *address, Bits bits);
/* The element of an array that is `offset` elements from the one at `first`. */
Bits elem_load_at(Elem elem, const void *first, int64_t offset);
void elem_store_at(Elem elem, void *first, int64_t offset, Bits bits);

#endif

/* Signatures, arguments and facts in words, for messages, comments and `tilec info`. Each function
 * appends to a buffer and returns its text:   format_statics(&(TextBuffer){0}, signature) */
#ifndef RUNTIME_FORMATTING_H
#define RUNTIME_FORMATTING_H

#include "backend/backend.h"
#include "runtime/tilec.h"

/* Zero is empty. What does not fit becomes "...". */
typedef struct {
    size_t length;
    char text[1024];
} TextBuffer;

const char *buffer_printf(TextBuffer *buffer, const char *format, ...) PRINTF(2, 3);
/* Adds an item to a list with commas, unless it is there already. */
const char *buffer_add_once(TextBuffer *buffer, const char *item);

/* "bf16[4, 1000]" */
const char *format_passed(TextBuffer *buffer, const TileArg *array);
/* "output: out bf16[b, s]" */
const char *format_param(TextBuffer *buffer, const Param *param);
/* "(input: bf16[b, s], output: out bf16[b, s])" */
const char *format_params(TextBuffer *buffer, const Signature *signature);
/* "T=bf16 TS=4096" */
const char *format_statics(TextBuffer *buffer, const Signature *signature);
/* "input: unit stride on axis 1, 16-byte aligned; s: a multiple of 16", or "nothing" */
const char *format_facts(TextBuffer *buffer, const Signature *signature, const Facts *facts);
/* "128 threads, clusters of 2, 4096 bytes of shared memory" */
const char *format_launch(TextBuffer *buffer, const Entry *entry);

#endif

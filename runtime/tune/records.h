/* What a module knows from measurements: for a call on a card, the choice that was fastest. A
 * record only ever picks among the choices that the call has anyway, so none can make it fail. */
#ifndef RUNTIME_TUNE_RECORDS_H
#define RUNTIME_TUNE_RECORDS_H

#include "runtime/choose/choose.h"

/* Whether the record has the variant's static values. */
bool record_names(Context *c, const Record *record, const Signature *signature);
/* False if its `auto` values are not on the kernel's ladders. */
bool rungs_of_record(const TileKernel *kernel, const Record *record, Rungs *rungs);
int split_of_record(const Record *record);

/* Binds the arguments to the fastest choice that is recorded for this call and card. If there is
 * none, or no `limits` to name a card, choice->record is NULL. */
TileStatus follow_records(TileKernel *kernel, Arguments *arguments, const Limits *limits,
                          Choice *choice, TileError *error);

typedef struct {
    TileKernel *raced, *winner; /* the handle that was tuned, and the one that tuning returns */
    const Arguments *arguments;
    const Limits *limits;
    const Choice *choice;
    double seconds;
    uint64_t varied; /* bit i: static parameter i was part of the race */
} Measurement;

TileStatus record_measurement(const Measurement *measurement, TileError *error);

#endif

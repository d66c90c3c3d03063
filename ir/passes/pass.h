/* The passes, one a file. Each walks the function once and tells whether it changed anything. */
#ifndef IR_PASSES_PASS_H
#define IR_PASSES_PASS_H

#include "ir/builder.h"
#include "ir/passes.h"

bool simplify(Function *f);
bool sink_broadcasts(Function *f);
bool find_windows(Function *f);
bool merge_duplicates(Function *f);
bool fold_ranges(Function *f, const Facts *facts);

/* Only these two change values. With no `sensitivity`, every quotient is rounded correctly. */
bool fuse_sums(Function *f, const unsigned *sensitivity);
bool choose_quotients(Function *f, const unsigned *sensitivity);

#endif

// The library's functions are those of these files that are not static. library.py declares them.
#pragma once

#include "passes.h"
#include "summary.h"
#include "training.h"

const char *source_digest(void) { return SOURCE_DIGEST; }

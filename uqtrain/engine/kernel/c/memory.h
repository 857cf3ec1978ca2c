// Zeroed, aligned allocations that are freed together.
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 };

typedef struct {
    void *latest; // Each allocation begins with a pointer to the one before it.
    bool has_failed;
} Memory;

static void *allocate(Memory *memory, long count, size_t size) {
    void *block;
    if (posix_memalign(&block, ALIGNMENT, ALIGNMENT + (size_t)count * size)) {
        memory->has_failed = true;
        return NULL;
    }
    *(void **)block = memory->latest;
    memory->latest = block;
    return memset((char *)block + ALIGNMENT, 0, (size_t)count * size);
}

static void free_all(Memory memory) {
    while (memory.latest) {
        void *block = memory.latest;
        memory.latest = *(void **)block;
        free(block);
    }
}

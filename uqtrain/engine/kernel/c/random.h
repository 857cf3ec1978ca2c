// Shuffles and dropout's bytes, from eight SFC64 generators side by side.
#pragma once

#include "vectors.h"

enum { STREAMS = 8, PARTS = STREAMS * sizeof(uint64_t) / sizeof(vector) };

typedef uint64_t words __attribute__((vector_size(sizeof(vector)), aligned(sizeof(uint64_t))));

typedef struct {
    words a[PARTS], b[PARTS], c[PARTS], counter[PARTS];
} Generator;

// A word from each generator.
typedef union {
    words parts[PARTS];
    uint32_t halves[2 * STREAMS];
    uint8_t bytes[8 * STREAMS];
} Draw;

static inline void draw(Generator *state, Draw *drawn) {
    for (int part = 0; part < PARTS; part++) {
        words b = state->b[part], c = state->c[part], result = state->a[part] + b + state->counter[part];
        state->a[part] = b ^ (b >> 11);
        state->b[part] = c + (c << 3);
        state->c[part] = (c << 24 | c >> 40) + result;
        state->counter[part] += 1;
        drawn->parts[part] = result;
    }
}

// Fisher and Yates's shuffle.
void shuffle(Generator *generator, int32_t *order, long count) {
    for (long first = 0; first < count; first += 2 * STREAMS) {
        Draw drawn;
        draw(generator, &drawn);
        for (long place = first; place < smaller(first + 2 * STREAMS, count); place++) {
            uint64_t other = drawn.halves[place - first] * (uint64_t)(place + 1) >> 32;
            int32_t moved = order[place];
            order[place] = order[other];
            order[other] = moved;
        }
    }
}

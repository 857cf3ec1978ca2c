// Shuffles and dropout's bytes, from eight SFC64 generators side by side.
#pragma once

#include "vectors.h"

enum { STREAMS = 8 };

typedef struct {
    uint64_t a[STREAMS], b[STREAMS], c[STREAMS], counter[STREAMS];
} Generator;

typedef union {
    uint64_t words[STREAMS];
    uint32_t halves[2 * STREAMS];
    uint8_t bytes[8 * STREAMS];
} Draw;

static inline Draw draw(Generator *state) {
    Draw drawn;
    for (int stream = 0; stream < STREAMS; stream++) {
        uint64_t b = state->b[stream], c = state->c[stream];
        drawn.words[stream] = state->a[stream] + b + state->counter[stream]++;
        state->a[stream] = b ^ (b >> 11);
        state->b[stream] = c + (c << 3);
        state->c[stream] = (c << 24 | c >> 40) + drawn.words[stream];
    }
    return drawn;
}

// Fisher and Yates's shuffle.
void shuffle(Generator *generator, int32_t *order, long count) {
    for (long first = 0; first < count; first += 2 * STREAMS) {
        Draw drawn = draw(generator);
        for (long place = first; place < smaller(first + 2 * STREAMS, count); place++) {
            uint64_t other = drawn.halves[place - first] * (uint64_t)(place + 1) >> 32;
            int32_t moved = order[place];
            order[place] = order[other];
            order[other] = moved;
        }
    }
}

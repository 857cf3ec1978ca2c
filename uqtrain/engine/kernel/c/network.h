// A fully connected network. network.py lays its parameters out in the same way.
#pragma once

#include "memory.h"
#include "vectors.h"

typedef struct {
    long layers;
    const long *widths; // Of the inputs, then of each layer.
    float *parameters;  // For each layer, weights as [outputs][padded inputs], then padded biases.
    long dropout_level; // How many of a random byte's values drop a unit.
} Network;

// `weights` and `biases` are offsets into the parameters, and into any array of their shape.
typedef struct {
    long inputs, outputs, weights, biases, end;
} Layer;

static Layer layer_of(const Network *network, long depth) {
    long start = depth ? layer_of(network, depth - 1).end : 0;
    long inputs = network->widths[depth], outputs = network->widths[depth + 1];
    long biases = start + outputs * padded(inputs);
    return (Layer){inputs, outputs, start, biases, biases + padded(outputs)};
}

static inline float dropout_gain(const Network *network) { return 256.f / (float)(256 - network->dropout_level); }

static long widest(const Network *network) {
    long most = 0;
    for (long depth = 0; depth <= network->layers; depth++)
        most = network->widths[depth] > most ? network->widths[depth] : most;
    return most;
}

// 0, 1, 2 and so on.
static int32_t *allocate_counting(Memory *memory, long count) {
    int32_t *numbers = allocate(memory, count, sizeof(int32_t));
    for (int32_t number = 0; numbers && number < count; number++)
        numbers[number] = number;
    return numbers;
}

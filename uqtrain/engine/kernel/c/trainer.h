// All that one network needs while it trains.
#pragma once

#include "adam.h"
#include "loss.h"
#include "network.h"

typedef struct {
    long batch;
    double weight_decay, pull;
    const float *anchors; // In the parameters' shape, or NULL.
} Recipe;

// A layer's inputs for a batch, or the last layer's logits.
typedef struct {
    Tiles values, slopes;
    float *by_row;
} Level;

typedef struct {
    Memory memory;
    Network network;
    long batch;
    Adam adam;
    Loss loss;
    Level *levels;
    float *gradients;
    uint64_t *nonzero;
    int32_t *counting, *chosen;
} Trainer;

void free_trainer(Trainer *trainer) { free_all(trainer->memory); }

// NULL if there is no memory. The trainer changes the network's parameters in place.
Trainer *new_trainer(const Network *network, const Objective *objective, const Recipe *recipe) {
    Memory memory = {0};
    long parameters = layer_of(network, network->layers - 1).end, rows = recipe->batch > TILE ? recipe->batch : TILE;
    Trainer made = {.network = *network, .batch = recipe->batch};
    made.adam = (Adam){
        .parameters = network->parameters, .anchors = recipe->anchors,
        .weight_decay = (float)recipe->weight_decay, .pull = (float)recipe->pull,
        .beta_1_power = 1, .beta_2_power = 1,
    };
    made.adam.means = allocate(&memory, parameters, sizeof(float));
    made.adam.squares = allocate(&memory, parameters, sizeof(float));
    made.gradients = allocate(&memory, parameters, sizeof(float));
    made.loss = allocate_loss(&memory, *objective, rows);
    made.nonzero = allocate(&memory, widest(network), sizeof(uint64_t));
    made.counting = allocate_counting(&memory, widest(network));
    made.chosen = allocate(&memory, rows, sizeof(int32_t));
    made.levels = allocate(&memory, network->layers + 1, sizeof(Level));
    for (long depth = 0; made.levels && depth <= network->layers; depth++) {
        long units = network->widths[depth];
        made.levels[depth].values = allocate_tiles(&memory, padded(units), rows);
        made.levels[depth].slopes = allocate_tiles(&memory, depth ? units : 0, rows);
        made.levels[depth].by_row = allocate(&memory, padded(rows) * row_stride(units), sizeof(float));
    }
    Trainer *trainer = allocate(&memory, 1, sizeof(Trainer));
    if (memory.has_failed) {
        free_all(memory);
        return NULL;
    }
    made.memory = memory;
    *trainer = made;
    return trainer;
}

// Adam as in torch, with weight decay and an anchored network's pull added to the gradient.
#pragma once

#include "vectors.h"

static const double BETA_1 = 0.9, BETA_2 = 0.999, EPSILON = 1e-8;

typedef struct {
    float *parameters, *means, *squares;
    const float *anchors; // NULL for an ordinary network.
    float weight_decay, pull;
    double beta_1_power, beta_2_power;
    float step_size, epsilon; // Of this step, with both bias corrections folded in.
} Adam;

static void begin_step(Adam *adam, double learning_rate) {
    adam->beta_1_power *= BETA_1;
    adam->beta_2_power *= BETA_2;
    double correction = __builtin_sqrt(1 - adam->beta_2_power);
    adam->step_size = (float)(learning_rate * correction / (1 - adam->beta_1_power));
    adam->epsilon = (float)(EPSILON * correction);
}

static inline void update(const Adam *adam, long offset, vector gradient) {
    vector parameter = load(adam->parameters + offset), mean = load(adam->means + offset);
    gradient = multiply_add(splat(adam->weight_decay), parameter, gradient);
    if (adam->anchors)
        gradient = multiply_add(splat(adam->pull), parameter - load(adam->anchors + offset), gradient);
    mean = multiply_add(splat((float)(1 - BETA_1)), gradient - mean, mean);
    vector square = load(adam->squares + offset) * (float)BETA_2;
    square = multiply_add(gradient * (float)(1 - BETA_2), gradient, square);
    vector direction = mean / (square_root(square) + adam->epsilon);
    store(adam->means + offset, mean);
    store(adam->squares + offset, square);
    store(adam->parameters + offset, multiply_add(splat(-adam->step_size), direction, parameter));
}

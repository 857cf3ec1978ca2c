// The product of a matrix and a tile, for the forward pass, the backward pass and prediction.
#pragma once

#include "network.h"
#include "tiles.h"

enum { UNITS_IN_REGISTERS = 4 };

// Some of a layer's units. Prediction leaves out those that a pass drops.
typedef struct {
    const int32_t *numbers;
    long count;
} Units;

// to[output] = biases[output] + the sum over inputs of matrix[output, input] * from[input]
typedef struct {
    const float *matrix, *biases, *from; // `biases` may be NULL.
    long output_stride, input_stride;
    float *to;
    Units outputs, inputs;
} Product;

UNROLLED void multiply_block(const Product *product, long first_output, int units, long row, int vectors) {
    const int32_t *outputs = product->outputs.numbers + first_output;
    const float *factors[UNITS_IN_REGISTERS];
    vector sums[UNITS_IN_REGISTERS][VECTORS_IN_REGISTERS];
    for (int unit = 0; unit < units; unit++) {
        factors[unit] = product->matrix + outputs[unit] * product->output_stride;
        for (int v = 0; v < vectors; v++)
            sums[unit][v] = splat(product->biases ? product->biases[outputs[unit]] : 0);
    }
    for (long position = 0; position < product->inputs.count; position++) {
        long input = product->inputs.numbers[position];
        vector values[VECTORS_IN_REGISTERS];
        for (int v = 0; v < vectors; v++)
            values[v] = load(product->from + input * TILE + row + v * LANES);
        for (int unit = 0; unit < units; unit++) {
            vector factor = splat(factors[unit][input * product->input_stride]);
            for (int v = 0; v < vectors; v++)
                sums[unit][v] = multiply_add(factor, values[v], sums[unit][v]);
        }
    }
    float *to = product->to + row;
    for (int unit = 0; unit < units; unit++)
        for (int v = 0; v < vectors; v++)
            store(to + (long)outputs[unit] * TILE + v * LANES, sums[unit][v]);
}

UNROLLED void multiply_rows(const Product *product, long row, int vectors) {
    long output = 0;
    for (; output + UNITS_IN_REGISTERS <= product->outputs.count; output += UNITS_IN_REGISTERS)
        multiply_block(product, output, UNITS_IN_REGISTERS, row, vectors);
    for (; output < product->outputs.count; output++)
        multiply_block(product, output, 1, row, vectors);
}

static void multiply(Product product, long rows) {
    long row = 0;
    for (; row + VECTORS_IN_REGISTERS * LANES <= rows; row += VECTORS_IN_REGISTERS * LANES)
        multiply_rows(&product, row, VECTORS_IN_REGISTERS);
    for (; row + 2 * LANES <= rows; row += 2 * LANES)
        multiply_rows(&product, row, 2);
    if (row < rows)
        multiply_rows(&product, row, 1);
}

// A layer before its ReLU.
static void apply_layer(const Network *network, long depth, const float *from, Units inputs, float *to, Units outputs,
                        long rows) {
    Layer layer = layer_of(network, depth);
    Product product = {
        .matrix = network->parameters + layer.weights, .biases = network->parameters + layer.biases,
        .output_stride = padded(layer.inputs), .input_stride = 1,
        .from = from, .inputs = inputs, .to = to, .outputs = outputs,
    };
    multiply(product, rows);
}

// ReLU, times a gain.
static void rectify(float *tile, Units units, long rows, float gain) {
    for (long position = 0; position < units.count; position++) {
        float *values = tile + (long)units.numbers[position] * TILE;
        for (long row = 0; row < rows; row += LANES)
            store(values + row, at_least(load(values + row), splat(0)) * gain);
    }
}

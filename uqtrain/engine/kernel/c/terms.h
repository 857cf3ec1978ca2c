// The derivatives of the uncertainty-aware terms by each row's entropy. uqtrain/losses.py defines the terms.
#pragma once

#include "vectors.h"

typedef enum { KL, KL_AS_PRINTED, SOFT_UA } Term;

enum { GRID_POINTS = 16 };
static const float BANDWIDTH = 0.1f, DENSITY_FLOOR = 0.001f, MEAN_GAP_WEIGHT = 3;
static const float SOFT_THRESHOLD = 0.5f, SOFT_WIDTH = 0.1f;

// A batch's rows, with their padding. A row whose label is unknown is neither correct nor wrong.
typedef struct {
    long rows;
    float *entropy, *is_correct, *is_wrong, *derivative;
    float correct, wrong; // How many there are.
} Outcomes;

static inline vector from_grid_point(vector entropy, int point) { return entropy - (float)point / (GRID_POINTS - 1); }
static inline vector bell(vector x) { return exponential(x * x * (-0.5f / BANDWIDTH / BANDWIDTH)); }

// Returns KL(correct ‖ wrong), and writes its derivative.
static float differentiate_divergence(const Outcomes *outcomes) {
    float of_correct[GRID_POINTS], of_wrong[GRID_POINTS], correct_mass = 0, wrong_mass = 0;
    for (int point = 0; point < GRID_POINTS; point++) {
        Sum correct = {0}, wrong = {0};
        for (long row = 0; row < outcomes->rows; row += LANES) {
            vector height = bell(from_grid_point(load(outcomes->entropy + row), point));
            add_to(&correct, row, height * load(outcomes->is_correct + row));
            add_to(&wrong, row, height * load(outcomes->is_wrong + row));
        }
        correct_mass += of_correct[point] = total(correct) / outcomes->correct + DENSITY_FLOOR;
        wrong_mass += of_wrong[point] = total(wrong) / outcomes->wrong + DENSITY_FLOOR;
    }

    float ratios[GRID_POINTS], log_ratios[GRID_POINTS];
    Sum sum = {0};
    for (int point = 0; point < GRID_POINTS; point += LANES) {
        vector correct = load(of_correct + point) / correct_mass, wrong = load(of_wrong + point) / wrong_mass;
        store(ratios + point, correct / wrong);
        store(log_ratios + point, logarithm(correct / wrong));
        add_to(&sum, point, correct * load(log_ratios + point));
    }
    float divergence = total(sum);

    for (long row = 0; row < outcomes->rows; row += LANES) {
        vector if_correct = splat(0), if_wrong = splat(0);
        for (int point = 0; point < GRID_POINTS; point++) {
            vector distance = from_grid_point(load(outcomes->entropy + row), point);
            vector rise = bell(distance) * distance * (-1 / BANDWIDTH / BANDWIDTH);
            if_correct += rise * (log_ratios[point] - divergence);
            if_wrong += rise * (1 - ratios[point]);
        }
        if_correct *= load(outcomes->is_correct + row) / (correct_mass * outcomes->correct);
        if_wrong *= load(outcomes->is_wrong + row) / (wrong_mass * outcomes->wrong);
        store(outcomes->derivative + row, if_correct + if_wrong);
    }
    return divergence;
}

static void differentiate_kl(const Outcomes *outcomes) {
    float divergence = differentiate_divergence(outcomes), outer = -1 / ((1 + divergence) * (1 + divergence));
    for (long row = 0; row < outcomes->rows; row += LANES) {
        vector of_gap = load(outcomes->is_correct + row) / outcomes->correct;
        of_gap -= load(outcomes->is_wrong + row) / outcomes->wrong;
        store(outcomes->derivative + row, outer * load(outcomes->derivative + row) + MEAN_GAP_WEIGHT * of_gap);
    }
}

static void differentiate_soft_ua(const Outcomes *outcomes) {
    Sum accurate = {0};
    for (long row = 0; row < outcomes->rows; row += LANES) {
        vector is_correct = load(outcomes->is_correct + row), is_wrong = load(outcomes->is_wrong + row);
        vector uncertain = 1 / (1 + exponential((SOFT_THRESHOLD - load(outcomes->entropy + row)) / SOFT_WIDTH));
        add_to(&accurate, row, is_correct * (1 - uncertain) + is_wrong * uncertain);
        store(outcomes->derivative + row, (is_correct - is_wrong) * uncertain * (1 - uncertain) / SOFT_WIDTH);
    }
    for (long row = 0; row < outcomes->rows; row += LANES)
        store(outcomes->derivative + row, load(outcomes->derivative + row) / total(accurate));
}

static void differentiate(Term term, const Outcomes *outcomes) {
    switch (term) {
    case KL: differentiate_kl(outcomes); break;
    case KL_AS_PRINTED: differentiate_divergence(outcomes); break;
    case SOFT_UA: differentiate_soft_ua(outcomes); break;
    }
}

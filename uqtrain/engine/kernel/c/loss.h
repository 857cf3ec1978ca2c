// alpha * cross-entropy + beta * term, and its slopes at the logits.
//
// A row has one label among all outputs, or a label for each finding. A finding is taken for two classes, of which
// the first has a logit of 0. The label -1 is unknown, and also marks a batch's padding.
#pragma once

#include "terms.h"
#include "tiles.h"

typedef struct {
    long labels_a_row, classes, term;
    double alpha, beta;
} Objective;

typedef struct {
    Objective objective;
    Tiles labels;
    Tiles probabilities, log_probabilities; // Of one label's classes at a time.
    Outcomes outcomes;
} Loss;

static Loss allocate_loss(Memory *memory, Objective objective, long rows) {
    Loss loss = {
        .objective = objective,
        .labels = allocate_tiles(memory, objective.labels_a_row, rows),
        .probabilities = allocate_tiles(memory, objective.classes, rows),
        .log_probabilities = allocate_tiles(memory, objective.classes, rows),
    };
    loss.outcomes.entropy = allocate(memory, padded(rows), sizeof(float));
    loss.outcomes.is_correct = allocate(memory, padded(rows), sizeof(float));
    loss.outcomes.is_wrong = allocate(memory, padded(rows), sizeof(float));
    loss.outcomes.derivative = allocate(memory, padded(rows), sizeof(float));
    return loss;
}

static void gather_labels(const Loss *loss, const int32_t *labels, const int32_t *chosen, long rows) {
    long labels_a_row = loss->objective.labels_a_row;
    for (long label = 0; label < labels_a_row; label++)
        for (long row = 0; row < padded(rows); row++)
            *at(loss->labels, label, row) = row < rows ? (float)labels[chosen[row] * labels_a_row + label] : -1;
}

// The network's output for a class of a label, or -1 if there is none.
static inline long output_of(const Loss *loss, long label, long class) {
    return loss->objective.labels_a_row == 1 ? class : class == 1 ? label : -1;
}

static inline vector logit_of(const Loss *loss, Tiles logits, long label, long class, long row) {
    long output = output_of(loss, label, class);
    return output < 0 ? splat(0) : load(at(logits, output, row));
}

static void softmax(const Loss *loss, Tiles logits, long label, long rows) {
    long classes = loss->objective.classes;
    for (long row = 0; row < rows; row += LANES) {
        vector greatest = logit_of(loss, logits, label, 0, row), sum = splat(0);
        for (long class = 1; class < classes; class++)
            greatest = at_least(logit_of(loss, logits, label, class, row), greatest);
        for (long class = 0; class < classes; class++) {
            vector power = exponential(logit_of(loss, logits, label, class, row) - greatest);
            store(at(loss->probabilities, class, row), power);
            sum += power;
        }
        vector log_sum = logarithm(sum);
        for (long class = 0; class < classes; class++) {
            vector shifted = logit_of(loss, logits, label, class, row) - greatest;
            store(at(loss->log_probabilities, class, row), shifted - log_sum);
            store(at(loss->probabilities, class, row), load(at(loss->probabilities, class, row)) / sum);
        }
    }
}

// Returns the sum over rows, and writes the slopes of that times `scale`.
static float cross_entropy(const Loss *loss, long label, const float *class_weights, long rows, Tiles slopes,
                           float scale) {
    long classes = loss->objective.classes;
    Sum sum = {0};
    for (long row = 0; row < rows; row += LANES) {
        vector truth = load(at(loss->labels, label, row)), weight = splat(0);
        for (long class = 0; class < classes; class++) {
            vector own = splat(class_weights[label * classes + class]);
            weight += only_where(truth == (float)class, own);
            add_to(&sum, row, only_where(truth == (float)class, -own * load(at(loss->log_probabilities, class, row))));
        }
        for (long class = 0; class < classes; class++) {
            vector error = load(at(loss->probabilities, class, row)) - only_where(truth == (float)class, splat(1));
            if (output_of(loss, label, class) >= 0)
                store(at(slopes, output_of(loss, label, class), row), error * weight * scale);
        }
    }
    return total(sum);
}

static Outcomes outcomes_of(const Loss *loss, long label, long rows, float most_entropy) {
    Outcomes outcomes = loss->outcomes;
    Sum correct = {0}, wrong = {0};
    for (long row = 0; row < rows; row += LANES) {
        vector truth = load(at(loss->labels, label, row)), greatest = load(at(loss->log_probabilities, 0, row));
        vector entropy = splat(0), of_truth = splat(0);
        for (long class = 0; class < loss->objective.classes; class++) {
            vector log_probability = load(at(loss->log_probabilities, class, row));
            entropy -= load(at(loss->probabilities, class, row)) * log_probability;
            greatest = at_least(log_probability, greatest);
            of_truth = where(truth == (float)class, log_probability, of_truth);
        }
        vector is_known = only_where(truth >= 0, splat(1)), is_correct = only_where(of_truth >= greatest, is_known);
        store(outcomes.entropy + row, entropy / most_entropy);
        store(outcomes.is_correct + row, is_correct);
        store(outcomes.is_wrong + row, is_known - is_correct);
        add_to(&correct, row, is_correct);
        add_to(&wrong, row, is_known - is_correct);
    }
    outcomes.rows = rows;
    outcomes.correct = total(correct);
    outcomes.wrong = total(wrong);
    return outcomes;
}

static void add_slopes_of_term(const Loss *loss, long label, long rows, Tiles slopes) {
    Objective objective = loss->objective;
    float most_entropy = logarithm(splat((float)objective.classes))[0];
    Outcomes outcomes = outcomes_of(loss, label, rows, most_entropy);
    if (outcomes.correct == 0 || outcomes.wrong == 0)
        return;
    differentiate((Term)objective.term, &outcomes);
    float scale = (float)(objective.beta / (double)objective.labels_a_row);
    for (long class = 0; class < objective.classes; class++)
        for (long row = 0; output_of(loss, label, class) >= 0 && row < rows; row += LANES) {
            vector surprise = -load(at(loss->log_probabilities, class, row)) / most_entropy;
            vector of_entropy = load(at(loss->probabilities, class, row)) * (surprise - load(outcomes.entropy + row));
            float *slope = at(slopes, output_of(loss, label, class), row);
            store(slope, load(slope) + scale * load(outcomes.derivative + row) * of_entropy);
        }
}

// Returns the cross-entropy summed over rows and averaged over labels. The slopes are of the batch's mean loss.
static double evaluate(const Loss *loss, Tiles logits, const float *class_weights, long rows, Tiles slopes,
                       bool has_term) {
    Objective objective = loss->objective;
    float scale = (float)(objective.alpha / (double)(rows * objective.labels_a_row));
    double sum = 0;
    for (long label = 0; label < objective.labels_a_row; label++) {
        softmax(loss, logits, label, padded(rows));
        sum += cross_entropy(loss, label, class_weights, padded(rows), slopes, scale);
        if (has_term)
            add_slopes_of_term(loss, label, padded(rows), slopes);
    }
    return sum / (double)objective.labels_a_row;
}
